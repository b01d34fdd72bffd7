"""The one loop that applies events, commits, and only then acknowledges and publishes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from nats.aio.client import Client

from gputally import subjects
from gputally.base import utc_now
from gputally_accounting.messaging.consumer import BATCH, Delivery, InventoryConsumer
from gputally_accounting.snapshots import SnapshotPublisher
from gputally_accounting.sources.tracker import Rejected, SourceTracker
from gputally_accounting.store import Batch, Recorder
from gputally_accounting.store.commit_log import CommitLog
from gputally_accounting.store.database import Cursor, transaction
from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging.bus import TROUBLE
from gputally_runtime.metrics import BACKLOG, ERRORS, EVENTS, LAG, LATENCY
from gputally_runtime.tasks import wait_for

_TICK_SECONDS = 0.25
_KEPT_REJECTED = 1000
_KEPT_BYTES = 4096


@dataclass
class SourcePipeline:
    """Everything that works on one source. A retired source has no consumer."""

    tracker: SourceTracker
    publisher: SnapshotPublisher
    consumer: InventoryConsumer | None
    resends: Backoff = field(default_factory=lambda: Backoff(2, 30))
    resend_after: float = 0
    published_at: float = field(default_factory=time.monotonic)
    pause: float = 0
    """Far behind, publishing gets a tenth of the time at most."""
    started: bool = False
    lag: float = 0

    def __post_init__(self) -> None:
        if consumer := self.consumer:
            self.events = EVENTS.labels(self.tracker.source)
            LAG.labels(self.tracker.source).set_function(lambda: self.lag)
            BACKLOG.labels(self.tracker.source).set_function(lambda: consumer.backlog)


class EventProcessor:
    """Whatever arrives during one commit shares the next, so load makes batches larger instead of slower."""

    def __init__(
        self, bus: Client, cursor: Cursor, commits: CommitLog, recorder: Recorder, *, keep_bodies: bool
    ) -> None:
        self._commits = commits
        self.pipelines: dict[str, SourcePipeline] = {}
        self.wake = asyncio.Event()
        self._bus, self._cursor, self._recorder, self._keep_bodies = bus, cursor, recorder, keep_bodies
        self._complained_at = 0.0
        self._commit_seconds, self._event_seconds = LATENCY.labels("commit"), LATENCY.labels("event")

    async def run(self) -> None:
        with ThreadPoolExecutor(1, "writer") as writer:
            while True:
                await self._turn(writer)
                if any(pipeline.consumer and pipeline.consumer.ready for pipeline in self.pipelines.values()):
                    self.wake.set()
                waits = (pipeline.publisher.wait_seconds() for pipeline in self.pipelines.values() if pipeline.started)
                await wait_for(self.wake, min((_TICK_SECONDS, *waits)))

    @property
    def obstacle(self) -> str | None:
        """Why some source's events cannot be read, or its snapshots not stored."""
        parts = (part for each in self.pipelines.values() for part in (each.publisher, each.consumer) if part)
        return next(filter(None, (part.obstacle for part in parts)), None)

    def catching_up(self) -> list[str]:
        """The sources that have many events still to be recorded."""
        return [source for source, pipeline in self.pipelines.items() if not self._is_current(pipeline)]

    async def _turn(self, writer: ThreadPoolExecutor) -> None:
        pipelines = list(self.pipelines.values())
        taken = [self._apply(pipeline) for pipeline in pipelines]
        now, began = utc_now(), time.thread_time()
        publishing = [pipeline for pipeline in pipelines if self._may_publish(pipeline)]
        for pipeline in publishing:
            pipeline.tracker.review(now)
        pages = [page for pipeline in pipelines if (page := pipeline.tracker.save())]
        rejected = [row for each in pipelines for row in self._rejected_rows(each.tracker, now)]
        batch = self._recorder.take(pages)
        if batch or rejected:
            with self._commit_seconds.time():
                if self._is_quick(batch, rejected):
                    # Handing it to a thread and back would take longer than the commit does.
                    self._commit(batch, rejected)
                else:
                    await asyncio.get_running_loop().run_in_executor(writer, self._commit, batch, rejected)
        try:
            for pipeline in publishing:
                await pipeline.publisher.publish(utc_now())
                pipeline.published_at, pipeline.started = time.monotonic(), True
                pipeline.pause = 10 * (time.thread_time() - began)
            for pipeline, deliveries in zip(pipelines, taken, strict=True):
                await self._follow_up(pipeline, deliveries)
        except TROUBLE as error:
            ERRORS.labels("announce").inc()
            log.debug("could not publish", cause=describe(error))

    def _apply(self, pipeline: SourcePipeline) -> list[Delivery]:
        if not (pipeline.consumer and pipeline.consumer.ready):
            return []
        deliveries, inventory, now = pipeline.consumer.take(), pipeline.tracker.inventory, utc_now()
        inventory.catching_up = pipeline.consumer.backlog > BATCH + len(inventory.ledger.nodes)
        for delivery in deliveries:
            pipeline.tracker.receive(delivery, now)
        return deliveries

    @staticmethod
    def _is_current(pipeline: SourcePipeline) -> bool:
        consumer = pipeline.consumer
        return consumer is None or (consumer.backlog < 200 if pipeline.started else consumer.caught_up)

    def _may_publish(self, pipeline: SourcePipeline) -> bool:
        """Far behind, most snapshots are out of date already, and sending them would slow catching up."""
        silence = time.monotonic() - pipeline.published_at
        return self._is_current(pipeline) or silence > max(20 if pipeline.tracker.stale else 3, pipeline.pause)

    def _is_quick(self, batch: Batch, rejected: list[tuple[object, ...]]) -> bool:
        return batch.suits_commit_log and self._commits.has_room and not rejected

    def _commit(self, batch: Batch, rejected: list[tuple[object, ...]]) -> None:
        if self._is_quick(batch, rejected):
            self._commits.append(batch.changes, batch.pages)
            return
        self._commits.drain()
        with transaction(self._cursor):
            batch.write(self._cursor)
            if rejected:
                self._cursor.executemany("INSERT INTO rejected_events VALUES (?, ?, ?, ?, ?)", rejected)
                self._cursor.execute(
                    """DELETE FROM rejected_events WHERE rowid NOT IN
                    (SELECT rowid FROM rejected_events ORDER BY received_at DESC LIMIT ?)""",
                    [_KEPT_REJECTED],
                )

    def _rejected_rows(self, tracker: SourceTracker, now: datetime) -> list[tuple[object, ...]]:
        if not tracker.rejected:
            return []
        rejected: list[Rejected]
        rejected, tracker.rejected = tracker.rejected, []
        ERRORS.labels("rejected_event").inc(len(rejected))
        if time.monotonic() - self._complained_at > 1:
            self._complained_at = time.monotonic()
            log.warning("set aside malformed events", source=tracker.source, reason=rejected[-1].reason)
        kept = _KEPT_BYTES if self._keep_bodies else 0
        return [
            (
                tracker.source,
                now.replace(tzinfo=None),
                delivery.subject,
                reason,
                delivery.body[:kept].decode(errors="replace"),
            )
            for delivery, reason in rejected[-50:]
        ]

    async def _follow_up(self, pipeline: SourcePipeline, deliveries: list[Delivery]) -> None:
        consumer, source = pipeline.consumer, pipeline.tracker.source
        if consumer is None:
            return
        await consumer.acknowledge()
        if deliveries:
            pipeline.lag = max(0, time.time() - deliveries[-1].stored_at)
            pipeline.events.inc(len(deliveries))
            self._event_seconds.observe(pipeline.lag)
        elif consumer.caught_up:
            pipeline.lag = 0
        if (request := pipeline.tracker.resend_wanted()) is None:
            if not pipeline.tracker.stale:
                pipeline.resends.reset()
                pipeline.resend_after = min(pipeline.resend_after, time.monotonic() + 0.5)
        elif consumer.backlog < 200 and time.monotonic() >= pipeline.resend_after and self._bus.is_connected:
            await self._bus.publish(subjects.resend(source), request.model_dump_json().encode())
            pipeline.tracker.resend_asked()
            pipeline.resend_after = time.monotonic() + pipeline.resends.next()
            ERRORS.labels("resend").inc()
