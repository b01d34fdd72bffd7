"""The query service: holds current availability in memory, fed from NATS, and answers over HTTP."""

import gc

from gputally_query.app import build_app
from gputally_runtime.logs import configure_logs
from gputally_runtime.settings import Settings
from gputally_runtime.web import serve_http


def serve(settings: Settings) -> None:
    configure_logs(settings, "query")
    # Snapshots hold no cycles, and walking thousands of them would stall every answer.
    gc.set_threshold(50_000, 20, 100)
    app = build_app(settings)
    subscription, events = app.state.subscription, app.state.events
    serve_http(app, settings, settings.port, beside=(subscription.run, events.run), on_stop=events.end_all)
