"""Waiting jobs, summed by shape, and the findings about those that wait in vain."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from gputally.base import UnitType
from gputally.demand import DemandGroup, WaitingJob
from gputally.digests import digest_of
from gputally.findings import Finding
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.answer import Candidates, survey, why_never
from gputally_core.fit.candidates import Miss
from gputally_core.fit.index import FitIndex
from gputally_core.fit.layouts import DeviceType
from gputally_core.fit.matching import Wanted
from gputally_core.wording import counted

MOST_SHAPES = 100
_MOST_REASONS = 3
_LONGEST_REASON = 500
_AGES = (("under_10m", 600), ("under_1h", 3600), ("under_1d", 86400))


class Queue:
    """One source's waiting jobs."""

    def __init__(self, source: str, catalogue: Catalogue) -> None:
        self._source = source
        self._catalogue = catalogue
        self._by_shape: dict[str, dict[str, WaitingJob]] = {}
        self._gpus: Counter[str] = Counter()
        self.jobs: dict[str, WaitingJob] = {}
        self.total_jobs = 0

    @property
    def total_gpus(self) -> int:
        return self._gpus.total()

    def put(self, job: WaitingJob) -> None:
        self.remove(job.id)
        shape = job.shape.model_dump_json(exclude_defaults=True)
        self.jobs[job.id] = self._by_shape.setdefault(shape, {})[job.id] = job
        self._gpus[shape] += job.jobs * job.shape.gpus
        self.total_jobs += job.jobs

    def remove(self, job_id: str) -> None:
        if (job := self.jobs.pop(job_id, None)) is None:
            return
        shape = job.shape.model_dump_json(exclude_defaults=True)
        del self._by_shape[shape][job_id]
        self._gpus[shape] -= job.jobs * job.shape.gpus
        self.total_jobs -= job.jobs
        if not self._by_shape[shape]:
            del self._by_shape[shape], self._gpus[shape]

    def groups(self, now: datetime, index: FitIndex) -> list[DemandGroup]:
        """The shapes that want the most GPUs."""
        layouts = index.layouts() if self.jobs else {}
        types = {(layout.instance_type, group.type) for layout in layouts for group in layout.groups}
        return [self._group(jobs, now, types) for _, jobs in self._largest()]

    def findings(self, candidates: Candidates) -> Iterator[Finding]:
        for shape, jobs in self._largest():
            # A waiting job takes whatever kind of unit its scheduler hands it.
            wanted = Wanted.of(jobs[0].shape, self._catalogue, any_kind=True)
            count = sum(job.jobs for job in jobs)
            waits = f"{counted(count, 'job')} {'waits' if count == 1 else 'wait'} for {wanted.description}"
            if never := why_never(wanted, candidates):
                code, message = (
                    "unschedulable_demand",
                    f"{waits}, but {never}",
                )
                remedy = "Ask for less on one node or for another model, unless an autoscaler can add such a node."
            elif (spread := _scattered(wanted, candidates)) is not None:
                code = "fragmented_demand"
                message = f"{waits} while {spread[0]} are free, but at most {spread[1]} on one node"
                remedy = candidates.traits.fragmentation_remedy
            else:
                continue
            yield Finding(
                code=code,
                severity="warning",
                source=self._source,
                about=digest_of(shape),
                message=message,
                remedy=remedy,
                evidence={
                    "shape": jobs[0].shape.model_dump(mode="json", exclude_defaults=True),
                    "jobs": count,
                    "workloads": [job.workload or job.id for job in jobs[:5]],
                },
            )

    def _largest(self) -> Iterator[tuple[str, list[WaitingJob]]]:
        for shape in sorted(self._gpus, key=lambda shape: (-self._gpus[shape], shape))[:MOST_SHAPES]:
            yield shape, list(self._by_shape[shape].values())

    def _group(self, jobs: list[WaitingJob], now: datetime, types: set[tuple[str | None, DeviceType]]) -> DemandGroup:
        ages: Counter[str] = Counter()
        reasons: Counter[str] = Counter()
        for job in jobs:
            if job.since:
                waited = (now - job.since).total_seconds()
                ages[next((name for name, limit in _AGES if waited < limit), "older")] += job.jobs
            if job.reason:
                reasons[job.reason[:_LONGEST_REASON]] += job.jobs
        shape, count = jobs[0].shape, sum(job.jobs for job in jobs)
        wanted = Wanted.of(shape, self._catalogue)
        accepts = {
            UnitType(vendor=t.vendor, model=t.model, memory_gb=t.memory_gb, kind=t.kind, profile=t.profile)
            for machine, t in types
            if wanted.matches(t) and wanted.matches_machine(machine)
        }
        return DemandGroup(
            source=self._source,
            shape=shape,
            description=wanted.description,
            jobs=count,
            gpus=count * shape.gpus,
            oldest=min((job.since for job in jobs if job.since), default=None),
            ages=ages,
            reasons=dict(reasons.most_common(_MOST_REASONS)),
            accepts=sorted(accepts, key=lambda unit: unit.label),
        )


def _scattered(wanted: Wanted, candidates: Candidates) -> tuple[int, int] | None:
    """The free units and the most on one node, if there are enough for the job but not together."""
    if wanted.shape.gpus == 1:
        return None
    found = survey(wanted, [candidates])
    spread = found.misses.get(Miss("fragmented"))
    return (spread.idle, spread.most) if spread and not found.hits and spread.idle >= wanted.shape.gpus else None
