"""`/healthz`, `/readyz` and `/metrics` for the services that have no API."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from hmac import compare_digest

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from gputally.hosts import is_loopback
from gputally_runtime.http_server import serving
from gputally_runtime.settings import Settings
from gputally_runtime.settings.http import HttpSettings


class Readiness:
    """A service sets `obstacle` to a function that says what keeps it from working, or gives None."""

    def __init__(self) -> None:
        self.obstacle: Callable[[], str | None] = lambda: "starting"


def health_port(settings: Settings, readiness: Readiness) -> AbstractAsyncContextManager[object]:
    async def readyz(_: Request) -> Response:
        obstacle = readiness.obstacle()
        return PlainTextResponse(f"{obstacle or 'ok'}\n", 503 if obstacle else 200)

    async def metrics(request: Request) -> Response:
        if not _may_read_metrics(settings.http, request):
            return PlainTextResponse("send the bearer token (http.token), or set http.public\n", 401)
        return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    if settings.health_port is None:
        return nullcontext()
    healthz = Route("/healthz", PlainTextResponse("ok\n"), methods=["GET"])
    app = Starlette(routes=[healthz, Route("/readyz", readyz), Route("/metrics", metrics)])
    return serving(app, settings.http.host, settings.health_port)


def _may_read_metrics(http: HttpSettings, request: Request) -> bool:
    """Probes are open to all. Metrics name sources, so they are guarded as the HTTP services are."""
    if http.token:
        wanted = f"Bearer {http.token.get_secret_value()}".encode()
        return compare_digest(request.headers.get("authorization", "").encode("latin-1"), wanted)
    return http.public or (is_loopback(http.host) and is_loopback(request.url.hostname or ""))
