"""Counts and times requests, and turns a bug of ours into a logged 500."""

import time

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gputally_runtime.logs import log
from gputally_runtime.metrics import ERRORS
from gputally_runtime.web.refusals import refusal_response

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Meter:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._failures = ERRORS.labels("request")
        self._requests = Counter(
            "gputally_http_requests", "Requests, by route and status", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "gputally_http_request_seconds", "Time to the first byte", ["route"], buckets=_BUCKETS, registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, answered = time.perf_counter(), False

        async def metered(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                self._requests.labels(_route(scope), message["status"]).inc()
                self._seconds.labels(_route(scope)).observe(time.perf_counter() - began)
            await send(message)

        try:
            await self._app(scope, receive, metered)
        except Exception:
            self._failures.inc()
            log.exception("request failed", route=_route(scope))
            if not answered:
                await refusal_response(500, "this is a bug in gputally; the service's log has the details")(
                    scope, receive, metered
                )


def _route(scope: Scope) -> str:
    """The route's pattern and never the path, which would make a label without bounds."""
    return getattr(scope.get("route"), "path_format", "other")
