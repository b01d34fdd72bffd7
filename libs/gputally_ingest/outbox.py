"""One source's events on their way to the inventory stream: in order, and held through an outage of NATS."""

import asyncio
import time
from collections import deque
from typing import NamedTuple

from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging.acknowledgements import InFlight
from gputally_runtime.messaging.bus import TROUBLE, Bus
from gputally_runtime.messaging.compression import compressed
from gputally_runtime.metrics import BACKLOG, ERRORS, EVENTS, LAG, LATENCY
from gputally_runtime.tasks import wait_for

WINDOW = 256
_ANSWERS_GATHER_SECONDS = 0.05


class QueuedEvent(NamedTuple):
    subject: str
    body: bytes
    written_at: float


class Outbox:
    def __init__(self, source: str, *, compress: bool) -> None:
        self._source, self._compress = source, compress
        self._waiting: deque[QueuedEvent] = deque()
        self._in_flight: InFlight[QueuedEvent] | None = None
        self._wake = asyncio.Event()
        self.size = 0
        """Bytes that are not known to be stored."""

    def __len__(self) -> int:
        return len(self._waiting) + len(self._in_flight or ())

    @property
    def obstacle(self) -> str | None:
        """Why events are not reaching the stream."""
        return None if self._in_flight is None else self._in_flight.obstacle

    def put(self, subject: str, body: bytes) -> None:
        self._waiting.append(QueuedEvent(subject, body, time.monotonic()))
        self.size += len(body)
        self._wake.set()

    async def deliver(self, bus: Bus) -> None:
        """Runs for ever. After a loss it repeats everything from the first lost event, so that the order holds."""

        def answered() -> None:
            self._wake.set()
            if not self._waiting:
                bus.pause_reading(_ANSWERS_GATHER_SECONDS)

        in_flight = self._in_flight = InFlight[QueuedEvent](bus, answered)
        backoff, failures = Backoff(0.1, 2), 0
        logged: str | None = None
        latency, events = LATENCY.labels("publish"), EVENTS.labels(self._source)
        BACKLOG.labels(self._source).set_function(self.__len__)
        LAG.labels(self._source).set_function(self._lag)
        while True:
            for event in in_flight.settle():
                self.size -= len(event.body)
                latency.observe(time.monotonic() - event.written_at)
                events.inc()
                if failures:
                    if logged:
                        log.info("events are stored again", source=self._source)
                    failures, logged = 0, None
                    backoff.reset()
            # While the stream is failing, one event is enough to learn when it is back.
            if trouble := in_flight.trouble() or await self._send(bus, in_flight, 1 if failures else WINDOW):
                self._waiting.extendleft(reversed(in_flight.abandon()))
                ERRORS.labels("publish").inc()
                failures += 1
                if in_flight.obstacle not in (None, logged):
                    logged = trouble
                    log.warning("holding events until NATS stores them", source=self._source, cause=trouble)
                await backoff.wait()
            else:
                await wait_for(self._wake, 0.5)

    async def _send(self, bus: Bus, in_flight: InFlight[QueuedEvent], window: int) -> str | None:
        try:
            while self._waiting and len(in_flight) < window and bus.is_connected:
                event = self._waiting.popleft()
                if len(event.body) > bus.max_payload:
                    # Accounting sees the gap, and takes the source as unknown.
                    self.size -= len(event.body)
                    ERRORS.labels("oversized").inc()
                    log.error("an event exceeds NATS's max_payload; raise that to 1 MB", source=self._source)
                else:
                    large = self._compress and event.subject.endswith("_observed")
                    await in_flight.send(event.subject, compressed(event.body) if large else event.body, event)
        except TROUBLE as error:
            return describe(error)
        return None

    def _lag(self) -> float:
        oldest = (self._in_flight.oldest if self._in_flight else None) or next(iter(self._waiting), None)
        return time.monotonic() - oldest.written_at if oldest else 0
