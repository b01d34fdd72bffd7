"""One source's messages from the inventory stream, in the stream's order and with none left out."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from nats.aio.client import Client
from nats.aio.msg import Msg

from gputally import subjects
from gputally.digests import digest_of
from gputally.jetstream import JetStreamError, Json, create_consumer, pull_request, request, stored
from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging.bus import TROUBLE
from gputally_runtime.messaging.compression import plain
from gputally_runtime.metrics import ERRORS
from gputally_runtime.tasks import wait_for

STREAM = subjects.INVENTORY_STREAM
BATCH = 1000
_SILENCE_SECONDS = 4
_LOOK_BACK_SECONDS = 300
_QUIET_FAILURES = 4
_MISSED_WHEN_STUCK, _BURST_SECONDS = 3, 2


class Mark(NamedTuple):
    """A place in the stream. It is only a hint, since a wiped or rewound stream reuses positions."""

    position: int
    digest: str
    stored_at: float


class Delivery(NamedTuple):
    subject: str
    body: bytes
    position: int
    stored_at: float
    """By NATS's clock."""
    reply: str = ""

    @property
    def mark(self) -> Mark:
        return Mark(self.position, digest_of(self.body), self.stored_at)


def consumer_name(source: str) -> str:
    return f"accounting-{digest_of(source)}"


async def delete_consumer(bus: Client, source: str) -> None:
    with suppress(JetStreamError):
        await request(bus, f"$JS.API.CONSUMER.DELETE.{STREAM}.{consumer_name(source)}")


