"""Notices a JetStream that hangs or stores nothing, while NATS itself still answers."""

import asyncio
import time

from gputally import jetstream
from gputally.subjects import AVAILABILITY_STREAM
from gputally_runtime.logs import describe
from gputally_runtime.messaging.acknowledgements import NOT_STORING, PATIENCE_SECONDS
from gputally_runtime.messaging.bus import TROUBLE, Bus

_CHECK_SECONDS = 2


class JetStreamWatch:
    def __init__(self) -> None:
        self.obstacle: str | None = None
        self._position: tuple[int, int] | None = None
        """The number of reconnections, and the stream's last sequence."""
        self._first_heard: float | None = None
        """When the first change came that the stream's position does not show yet."""
        self._last_heard = 0.0

    def heard_a_change(self) -> None:
        self._last_heard = time.monotonic()
        self._first_heard = self._first_heard or self._last_heard

    async def run(self, connection: Bus) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                self.obstacle = await self._check(connection) if connection.is_connected else None
            except TROUBLE as error:
                self.obstacle = describe(error)

    async def _check(self, connection: Bus) -> str | None:
        heard_for = self._last_heard - (self._first_heard or self._last_heard)
        info = await jetstream.stream_info(connection, AVAILABILITY_STREAM)
        before, self._position = self._position, (connection.reconnects, info["state"]["last_seq"]) if info else None
        if info and self._position == before:
            return NOT_STORING if heard_for > PATIENCE_SECONDS else None
        self._first_heard = None
        return None
