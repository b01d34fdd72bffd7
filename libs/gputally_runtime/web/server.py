"""Serves an application until SIGINT or SIGTERM."""

import asyncio
import errno
import resource
import signal
import socket
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from fastapi import FastAPI

from gputally.errors import InputError
from gputally_runtime.logs import log
from gputally_runtime.metrics import watch_loop
from gputally_runtime.service import stop
from gputally_runtime.settings import Settings
from gputally_runtime.web.parameters import declared_parameters

Job = Callable[[], Coroutine[None, None, None]]
_GRACE_SECONDS = 3
_OPEN_FILES = 65_536


def serve_http(
    app: FastAPI,
    settings: Settings,
    port: int,
    *,
    beside: Iterable[Job] = (),
    on_stop: Callable[[], None] = lambda: None,
) -> None:
    """Each of `beside` runs for ever; if one fails the service ends, rather than answer from figures that stand still.

    `on_stop` ends the responses that would never end by themselves.
    """
    with _listen(settings.http.host, port) as listener:
        _allow_many_connections()
        # Building the OpenAPI document takes long enough to be felt by the first request.
        declared_parameters(app)
        config = uvicorn.Config(
            app,
            # Unlike httptools, h11 bounds the size of headers.
            http="h11",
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
        log.info("listening", host=settings.http.host, port=port)
        asyncio.run(_serve(_Server(config, on_stop), listener, (watch_loop, *beside)))


async def _serve(server: uvicorn.Server, listener: socket.socket, jobs: Iterable[Job]) -> None:
    tasks = [asyncio.create_task(job()) for job in jobs]
    for task in tasks:
        task.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve([listener])
    finally:
        ended = [task for task in tasks if task.done()]
        await stop(*tasks)
    for task in ended:
        task.result()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_stop: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stop = on_stop

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's own version raises the signal again afterwards, so that a clean stop looks like a kill."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)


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


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files would be reached before `http.max_event_streams` is."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
