"""Serves an ASGI application with uvicorn. It does not import FastAPI, which ingest and accounting do not need."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from gputally.errors import InputError
from gputally_runtime.metrics import ERRORS
from gputally_runtime.tasks import start_task

STALLED_SECONDS = 20.0
_GRACE_SECONDS = 3


@asynccontextmanager
async def serving(
    app: ASGIApp, host: str, port: int, *, on_stop: Callable[[], None] = lambda: None
) -> AsyncIterator[int]:
    """Gives the port. `on_stop` ends the responses that would never end by themselves."""
    config = uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    with _listen(host, port) as listener:
        server = _Server(config)
        task = start_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            on_stop()
            server.should_exit = True
            await asyncio.wait([task])


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The service handles signals itself."""
        return nullcontext()


class _Connection(H11Protocol):
    """Drops a client that stops reading. Merely closing would keep its socket and buffer until it had read them.

    It builds on h11 since that, unlike httptools, bounds the size of headers.
    """

    _alarm: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(high=0)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._drop_if_stalled(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._alarm:
            self._alarm.cancel()

    def _drop_if_stalled(self, unsent_before: int | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            ERRORS.labels("stalled_client").inc()
            self.transport.abort()
        elif unsent:
            self._alarm = self.loop.call_later(STALLED_SECONDS, self._drop_if_stalled, unsent)


def _listen(host: str, port: int) -> socket.socket:
    address = host.strip("[]")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"port {port} on {host} is taken by another program") from None
        raise InputError(f"cannot listen on {host} port {port} (http.host): {error.strerror}") from None
    # Connections inherit it. asyncio sets it only on sockets of its own making, and without it an answer on a kept
    # connection waits 40 ms for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
