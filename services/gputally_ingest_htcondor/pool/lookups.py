"""What a question about a job needs of a live pool, beyond what is polled.

A job's Requirements may name any attribute. Polling them all would cost eight times the CPU and the memory, so those
that a job names are read when it is judged.
"""

import asyncio
import time
from collections.abc import Collection

from gputally.demand import WaitingJob
from gputally.errors import UnreachableError
from gputally.inventory import SourceReport
from gputally_ingest_htcondor.classads.attributes import Attributes
from gputally_ingest_htcondor.jobs.names import JobName
from gputally_ingest_htcondor.matching import hopeless
from gputally_ingest_htcondor.matching.places import Machine, SlotKey
from gputally_ingest_htcondor.matching.pool import MOST_ATTRIBUTES, places_in, slot_names
from gputally_ingest_htcondor.pool import queries
from gputally_ingest_htcondor.pool.bindings import Bindings, decoded
from gputally_ingest_htcondor.pool.collector import Poll, collector_name, slot_key
from gputally_ingest_htcondor.pool.schedds import Schedds
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.judging import Pace

_MOST_SCHEDDS = 8
_RECHECK_SECONDS = 120
_MOST_NAMES_KEPT = 100


class LivePool:
    def __init__(self, spec: SourceSpec, settings: Settings, schedds: Schedds) -> None:
        self.poll = Poll({}, SourceReport(degraded=True), {})
        self._source, self._site = spec.name, settings
        self._settings = settings.htcondor
        self._collector = collector_name(spec)
        self.schedds = schedds
        self._bindings = Bindings(spec.collector)
        self._turn = asyncio.Lock()
        self._names: set[str] = set()
        self._slots: dict[SlotKey, Attributes] = {}
        self._read_for: Poll | None = None
        self._never: dict[str, str | None] = {}
        self._checked_at: dict[str, float] = {}

    @property
    def waiting(self) -> dict[str, WaitingJob]:
        return {job.id: job for job in hopeless.marked(self.schedds.waiting.values(), self._never)}

    async def find_hopeless(self) -> None:
        """Checks the jobs that are new, and then those that were checked some minutes ago."""
        waiting, now = self.schedds.waiting, time.monotonic()
        self._never = {job_id: cause for job_id, cause in self._never.items() if job_id in waiting}
        self._checked_at = {job_id: at for job_id, at in self._checked_at.items() if job_id in waiting}
        ads = self.schedds.ads
        new = (job for job in waiting.values() if job.id not in self._checked_at)
        old = (waiting[job_id] for job_id, at in self._checked_at.items() if now - at > _RECHECK_SECONDS)
        due = hopeless.to_check(new, ads)
        due |= list(hopeless.to_check(old, ads).items())[: hopeless.MOST_AT_ONCE - len(due)]
        if not due or self.partial:
            return
        fitting = {job_id: ad for job_id, ad in due.items() if len(slot_names([ad])) <= MOST_ATTRIBUTES}
        try:
            more = await self.slot_attributes(slot_names(fitting.values()))
        except UnreachableError:
            return  # The poll of the slots says so.
        places = places_in(self._source, self.machines, more, self._site)
        self._never |= await asyncio.to_thread(hopeless.causes, fitting, places, self.now, self._site)
        self._checked_at |= dict.fromkeys(due, now)

    @property
    def machines(self) -> list[Machine]:
        return [Machine(facts, self.poll.ads[name.lower()]) for name, facts in self.poll.nodes.items()]

    @property
    def now(self) -> float:
        return time.time()

    @property
    def version(self) -> str | None:
        return self.poll.report.version

    @property
    def partial(self) -> bool:
        return self.poll.report.degraded or any(f.code == "collector_restarted" for f in self.poll.report.findings)

    async def close(self) -> None:
        """It can be used again, on another event loop too."""
        await self._bindings.close()
        self._turn = asyncio.Lock()

    async def slot_attributes(self, names: Collection[str]) -> dict[SlotKey, Attributes]:
        """Questions about the same attributes cost the collector one query for each poll."""
        async with self._turn:
            if self._read_for is not self.poll or not self._names.issuperset(names):
                wanted = {*names, *(self._names if len(self._names) < _MOST_NAMES_KEPT else ())}
                poll, query = self.poll, queries.slot_attributes(wanted)
                slots, pace = {}, Pace()
                for raw in await self._bindings.ask(query, self._collector, self._settings.timeout_seconds):
                    await pace.pause()
                    ad = decoded(raw)
                    slots[slot_key(ad)] = ad
                self._names, self._slots, self._read_for = wanted, slots, poll
            return self._slots

    async def job_ads(self, name: JobName) -> list[Attributes]:
        if not self._settings.read_queues:
            raise UnreachableError("its queues are not read (htcondor.read_queues)")
        located = {
            schedd: ad for schedd, ad in self.schedds.located.items() if name.schedd.lower() in ("", schedd.lower())
        }
        clusters = {job.workload for job in self.schedds.waiting.values()}
        # A held job is not polled, so any schedd may have it.
        chosen = [schedd for schedd in located if f"{schedd}#{name.cluster}" in clusters] or list(located)
        if len(chosen) > _MOST_SCHEDDS:
            raise UnreachableError(f"it has {len(chosen)} schedds; name the job as SCHEDD#{name.short}")
        found: list[Attributes] = []
        async with self._turn:
            for schedd in chosen:
                for query in queries.one_job(located[schedd], name.cluster, name.process):
                    if ads := await self._bindings.ask(
                        query, f"the schedd {schedd}", self._settings.queue_timeout_seconds
                    ):
                        found += map(decoded, ads)
                        break
        return found
