"""A publisher for a source that has a Prometheus. Only a change of judgement, idle or broken, changes a node."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from nats.aio.msg import Msg

from gputally import subjects
from gputally.base import SourceType
from gputally.demand import WaitingJob
from gputally.errors import UnreachableError
from gputally.facts import NodeFacts
from gputally.inventory import SourceReport
from gputally.jetstream import request
from gputally_core.views.privacy import hidden_id
from gputally_ingest.publisher import Publisher
from gputally_ingest.telemetry.faults import BrokenCards
from gputally_ingest.telemetry.hours import HourCounter
from gputally_ingest.telemetry.jobs import RunningJobs, rounded
from gputally_ingest.telemetry.readings import Readings, read
from gputally_ingest.telemetry.reporting import amended, why_unusable
from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging import bus, measurements
from gputally_runtime.messaging.measurements import MeasuredHours
from gputally_runtime.metrics import ERRORS, LATENCY, MEASURED, UTILISATION
from gputally_runtime.settings import Settings
from gputally_runtime.settings.telemetry import PrometheusAddress
from gputally_runtime.tasks import wait_for

_MOST_UNSENT_ROWS = 200_000
_FIRST_POLL_SECONDS = 3


class MeasuredPublisher(Publisher):
    def __init__(self, source: str, source_type: SourceType, settings: Settings, address: PrometheusAddress) -> None:
        super().__init__(source, source_type, settings)
        self._address, self._telemetry, self._hide_names = address, settings.telemetry, settings.hide_names
        self._read: dict[str, NodeFacts] = {}
        """As the scheduler's reader gave them."""
        self._hours = HourCounter(source, self._read, settings)
        self._running = RunningJobs(settings.telemetry, self._hours.settle)
        self._broken = BrokenCards(self._read, settings.telemetry)
        self._readings: Readings | None = None
        self._unreadable: str | None = None
        self._unsent: deque[MeasuredHours] = deque()
        self._polled, self._has_hours = asyncio.Event(), asyncio.Event()

    def replace(self, nodes: Iterable[NodeFacts], waiting: Iterable[WaitingJob] = ()) -> None:
        given = {facts.name: facts for facts in nodes}
        for name in self._read.keys() - given.keys():
            self._forget(name)
        for facts in given.values():
            self._note(facts)
        if self._readings:
            self._running.judge(self._readings)
            self._broken.judge(self._readings)
        super().replace(map(self._marked, given.values()), waiting)

    def put_node(self, facts: NodeFacts) -> None:
        self._note(facts)
        super().put_node(self._marked(facts))

    def remove_node(self, name: str) -> None:
        self._forget(name)
        super().remove_node(name)

    def heartbeat(self, report: SourceReport, limit_seconds: float) -> None:
        measured = self._readings is not None and not self._unreadable
        super().heartbeat(amended(report, measured, self._unreadable, self._broken), limit_seconds)

    async def first_poll(self) -> None:
        """Wait for it before following the source, so that a restart does not show a broken card as free."""
        await wait_for(self._polled, _FIRST_POLL_SECONDS)

    async def measure(self) -> None:
        """Runs for ever."""
        while True:
            began = time.monotonic()
            try:
                await self.poll()
            except Exception as error:
                # No count depends on measurements, so a bug here must not stop the source.
                log.exception("a poll of Prometheus failed", source=self.source)
                self._publish(self._lose_readings(f"Its Prometheus could not be used: {describe(error)[:300]}"))
            self._polled.set()
            LATENCY.labels("telemetry").observe(took := time.monotonic() - began)
            await asyncio.sleep(max(self._telemetry.poll_seconds - took, min(self._telemetry.poll_seconds, took)))

    async def poll(self, now: float | None = None) -> None:
        try:
            readings = await read(self._address, self._telemetry, self._broken.needs_exporters, now)
        except UnreachableError as error:
            changed = self._lose_readings(str(error))
        else:
            self._readings, self._unreadable = readings, why_unusable(readings, self._address, self._running)
            changed = self._running.judge(readings) | self._broken.judge(readings)
        self._publish(changed)
        self._count_hours()

    async def deliver(self, connection: bus.Bus) -> None:
        """Runs for ever: answers how busy jobs are now, and sends their hours to history."""
        await connection.subscribe(measurements.use_subject(self.source), cb=self._answer)
        backoff = Backoff(0.2, 30)
        while True:
            try:
                await self._send_hours(connection)
                backoff.reset()
                await wait_for(self._has_hours, 60)
            except bus.TROUBLE as error:
                log.debug("holding measured hours until NATS stores them", source=self.source, cause=describe(error))
                await backoff.wait()

    async def finish(self, connection: bus.Bus) -> None:
        self._unsent += self._hours.finish(self._running.by_name.values())
        with suppress(*bus.TROUBLE):
            async with asyncio.timeout(0.5):
                await self._send_hours(connection)

    def _lose_readings(self, cause: str) -> set[str]:
        """Nobody is idle any more. Broken cards stay as they are, so that no count changes."""
        ERRORS.labels("telemetry").inc()
        if cause != self._unreadable:
            log.warning(cause, source=self.source)
        self._readings, self._unreadable = None, cause
        return self._running.judge(Readings(time.time()))

    def _publish(self, nodes: set[str]) -> None:
        for name in nodes & self._read.keys():
            super().put_node(self._marked(self._read[name]))

    def _note(self, facts: NodeFacts) -> None:
        self._running.put(facts)
        self._read[facts.name] = facts

    def _forget(self, name: str) -> None:
        self._running.put(NodeFacts(name=name))
        self._read.pop(name, None)

    def _marked(self, facts: NodeFacts) -> NodeFacts:
        return self._broken.marked(self._running.marked(facts))

    def _count_hours(self) -> None:
        jobs = self._running.by_name
        counting = self._readings is not None and self.in_touch
        if self._readings and counting:
            self._unsent += self._hours.count(jobs, self._readings.at)
        else:
            self._unsent += self._hours.finish(jobs.values())
        while sum(len(part.rows) for part in self._unsent) > _MOST_UNSENT_ROWS:
            ERRORS.labels("measurements_lost").inc()
            self._unsent.pop()
        self._has_hours.set()
        used = [(job.units, use) for job in jobs.values() if (use := job.utilisation) is not None] if counting else []
        MEASURED.labels(self.source).set(sum(units for units, _ in used))
        UTILISATION.labels(self.source).set(sum(units * use for units, use in used))

    async def _send_hours(self, connection: bus.Bus) -> None:
        while self._unsent:
            first = self._unsent[0]
            await request(connection, subjects.measurements(self.source), msgspec.to_builtins(first))
            if self._unsent and self._unsent[0] is first:
                self._unsent.popleft()

    async def _answer(self, message: Msg) -> None:
        with suppress(*bus.TROUBLE, msgspec.MsgspecError):
            found = {
                node: {
                    hidden_id(holder.id) if self._hide_names else holder.id: rounded(job.utilisation)
                    for job in self._running.on_node(node)
                    if job.utilisation is not None
                    for holder in job.holders[node]
                }
                for node in msgspec.json.decode(message.data, type=list[str])
            }
            await message.respond(msgspec.json.encode(found))
