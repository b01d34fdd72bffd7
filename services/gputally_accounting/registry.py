"""Creates NATS's streams, and opens a pipeline for each source that belongs to this database."""

import asyncio
import json
import time
from contextlib import suppress
from typing import cast

from nats.aio.msg import Msg

from gputally import subjects
from gputally.base import SourceType, utc_now
from gputally.jetstream import Json, is_damaged, request, stored, subjects_in
from gputally.stopping import stop
from gputally_accounting.messaging.claims import ClaimedError, Claims
from gputally_accounting.messaging.consumer import InventoryConsumer, delete_consumer
from gputally_accounting.messaging.decoding import decode
from gputally_accounting.messaging.streams import empty_damaged, ensure_streams
from gputally_accounting.processor import EventProcessor, SourcePipeline
from gputally_accounting.snapshots import SnapshotPublisher
from gputally_accounting.sources.saved_state import SavedState, saved_sources
from gputally_accounting.sources.tracker import SourceTracker
from gputally_accounting.store import Database, Recorder
from gputally_core.catalogue.models import Catalogue
from gputally_runtime.logs import log
from gputally_runtime.messaging.acknowledgements import NOT_STORING
from gputally_runtime.messaging.bus import TROUBLE, Bus
from gputally_runtime.messaging.permissions import CLAIMS_STREAM
from gputally_runtime.metrics import ERRORS
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import start_task, wait_for

_LAST = subjects.AVAILABILITY_STREAM
_SIGNS_OF_LIFE = ("listing_started", "heartbeat", "contact_failed")
_CHECK_SECONDS = 2
_TOMBSTONE_SECONDS = 3600


