"""Polls a pool's schedds for waiting jobs, in processes of their own, so that none can hold up the slots."""

import asyncio
import time
from typing import Any

from gputally.demand import WaitingJob
from gputally.errors import UnreachableError
from gputally.inventory import SourceReport
from gputally_ingest_htcondor.classads.attributes import Attributes, text
from gputally_ingest_htcondor.jobs.queues import Waiting, waiting_jobs
from gputally_ingest_htcondor.pool import queries
from gputally_ingest_htcondor.pool.bindings import Bindings, decoded
from gputally_ingest_htcondor.pool.collector import collector_name
from gputally_ingest_htcondor.slots import findings
from gputally_runtime.settings import Settings, SourceSpec

_WORKERS = 4


class Schedds:
    def __init__(self, spec: SourceSpec, settings: Settings) -> None:
        self._settings = settings.htcondor
        self._collector = collector_name(spec)
        self._workers = [Bindings(spec.collector) for _ in range(_WORKERS)]
        self._jobs: dict[str, Waiting] = {}
        self.faults: dict[str, str] = {}
        """Why a schedd's queue is not known, by its name. Its last known jobs stay listed."""
        self.polled = False
        self._located: dict[str, tuple[dict[str, Any], float]] = {}

    @property
    def names(self) -> list[str]:
        return sorted(self._jobs.keys() | self.faults.keys())

    @property
    def waiting(self) -> dict[str, WaitingJob]:
        return {job.id: job for queue in self._jobs.values() for job in queue.jobs}

    @property
    def ads(self) -> dict[str, Attributes]:
        return {job_id: ad for queue in self._jobs.values() for job_id, ad in queue.ads.items()}

    @property
    def located(self) -> dict[str, dict[str, Any]]:
        return {name: ad for name, (ad, _) in self._located.items()}

    def amended(self, report: SourceReport) -> SourceReport:
        """The collector's report, with what is known of the queues."""
        changes: dict[str, Any] = {"demand_known": self.polled and not self.faults}
        if self.faults:
            changes |= {"degraded": True, "findings": [*report.findings, findings.unread_queues(self.faults)]}
        return report.model_copy(update=changes)

    async def close(self) -> None:
        for worker in self._workers:
            await worker.close()

    async def poll(self) -> None:
        if not self._settings.read_queues:
            return
        try:
            listed = await self._workers[0].ask(queries.schedds(), self._collector, self._settings.timeout_seconds)
        except UnreachableError:
            self.polled = False
            return
        # A restarted collector lists a schedd again only after an update interval, so the last address is kept.
        now = time.monotonic()
        since = now - 2 * self._settings.update_interval_seconds
        located = {name: seen for name, seen in self._located.items() if seen[1] > since}
        located |= {name: (ad, now) for ad in map(decoded, listed) if (name := text(ad.get("name")))}
        self._located = located
        self._jobs = {name: jobs for name, jobs in self._jobs.items() if name in located}
        self.faults = {name: fault for name, fault in self.faults.items() if name in located}
        # Those that failed last time go last, so that the others are not kept waiting.
        pending = sorted(located, key=lambda name: name not in self.faults)

        async def work(worker: Bindings) -> None:
            while pending:
                name = pending.pop()
                await self._read_queue(worker, name, located[name][0], listed=located[name][1] == now)

        async with asyncio.TaskGroup() as group:
            for worker in self._workers:
                group.create_task(work(worker))
        self.polled = True

    async def _read_queue(self, worker: Bindings, name: str, location: dict[str, Any], *, listed: bool) -> None:
        settings, who = self._settings, f"the schedd {name}"
        try:
            ads = await worker.ask(queries.idle_jobs(location, settings), who, settings.queue_timeout_seconds)
        except UnreachableError as error:
            self.faults[name] = str(error)
            if not listed:
                # It has shut down.
                del self.faults[name], self._located[name]
                self._jobs.pop(name, None)
            return
        most = settings.most_waiting_jobs
        self._jobs[name] = await asyncio.to_thread(waiting_jobs, map(decoded, ads[:most]), name, settings)
        if len(ads) > most:
            self.faults[name] = f"{who} has more than {most:,} (htcondor.most_waiting_jobs)"
        else:
            self.faults.pop(name, None)