class InventoryConsumer:
    """The durable consumer is made anew from our own mark at each start and after any doubt.

    Left to itself, JetStream would deliver newer messages before those that were not acknowledged at a crash.
    """

    def __init__(self, bus: Client, source: str, mark: Mark | None, on_delivery: Callable[[], object]) -> None:
        self._bus, self._source, self._on_delivery = bus, source, on_delivery
        self._start = mark
        self._last: Delivery | None = None
        self._taken: Delivery | None = None
        self._acknowledge_after = 0.0
        self._queue: deque[Delivery] = deque()
        self._wake = asyncio.Event()
        self._inbox = ""
        self._delivered = self._credit = 0
        self._heard_at = 0.0
        self._broken: str | None = None
        self._pending: int | None = None
        self._undelivered: list[float] = []
        """When the ingest was seen to send something since the last delivery."""
        self._failures = 0
        self.obstacle: str | None = None
        """Why no event can be read, after several tries in a row."""

    @property
    def backlog(self) -> int:
        return len(self._queue) + (self._pending or 0)

    @property
    def ready(self) -> bool:
        return bool(self._queue)

    @property
    def caught_up(self) -> bool:
        return self._pending == 0 and not self._queue

    @property
    def stuck(self) -> bool:
        """The ingest keeps sending, and yet JetStream says that it has nothing to deliver."""
        return self.caught_up and len(self._undelivered) >= _MISSED_WHEN_STUCK

    def expect_delivery(self) -> None:
        """A burst counts once, since its deliveries may have come first."""
        if not self._undelivered or time.monotonic() - self._undelivered[-1] > _BURST_SECONDS:
            self._undelivered = [*self._undelivered[-_MISSED_WHEN_STUCK:], time.monotonic()]

    def take(self) -> list[Delivery]:
        taken = [self._queue.popleft() for _ in range(min(BATCH, len(self._queue)))]
        self._taken = taken[-1] if taken else self._taken
        if not self._credit:
            self._wake.set()
        return taken

    async def acknowledge(self) -> None:
        """All that was taken. This only keeps NATS's own view of our backlog true, so twice a second is enough."""
        if self._taken and time.monotonic() >= self._acknowledge_after and self._bus.is_connected:
            taken, self._taken, self._acknowledge_after = self._taken, None, time.monotonic() + 0.5
            await self._bus.publish(taken.reply)

    async def run(self) -> None:
        prefix, backoff, turn = self._bus.new_inbox(), Backoff(0.1, 3), 0
        while True:
            turn += 1
            started = time.monotonic()
            try:
                await self._consume(f"{prefix}.{turn}")
            except TROUBLE as error:
                self._broken = describe(error)
            ERRORS.labels("consumer").inc()
            log.debug("creating the consumer again", source=self._source, cause=self._broken)
            self._failures = self._failures + 1 if self._bus.is_connected else 0
            if self._failures >= _QUIET_FAILURES:
                self.obstacle = f"cannot read the events of {self._source} from NATS: {self._broken}"
                if self._failures == _QUIET_FAILURES:
                    log.warning(self.obstacle)
            self._pending, self._undelivered = None, []
            if time.monotonic() - started > 10:
                backoff.reset()
            await backoff.wait()

    async def _consume(self, inbox: str) -> None:
        name, reconnects = consumer_name(self._source), self._bus.stats["reconnects"]
        pattern = subjects.inventory(self._source)
        config = {"durable_name": name, "filter_subject": pattern, **await self._where_to_start()}
        config |= {"ack_policy": "all", "ack_wait": 600 * 10**9, "max_ack_pending": -1}
        await delete_consumer(self._bus, self._source)
        made = await create_consumer(self._bus, STREAM, name, config)
        pull = pull_request(made, batch=BATCH, max_bytes=8 * 2**20, expires=20 * 10**9) | {"idle_heartbeat": 10**9}
        self._pending, self._delivered, self._credit, self._broken = made["num_pending"], 0, 0, None
        subscription = await self._bus.subscribe(inbox, cb=self._receive)
        try:
            while not self._broken:
                if not self._credit and len(self._queue) < BATCH:
                    self._credit, self._heard_at = pull["batch"], time.monotonic()
                    await self._bus.publish(
                        f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{name}", json.dumps(pull).encode(), reply=inbox
                    )
                await wait_for(self._wake, 0.5)
                if reconnects != self._bus.stats["reconnects"]:
                    self._broken = "the connection was lost"
                elif self._credit and time.monotonic() - self._heard_at > _SILENCE_SECONDS:
                    self._broken = "the consumer stopped answering"
        finally:
            self._broken = self._broken or "stopped"
            with suppress(*TROUBLE):
                await subscription.unsubscribe()

    async def _where_to_start(self) -> Json:
        mark = self._last.mark if self._last else self._start
        if mark is None:
            return {"deliver_policy": "all"}
        there = await stored(self._bus, STREAM, seq=mark.position)
        if there and digest_of(plain(there.body)) == mark.digest:
            return {"deliver_policy": "by_start_sequence", "opt_start_seq": mark.position + 1}
        since = datetime.fromtimestamp(mark.stored_at - _LOOK_BACK_SECONDS, UTC)
        return {"deliver_policy": "by_start_time", "opt_start_time": since.isoformat()}

    async def _receive(self, message: Msg) -> None:
        if self._broken:
            return
        self._heard_at = time.monotonic()
        if not message.reply.startswith("$JS.ACK."):
            self._status(message.headers or {})
            return
        tokens = message.reply.split(".")
        times, position, delivered, stored_at, pending = tokens[4:9] if len(tokens) == 9 else tokens[6:11]
        self._delivered += 1
        if times != "1" or int(delivered) != self._delivered:
            self._broken = "a delivery was lost or repeated"
            self._wake.set()
            return
        self._last = Delivery(message.subject, plain(message.data), int(position), int(stored_at) / 1e9, message.reply)
        self._queue.append(self._last)
        self._pending, self._credit = int(pending), max(0, self._credit - 1)
        if not self._credit:
            self._wake.set()
        self._failures, self.obstacle, self._undelivered = 0, None, []
        self._on_delivery()

    def _status(self, headers: dict[str, str]) -> None:
        status, description = headers.get("Status"), headers.get("Description", "")
        if status == "100":
            if int(headers.get("Nats-Last-Consumer", 0)) <= self._delivered:
                self._pending, self._failures, self.obstacle = 0, 0, None
                return
            self._broken = "a delivery was lost"
        elif status == "408" or (status == "409" and ("MaxBytes" in description or "Completed" in description)):
            self._credit = 0
        else:
            self._broken = f"{status} {description}"
        self._wake.set()