class SourceRegistry:
    def __init__(
        self,
        bus: Bus,
        database: Database,
        recorder: Recorder,
        processor: EventProcessor,
        settings: Settings,
        catalogue: Catalogue,
    ) -> None:
        self._bus, self._database, self._recorder, self._processor = bus, database, recorder, processor
        self._settings, self._catalogue = settings, catalogue
        self._claims = Claims(bus, database.id, database.path, settings.accounting.take_over)
        self._pipelines = processor.pipelines
        self._seen: dict[str, SourceType | None] = {source.name: source.type for source in settings.sources}
        with database.cursor() as cursor:
            self._seen |= dict.fromkeys(saved_sources(cursor))
        self._foreign: dict[str, float] = {}
        """Sources that appeared while we ran and are another database's, each with when we last tried."""
        self._generation: object = None
        self._consuming: list[asyncio.Task[None]] = []
        self._wake = asyncio.Event()
        self.obstacle: str | None = "NATS has not answered yet"

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            await stop(*self._consuming)

    async def _run(self) -> None:
        for sign in _SIGNS_OF_LIFE:
            await self._bus.subscribe(f"{subjects.PREFIX}.inventory.*.{sign}", cb=self._notice_source)
        while True:
            began = time.monotonic()
            try:
                await self._check_streams()
            except TROUBLE as error:
                ERRORS.labels("jetstream").inc()
                cause = self._bus.explain(error, began)
                if self.obstacle != cause and self._bus.is_connected:
                    log.warning("waiting for JetStream", cause=cause)
                self.obstacle = cause
            await wait_for(self._wake, 0.5 if self.obstacle else _CHECK_SECONDS)

    async def _check_streams(self) -> None:
        starting, reconnects = self._generation is None, self._bus.reconnects
        streams = await ensure_streams(self._bus, self._settings.nats, update=starting)
        generation = reconnects, [info["created"] for info in streams.values()]
        damaged = [name for name in (CLAIMS_STREAM, _LAST) if await is_damaged(self._bus, name)]
        for name in damaged:
            await empty_damaged(self._bus, name)
        if generation != self._generation or damaged or self._was_emptied(streams[_LAST]):
            await self._discover()
            for source, pipeline in self._pipelines.items():
                await self._claims.claim(source)
                await self._repeat(pipeline)
        opening = [name for name in self._seen if name not in self._pipelines and self._is_ours(name)]
        # A second claimant must refuse before it has taken anything that is not contested.
        for source in {*opening, *self._settings.accounting.sources} if starting else ():
            await self._claims.check(source)
        for source in self._settings.accounting.sources if generation != self._generation or damaged else ():
            await self._claims.claim(source)
        for source in opening:
            await self._open(source)
        if starting:
            log.info("started", database=str(self._database.path), sources=len(self._pipelines))
        self._generation = generation
        self.obstacle = await self._check_inventory()
        await self._purge_tombstones()

    async def _check_inventory(self) -> str | None:
        """Why events do not arrive. A damaged stream is emptied, but only after all that can still be read has been."""
        consumers = {source: each.consumer for source, each in self._pipelines.items() if each.consumer}
        if not await is_damaged(self._bus, subjects.INVENTORY_STREAM):
            return NOT_STORING if any(consumer.stuck for consumer in consumers.values()) else None
        if not all(consumer.caught_up or consumer.obstacle for consumer in consumers.values()):
            return f"the stream {subjects.INVENTORY_STREAM} is damaged; reading what is left of it"
        await empty_damaged(self._bus, subjects.INVENTORY_STREAM)
        for source in consumers:
            # NATS may reuse positions now, so each consumer must find its place again.
            await delete_consumer(self._bus, source)
        return None

    def _was_emptied(self, last_values: Json) -> bool:
        return not last_values["state"]["messages"] and any(pipeline.started for pipeline in self._pipelines.values())

    def _is_ours(self, source: str) -> bool:
        chosen = self._settings.accounting.sources
        return (not chosen or source in chosen) and time.monotonic() - self._foreign.get(source, -60) >= 60

    async def _notice_source(self, message: Msg) -> None:
        source = subjects.name_of(message.subject.split(".")[3])
        if source not in self._seen:
            self._see(source, message.data)
        elif (pipeline := self._pipelines.get(source)) and pipeline.consumer:
            pipeline.consumer.expect_delivery()

    async def _discover(self) -> None:
        for subject in await subjects_in(self._bus, subjects.INVENTORY_STREAM, f"{subjects.PREFIX}.inventory.*.*"):
            *_, token, sign = subject.split(".")
            if sign in _SIGNS_OF_LIFE and subjects.name_of(token) not in self._seen:
                last = await stored(self._bus, subjects.INVENTORY_STREAM, last_by_subj=subject)
                self._see(subjects.name_of(token), last.body if last else b"")

    def _see(self, source: str, body: bytes) -> None:
        """Only a well-formed event makes a source."""
        event, fault = decode(source, body)
        if event and not fault and len(source) <= 200:
            self._seen[source] = event.source_type
            self._wake.set()

    async def _open(self, source: str) -> None:
        try:
            await self._claims.claim(source)
        except ClaimedError as error:
            if self._generation is None:
                raise
            if source not in self._foreign:
                log.error(str(error))
            self._foreign[source] = time.monotonic()
            return
        retired = source in self._settings.accounting.retired
        if retired:
            await delete_consumer(self._bus, source)
        least_epoch = max(time.time_ns() // 10**6, await self._published_epoch(source) + 1)
        last_values = await self._last_values(source)
        tracker = self._restore(source)
        if retired:
            tracker.retire(utc_now())
        epoch, refresh_seconds = tracker.begin_epoch(least_epoch), self._settings.accounting.refresh_seconds
        publisher = SnapshotPublisher(self._bus, tracker, self._database.id, epoch, refresh_seconds)
        publisher.repeat(last_values)
        consumer = (
            None if retired else InventoryConsumer(self._bus, source, tracker.progress.mark, self._processor.wake.set)
        )
        # The recorder has the tracker's rows already, so nothing may be awaited before the processor has it too.
        self._pipelines[source] = SourcePipeline(tracker, publisher, consumer)
        if consumer:
            self._consuming.append(start_task(consumer.run()))

    def _restore(self, source: str) -> SourceTracker:
        saved, now = SavedState(source), utc_now()
        with self._database.cursor() as cursor:
            entries = saved.load(cursor)
        source_type = cast(SourceType, entries["standing", ""]["type"] if entries else self._seen[source])
        tracker = SourceTracker(source, source_type, self._recorder, saved, self._settings, self._catalogue, now)
        if entries:
            tracker.restore(entries, now)
        return tracker

    async def _published_epoch(self, source: str) -> int:
        """Our clock, or our database, may have been set back since."""
        last = await stored(self._bus, _LAST, last_by_subj=subjects.source(source))
        with suppress(ValueError, KeyError, TypeError, OverflowError):
            return min(int(json.loads(last.body)["epoch"]), 2**52) if last else 0
        return 0

    async def _last_values(self, source: str) -> list[str]:
        token, prefix = subjects.token(source), f"{subjects.PREFIX}.availability"
        nodes = await subjects_in(self._bus, _LAST, f"{prefix}.node.{token}.*")
        return nodes + await subjects_in(self._bus, _LAST, f"{prefix}.model.*.{token}")

    async def _repeat(self, pipeline: SourcePipeline) -> None:
        pipeline.publisher.repeat(await self._last_values(pipeline.tracker.source))
        self._processor.wake.set()

    async def _purge_tombstones(self) -> None:
        """An autoscaled cluster would otherwise fill the stream with nodes that are long gone."""
        for pipeline in self._pipelines.values():
            tombstones = pipeline.publisher.tombstones
            old = [subject for subject, sent in tombstones.items() if time.monotonic() - sent > _TOMBSTONE_SECONDS]
            for subject in old[:20]:
                last = await stored(self._bus, _LAST, last_by_subj=subject)
                # The position spares a message that says that the node is back.
                if tombstones.pop(subject, None) and last:
                    await request(
                        self._bus, f"$JS.API.STREAM.PURGE.{_LAST}", {"filter": subject, "seq": last.position + 1}
                    )
