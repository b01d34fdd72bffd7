"""The one loop that applies events, commits, and only then acknowledges and publishes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime

from nats.aio.client import Client

from gputally import subjects
from gputally.base import utc_now
from gputally_accounting.announcer import Announcer
from gputally_accounting.messaging.consumer import BATCH, Delivery, Feed
from gputally_accounting.sources.account import Account, Rejected
from gputally_accounting.store import Batch, Recorder
from gputally_accounting.store.database import Cursor, transaction
from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging.acknowledgements import wait_for
from gputally_runtime.messaging.bus import TROUBLE
from gputally_runtime.metrics import BACKLOG, ERRORS, EVENTS, LAG, LATENCY

_TICK_SECONDS = 0.25
_KEPT_REJECTED = 1000
_KEPT_BYTES = 4096


@dataclass
class Desk:
    """Everything that works on one source. A retired source has no feed."""

    account: Account
    announcer: Announcer
    feed: Feed | None
    resends: Backoff = field(default_factory=lambda: Backoff(2, 30))
    resend_after: float = 0
    announced_at: float = field(default_factory=time.monotonic)
    pause: float = 0
    """Far behind, speaking gets a tenth of the time at most."""
    started: bool = False


class Bookkeeper:
    """Whatever arrives during one commit shares the next, so load makes batches larger instead of slower."""

    def __init__(self, bus: Client, cursor: Cursor, recorder: Recorder, *, keep_bodies: bool) -> None:
        self.desks: dict[str, Desk] = {}
        self.wake = asyncio.Event()
        self._bus, self._cursor, self._recorder, self._keep_bodies = bus, cursor, recorder, keep_bodies
        self._complained_at = 0.0

    async def run(self) -> None:
        with ThreadPoolExecutor(1, "writer") as writer:
            while True:
                await self._turn(writer)
                if any(desk.feed and desk.feed.ready for desk in self.desks.values()):
                    self.wake.set()
                waits = (desk.announcer.wait_seconds() for desk in self.desks.values() if desk.started)
                await wait_for(self.wake, min((_TICK_SECONDS, *waits)))

    def catching_up(self) -> list[str]:
        """The sources that have many events still to be recorded."""
        return [source for source, desk in self.desks.items() if not self._is_current(desk)]

    async def _turn(self, writer: ThreadPoolExecutor) -> None:
        desks = list(self.desks.values())
        taken = [self._apply(desk) for desk in desks]
        now, began = utc_now(), time.thread_time()
        speaking = [desk for desk in desks if self._may_speak(desk)]
        for desk in speaking:
            desk.account.review(now)
        pages = [page for desk in desks if (page := desk.account.save())]
        rejected = [row for desk in desks if desk.account.rejected for row in self._rejected_rows(desk.account, now)]
        batch = self._recorder.take(pages)
        if batch or rejected:
            with LATENCY.labels("commit").time():
                if batch.one_row:
                    # Handing it to a thread and back would take about as long as the commit does.
                    self._commit(batch, rejected)
                else:
                    await asyncio.get_running_loop().run_in_executor(writer, self._commit, batch, rejected)
        try:
            for desk in speaking:
                await desk.announcer.announce(utc_now())
                desk.announced_at, desk.started = time.monotonic(), True
                desk.pause = 10 * (time.thread_time() - began)
            for desk, deliveries in zip(desks, taken, strict=True):
                await self._follow_up(desk, deliveries)
        except TROUBLE as error:
            ERRORS.labels("announce").inc()
            log.debug("could not publish", cause=describe(error))

    def _apply(self, desk: Desk) -> list[Delivery]:
        if not (desk.feed and desk.feed.ready):
            return []
        deliveries, inventory, now = desk.feed.take(), desk.account.inventory, utc_now()
        inventory.hurried = desk.feed.backlog > BATCH + len(inventory.ledger.nodes)
        for delivery in deliveries:
            desk.account.receive(delivery, now)
        return deliveries

    @staticmethod
    def _is_current(desk: Desk) -> bool:
        feed = desk.feed
        return feed is None or (feed.backlog < 200 if desk.started else feed.caught_up)

    def _may_speak(self, desk: Desk) -> bool:
        """Far behind, most of what could be said is out of date already, and saying it would slow catching up."""
        silence = time.monotonic() - desk.announced_at
        return self._is_current(desk) or silence > max(20 if desk.account.stale else 3, desk.pause)

    def _commit(self, batch: Batch, rejected: list[tuple[object, ...]]) -> None:
        with nullcontext() if batch.one_row and not rejected else transaction(self._cursor):
            batch.write(self._cursor)
            if rejected:
                self._cursor.executemany("INSERT INTO rejected_events VALUES (?, ?, ?, ?, ?)", rejected)
                self._cursor.execute(
                    """DELETE FROM rejected_events WHERE rowid NOT IN
                    (SELECT rowid FROM rejected_events ORDER BY received_at DESC LIMIT ?)""",
                    [_KEPT_REJECTED],
                )

    def _rejected_rows(self, account: Account, now: datetime) -> list[tuple[object, ...]]:
        rejected: list[Rejected]
        rejected, account.rejected = account.rejected, []
        ERRORS.labels("rejected_event").inc(len(rejected))
        if time.monotonic() - self._complained_at > 1:
            self._complained_at = time.monotonic()
            log.warning("set aside malformed events", source=account.source, reason=rejected[-1].reason)
        kept = _KEPT_BYTES if self._keep_bodies else 0
        return [
            (
                account.source,
                now.replace(tzinfo=None),
                delivery.subject,
                reason,
                delivery.body[:kept].decode(errors="replace"),
            )
            for delivery, reason in rejected[-50:]
        ]

    async def _follow_up(self, desk: Desk, deliveries: list[Delivery]) -> None:
        feed, source = desk.feed, desk.account.source
        if feed is None:
            return
        if deliveries:
            await feed.acknowledge(deliveries[-1])
            lag = max(0, time.time() - deliveries[-1].stored_at)
            EVENTS.labels(source).inc(len(deliveries))
            LATENCY.labels("event").observe(lag)
            LAG.labels(source).set(lag)
        elif feed.caught_up:
            LAG.labels(source).set(0)
        BACKLOG.labels(source).set(feed.backlog)
        if (request := desk.account.resend_wanted()) is None:
            if not desk.account.stale:
                desk.resends.reset()
                desk.resend_after = min(desk.resend_after, time.monotonic() + 0.5)
        elif feed.backlog < 200 and time.monotonic() >= desk.resend_after and self._bus.is_connected:
            await self._bus.publish(subjects.resend(source), request.model_dump_json().encode())
            desk.account.resend_asked()
            desk.resend_after = time.monotonic() + desk.resends.next()
            ERRORS.labels("resend").inc()
