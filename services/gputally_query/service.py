"""The query service: holds current availability in memory, fed from NATS, and answers over HTTP."""

import sys

from gputally_query.app import build_app
from gputally_runtime.garbage import collect_garbage
from gputally_runtime.logs import configure_logs
from gputally_runtime.settings import Settings
from gputally_runtime.web import serve_http


def serve(settings: Settings) -> None:
    configure_logs(settings, "query")
    # History is worked out in threads, and each step of a request about the present waits this long for its turn.
    sys.setswitchinterval(0.001)
    app = build_app(settings)
    subscription, events = app.state.subscription, app.state.events
    beside = subscription.run, events.run, collect_garbage
    serve_http(app, settings, settings.port, beside=beside, on_stop=events.end_all)
