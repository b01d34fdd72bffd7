"""Reads current availability, and follows it, over NATS or HTTP."""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any, Protocol

from gputally.availability import Availability
from gputally.errors import UnreachableError
from gputally.stopping import stop

DEFAULT_URL = "nats://127.0.0.1:4222"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
# Timers stand still while a machine sleeps and ignore a stepped clock, so the time is read this often.
_CLOCK_CHECK_SECONDS = 1.0


class Link(Protocol):
    """One way of hearing about availability."""

    async def listen(self, changed: Callable[[], None]) -> None:
        """Calls `changed` once it holds the current figures and after each change, until it raises UnreachableError."""

    def availability(self) -> Availability:
        """What was last heard, as it stands now."""

    def seconds_left(self) -> float:
        """Until a source expires that `availability` last gave as current."""


async def follow(
    url: str = DEFAULT_URL,
    *,
    token: str | None = None,
    on_connection: Callable[[bool], None] = lambda connected: None,
    **nats_options: Any,
) -> AsyncGenerator[Availability, None]:
    """Yields the whole of availability: at once, on each change or refresh, and the moment that a source expires.

    `url` is NATS's (`nats://`, `tls://`; several with commas) or a query service's (`http://`, `https://`).
    A caller that is slow gets the newest figures, never a backlog. If the first connection fails this raises
    `UnreachableError`; after a later loss it keeps trying to reconnect, and meanwhile the figures expire.
    `on_connection` hears of each loss and return. `nats_options` go to `nats.connect`.
    """
    link = _link(url, token, nats_options)
    news = asyncio.Event()
    listener = asyncio.create_task(_keep_listening(link, news.set, on_connection))
    listener.add_done_callback(lambda _: news.set())
    try:
        await news.wait()
        while not listener.done():
            news.clear()
            yield link.availability()
            while not news.is_set() and (left := link.seconds_left()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _CLOCK_CHECK_SECONDS)):
                        await news.wait()
        listener.result()
    finally:
        await stop(listener)
        await asyncio.gather(listener, return_exceptions=True)


async def current(url: str = DEFAULT_URL, *, token: str | None = None, **nats_options: Any) -> Availability:
    """Availability now: the first thing that `follow` would yield."""
    async with aclosing(follow(url, token=token, **nats_options)) as updates:
        return await anext(updates)


def _link(url: str, token: str | None, nats_options: dict[str, Any]) -> Link:
    if not url.strip().lower().startswith(("http://", "https://")):
        from gputally.nats_link import NatsLink

        return NatsLink(url, {"token": token, **nats_options} if token else nats_options)
    if nats_options:
        raise TypeError(f"{', '.join(nats_options)}: only for NATS, and this is the URL of a query service")
    from gputally.http_link import HttpLink

    return HttpLink(url, token)


async def _keep_listening(link: Link, changed: Callable[[], None], on_connection: Callable[[bool], None]) -> None:
    connected: bool | None = None
    pause = _FIRST_PAUSE

    def heard() -> None:
        nonlocal connected, pause
        if connected is False:
            on_connection(True)
        connected, pause = True, _FIRST_PAUSE
        changed()

    while True:
        try:
            await link.listen(heard)
        except UnreachableError:
            if connected is None:
                raise
        if connected:
            connected = False
            on_connection(False)
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)
