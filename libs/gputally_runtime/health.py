"""`/healthz`, `/readyz` and `/metrics` for the services that have no API. It is too small to merit FastAPI's memory."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from hmac import compare_digest
from http import HTTPStatus
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from gputally.errors import InputError
from gputally.hosts import is_loopback
from gputally_runtime.settings import Settings

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class Readiness:
    """A service sets `obstacle` to a function that says what keeps it from working, or gives None."""

    def __init__(self) -> None:
        self.obstacle: Callable[[], str | None] = lambda: "starting"


@asynccontextmanager
async def health_port(settings: Settings, readiness: Readiness) -> AsyncIterator[None]:
    if settings.health_port is None:
        yield
        return
    host, port = settings.http.host, settings.health_port
    try:
        server = await asyncio.start_server(partial(_answer, settings, readiness), host, port, limit=16384)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port} (health_port): {error.strerror}") from None
    try:
        yield
    finally:
        server.close()


async def _answer(
    settings: Settings, readiness: Readiness, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with suppress(OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        try:
            async with asyncio.timeout(5):
                request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                method, target, _ = request.split()
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                status, body = _page(settings, readiness, method, urlsplit(target).path, headers)
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n"
                    f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + (b"" if method == "HEAD" else body))
                await writer.drain()
        finally:
            writer.close()


def _page(
    settings: Settings, readiness: Readiness, method: str, path: str, headers: dict[str, str]
) -> tuple[HTTPStatus, bytes]:
    if method not in ("GET", "HEAD"):
        return HTTPStatus.METHOD_NOT_ALLOWED, b"only GET is served\n"
    if path == "/healthz":
        return HTTPStatus.OK, b"ok\n"
    if path == "/readyz":
        obstacle = readiness.obstacle()
        return (HTTPStatus.SERVICE_UNAVAILABLE, f"{obstacle}\n".encode()) if obstacle else (HTTPStatus.OK, b"ok\n")
    if path != "/metrics":
        return HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n"
    if not _may_read_metrics(settings, headers):
        return HTTPStatus.UNAUTHORIZED, b"send the bearer token (http.token), or set http.public\n"
    return HTTPStatus.OK, generate_latest()


def _may_read_metrics(settings: Settings, headers: dict[str, str]) -> bool:
    """Probes are open to all. Metrics name sources, so they are guarded as the HTTP services are."""
    http = settings.http
    if http.token:
        wanted = f"Bearer {http.token.get_secret_value()}".encode()
        return compare_digest(headers.get("authorization", "").encode("latin-1"), wanted)
    asked_for = urlsplit(f"//{headers.get('host', '')}").hostname
    return http.public or (is_loopback(http.host) and asked_for in {*_LOOPBACK, http.host})
