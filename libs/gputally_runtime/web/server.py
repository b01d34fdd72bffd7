"""Runs a service that has an API, until SIGINT or SIGTERM."""

import asyncio
import resource
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from fastapi import FastAPI

from gputally_runtime.http_server import serving
from gputally_runtime.logs import log
from gputally_runtime.service import until_signalled
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import together
from gputally_runtime.web.parameters import declared_parameters

_OPEN_FILES = 65_536


def serve_http(
    app: FastAPI,
    settings: Settings,
    port: int,
    *,
    beside: Iterable[Callable[[], Awaitable[None]]] = (),
    on_stop: Callable[[], None] = lambda: None,
) -> None:
    """Each of `beside` runs for ever; if one fails the service ends, rather than answer from figures that stand still.

    `on_stop` ends the responses that would never end by themselves.
    """

    async def main() -> None:
        async with serving(app, settings.http.host, port, on_stop=on_stop):
            log.info("listening", host=settings.http.host, port=port)
            await together(asyncio.Event().wait(), *(job() for job in beside))

    _allow_many_connections()
    # Building the OpenAPI document takes long enough to be felt by the first request.
    declared_parameters(app)
    asyncio.run(until_signalled(main()))


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files would be reached before `http.max_event_streams` is."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
