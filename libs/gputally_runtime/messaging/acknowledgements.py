"""Publishing to a stream with many messages in flight, at less cost than a future for each."""

import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from nats.aio.msg import Msg

from gputally.jetstream import NOT_WORKING, WHY_SILENT
from gputally_runtime.messaging.bus import Bus

Item = TypeVar("Item")
PATIENCE_SECONDS = 4
NOT_STORING = f"{NOT_WORKING} store messages; {WHY_SILENT}"


class InFlight(Generic[Item]):
    """Messages that were sent and are not known to be stored, oldest first."""

    def __init__(self, bus: Bus, on_answer: Callable[[], object]) -> None:
        self._bus, self._on_answer = bus, on_answer
        self._inbox = bus.new_inbox()
        self._sent: deque[tuple[int, float, Item]] = deque()
        self._stored: set[int] = set()
        self._serial = 0
        self._listening = False
        self._refusal: str | None = None
        self._reconnects = bus.reconnects
        self._failure: tuple[float, str] | None = None
        """Since when nothing has been stored on this connection, and why."""

    def __len__(self) -> int:
        return len(self._sent)

    @property
    def oldest(self) -> Item | None:
        return self._sent[0][2] if self._sent else None

    @property
    def obstacle(self) -> str | None:
        """Why nothing is being stored, once that has lasted a few seconds."""
        if self._failure and self._reconnects == self._bus.reconnects:
            since, cause = self._failure
            return cause if time.monotonic() - since > PATIENCE_SECONDS else None
        return None

    async def send(self, subject: str, body: bytes, item: Item) -> None:
        self._serial += 1
        self._sent.append((self._serial, time.monotonic(), item))
        if not self._listening:
            self._listening = True
            await self._bus.subscribe(f"{self._inbox}.*", cb=self._answered)
        await self._bus.publish(subject, body, reply=f"{self._inbox}.{self._serial}")

    def settle(self) -> list[Item]:
        """Takes out those that are stored, up to the first that is not."""
        settled = []
        while self._sent and self._sent[0][0] in self._stored:
            serial, _, item = self._sent.popleft()
            self._stored.remove(serial)
            settled.append(item)
            self._failure = None
        return settled

    def trouble(self) -> str | None:
        """Why those still in flight must be taken as lost. Call `settle` first."""
        if self._reconnects != self._bus.reconnects:
            self._reconnects, self._failure = self._bus.reconnects, None
            return "the connection was lost" if self._sent else None
        if not self._sent:
            return None
        sent_at, cause = self._sent[0][1], self._refusal
        if not cause and time.monotonic() - sent_at > PATIENCE_SECONDS:
            cause = self._bus.explain(NOT_STORING, sent_at)
        if cause:
            self._failure = self._failure[0] if self._failure else sent_at, cause
        return cause

    def abandon(self) -> list[Item]:
        items = [item for _, _, item in self._sent]
        self._sent.clear()
        self._stored.clear()
        self._refusal = None
        return items

    async def _answered(self, answer: Msg) -> None:
        serial = answer.subject.rpartition(".")[2]
        if not (serial.isdecimal() and self._sent and self._sent[0][0] <= int(serial) <= self._serial):
            return
        if not answer.data:
            self._refusal = "the stream does not exist yet (accounting creates it), or has no leader"
        elif answer.data.startswith(b'{"error"'):
            self._refusal = f"{NOT_WORKING} store messages: {answer.data[:300].decode(errors='replace')}"
        elif b'"seq"' in answer.data:
            self._stored.add(int(serial))
        self._on_answer()
