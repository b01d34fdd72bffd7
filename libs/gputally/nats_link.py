"""Hears source snapshots on NATS: a plain subscription, then the last value of each source."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import NoServersError
from pydantic import ValidationError

from gputally import __version__, jetstream, subjects
from gputally.availability import Availability, SourceSnapshot
from gputally.base import utc_now
from gputally.errors import InputError, UnreachableError
from gputally.hosts import shown_url
from gputally.latest import LatestSnapshots

# The client's own ping, every two minutes, would hide a dead link for longer than any figure holds.
_DEFAULTS = {
    "name": f"gputally subscriber {__version__}",
    "connect_timeout": 5,
    "ping_interval": 5,
    "max_outstanding_pings": 3,
}
_ONCE = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0}

log = logging.getLogger("gputally")


class NatsLink:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._servers = [server.strip() for server in url.split(",")]
        self._shown = ", ".join(shown_url(server) for server in self._servers)
        self._options = {**_DEFAULTS, **options}
        self._latest = LatestSnapshots()
        self._refusal: str | None = None

    def availability(self) -> Availability:
        self._latest.expire()
        return Availability.of(self._latest.by_source.values(), utc_now())

    def seconds_left(self) -> float:
        return self._latest.seconds_left()

    async def listen(self, changed: Callable[[], None]) -> None:
        closed = asyncio.Event()
        loaded = False

        async def hear(message: Msg) -> None:
            if self._put(message.data) and loaded:
                changed()

        client = await self._connect(closed)
        try:
            await client.subscribe(subjects.ALL_SOURCES, cb=hear)
            async for body in _last_values(client):
                self._put(body)
            loaded = True
            if not self._refusal:
                changed()
                await closed.wait()
            raise UnreachableError(f"lost NATS at {self._shown}: {self._refusal or 'the connection closed'}")
        except (NatsError, OSError) as error:
            raise UnreachableError(
                f"cannot read availability from NATS at {self._shown}: {self._refusal or _cause(error)}"
            ) from None
        finally:
            await _close(client)

    async def _connect(self, closed: asyncio.Event) -> Client:
        """Reconnecting is left to `follow`, so that every connection reads the last values again."""

        async def on_closed() -> None:
            closed.set()

        async def on_error(error: Exception) -> None:
            causes.append(_cause(error))
            if "permissions violation" in str(error).lower():
                self._refusal = _cause(error)

        self._refusal = None
        causes: list[str] = []
        for server in self._servers:
            client = Client()
            try:
                await client.connect(server, **{**self._options, **_ONCE, "closed_cb": on_closed, "error_cb": on_error})
            except BaseException as error:
                await _close(client)
                if "invalid" in str(error) and isinstance(error, NatsError):
                    raise InputError(f"{self._shown!r} is not a NATS URL, such as nats://127.0.0.1:4222") from None
                if not isinstance(error, NatsError | OSError | ValueError):
                    raise
                if not (causes and isinstance(error, NoServersError)):
                    causes.append(_cause(error))
                closed.clear()
            else:
                return client
        raise UnreachableError(f"cannot reach NATS at {self._shown}: {causes[-1]}")

    def _put(self, body: bytes) -> bool:
        try:
            return self._latest.put(SourceSnapshot.model_validate_json(body))
        except ValidationError as error:
            log.warning("ignored a malformed source snapshot: %s", error.errors()[0]["msg"])
            return False


async def _last_values(client: Client) -> AsyncIterator[bytes]:
    try:
        async for message in jetstream.walk(client, subjects.AVAILABILITY_STREAM, subjects.ALL_SOURCES):
            yield message.body
    except jetstream.JetStreamError as error:
        # Accounting has yet to make the stream, or there is no JetStream. Changes are heard all the same.
        if error.code != jetstream.NO_STREAM and not isinstance(error, jetstream.DisabledError):
            raise


async def _close(client: Client) -> None:
    # A client that never connected fails in several ways when it is closed.
    with suppress(Exception):
        async with asyncio.timeout(2):
            await client.close()


def _cause(error: BaseException) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(error).removeprefix("nats: ") or type(error).__name__
