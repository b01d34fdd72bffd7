"""Waiting jobs, summed by shape, and the findings about those that wait in vain."""

import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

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
from gputally_core.views.jobs import name_of
from gputally_core.wording import counted, duration

MOST_SHAPES = 100
_MOST_REASONS = 3
_MOST_PROJECTS = 100
_LONGEST_REASON = 500
_SHARE_WITH_ROOM = 0.2
"""Of a long wait. GPUs that have only just come free are no fault: the scheduler has yet to hand them out."""
_AGES = (("under_10m", 600), ("under_1h", 3600), ("under_1d", 86400))


class Queue:
    """One source's waiting jobs."""

    def __init__(self, source: str, catalogue: Catalogue, long_wait: timedelta) -> None:
        self._source = source
        self._catalogue = catalogue
        self._long_wait = long_wait
        self._full_at: dict[str, datetime] = {}
        """When each shape was last seen to fit nowhere."""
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

    def findings(self, candidates: Candidates, now: datetime) -> Iterator[Finding]:
        self._full_at = {shape: at for shape, at in self._full_at.items() if shape in self._by_shape}
        for shape, jobs in self._largest():
            # A waiting job takes whatever kind of unit its scheduler hands it.
            wanted = Wanted.of(jobs[0].shape, self._catalogue, any_kind=True)
            for problem in self._problems(shape, wanted, jobs, candidates, now):
                count = sum(job.jobs for job in problem.jobs)
                waits = f"{counted(count, 'job')} {'waits' if count == 1 else 'wait'} for {wanted.description}"
                yield Finding(
                    code=problem.code,
                    severity="warning",
                    source=self._source,
                    about=digest_of(shape),
                    message=waits + problem.cause,
                    remedy=problem.remedy,
                    evidence={
                        "shape": jobs[0].shape.model_dump(mode="json", exclude_defaults=True),
                        "jobs": count,
                        "workloads": list(dict.fromkeys(map(name_of, problem.jobs)))[:5],
                        "projects": [*sorted({job.project for job in problem.jobs if job.project})[:_MOST_PROJECTS]],
                    },
                )

    def _problems(
        self, shape: str, wanted: Wanted, jobs: list[WaitingJob], candidates: Candidates, now: datetime
    ) -> Iterator["_Problem"]:
        if never := why_never(wanted, candidates):
            remedy = "Ask for less on one node or for another model, unless an autoscaler can add such a node."
            yield _Problem("unschedulable_demand", jobs, f", but {never}", remedy)
            return
        if hopeless := [job for job in jobs if job.never]:
            cause = f", but {(hopeless[0].never or '')[:_LONGEST_REASON].rstrip('.')}"
            yield _Problem("unschedulable_demand", hopeless, cause, _ask_why(hopeless[0]))
        if not (jobs := [job for job in jobs if not job.never]):
            return
        # They are looked at early, so that it is known for how long there has been room when their wait turns long.
        grace = self._long_wait * _SHARE_WITH_ROOM
        waits = [(now - job.since, job) for job in jobs if job.since and now - job.since >= self._long_wait - grace]
        if wanted.shape.gpus == 1 and not waits:
            return
        found = survey(wanted, [candidates])
        if not found.placements:
            self._full_at[shape] = now
            spread = found.misses.get(Miss("fragmented"))
            if spread and not found.hits and spread.idle >= wanted.shape.gpus > 1:
                cause = f". {spread.idle} such GPUs are free, but at most {spread.most} on one node"
                yield _Problem("fragmented_demand", jobs, cause, candidates.traits.fragmentation_remedy)
        elif now - self._full_at.get(shape, now - grace) >= grace and (
            late := [job for waited, job in waits if waited >= self._long_wait and job.together <= found.placements]
        ):
            cause = f", for over {duration(self._long_wait.total_seconds())}, although such GPUs are free"
            yield _Problem("waiting_beside_free", late, cause, _ask_why(late[0]))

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


class _Problem(NamedTuple):
    code: str
    jobs: list[WaitingJob]
    cause: str
    """The end of a sentence that begins "2 jobs wait for 4 H100"."""
    remedy: str


def _ask_why(job: WaitingJob) -> str:
    return f"Find out what stops it: `gputally why {shlex.quote(name_of(job))}`."
