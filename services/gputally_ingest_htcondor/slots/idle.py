"""Which jobs are idle, by `GPUsAverageUsage`. That is an average since the job began, which hides a stall.

Multiplied by the job's age it gives busy seconds, and the difference between two ads then gives recent use.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from gputally.facts import Holder, NodeFacts
from gputally_ingest_htcondor.classads.attributes import moment, number
from gputally_ingest_htcondor.slots.ads import Ad
from gputally_ingest_htcondor.slots.holders import rounded_use
from gputally_runtime.settings import Settings

_MONITOR_LAG_SECONDS = 30
"""By so much the average may be older than its ad."""


class _Point(NamedTuple):
    heard: float
    busy_seconds: float
    """Summed over the job's GPUs, so that one busy GPU among many is enough to count."""


@dataclass(slots=True)
class _Job:
    points: deque[_Point] = field(default_factory=deque)
    idle_since: float | None = None
    recent_use: float = 0


class IdleJobs:
    """Give it each machine whenever its ads have changed."""

    def __init__(self, settings: Settings) -> None:
        self._below, self._window = settings.telemetry.idle_below, settings.telemetry.idle_seconds
        self._longest_gap = 2 * settings.htcondor.update_interval_seconds
        self._machines: dict[str, dict[str, _Job]] = {}

    def marked(self, facts: NodeFacts, ads: list[Ad]) -> NodeFacts:
        known, jobs = self._machines.pop(facts.name, {}), {}
        measured = [holder for holder in facts.holders if holder.utilisation is not None and holder.since]
        by_slot = {ad.name: ad for ad in ads} if measured else {}
        for holder in measured:
            if (ad := by_slot.get(holder.slot or "")) and holder.since and not ad.overdue:
                jobs[holder.id] = job = known.get(holder.id) or _Job()
                self._judge(job, holder.since.timestamp(), ad)
        if jobs:
            self._machines[facts.name] = jobs
        if not any(job.idle_since for job in jobs.values()):
            return facts
        return facts.model_copy(update={"holders": [_marked(holder, jobs.get(holder.id)) for holder in facts.holders]})

    def keep_only(self, machines: Iterable[str]) -> None:
        self._machines = {name: self._machines[name] for name in machines if name in self._machines}

    def _judge(self, job: _Job, started: float, ad: Ad) -> None:
        points, average = job.points, number(ad.raw.get("gpusaverageusage")) or 0
        if points and ad.heard <= points[-1].heard:
            return
        if points and ad.heard - points[-1].heard > self._longest_gap:
            points.clear()
        points.append(now := _Point(ad.heard, average * (ad.heard - started)))
        while len(points) > 1 and points[1].heard <= now.heard - self._window:
            points.popleft()
        if now.heard - points[0].heard >= self._window:
            since, use = points[0].heard, _use_between(points[0], now)
        else:
            # Too few ads have been seen, so the average since the job began stands for the window.
            since, use = started, average
        lag = min(1, average) * _MONITOR_LAG_SECONDS
        worked = any(
            after.busy_seconds - before.busy_seconds >= self._below * (after.heard - before.heard) + lag
            for before, after in pairwise(points)
        )
        if worked or use >= self._below or now.heard - since < self._window:
            job.idle_since = None
        elif job.idle_since is None:
            job.idle_since, job.recent_use = since, use


def any_measured(nodes: Iterable[NodeFacts]) -> bool:
    return any(holder.utilisation is not None for facts in nodes for holder in facts.holders)


def _use_between(before: _Point, after: _Point) -> float:
    return max(0, after.busy_seconds - before.busy_seconds) / (after.heard - before.heard)


def _marked(holder: Holder, job: _Job | None) -> Holder:
    """A job that has stalled shows its recent use, so that history counts its hours as idle."""
    if not (job and job.idle_since):
        return holder
    use = min(holder.utilisation or 0, rounded_use(job.recent_use, sum(holder.units.values())))
    return holder.model_copy(update={"idle_since": moment(job.idle_since), "utilisation": use})
