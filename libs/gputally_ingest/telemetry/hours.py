"""Sums measured use for history, so that what is stored grows with the jobs and not with the samples."""

from collections.abc import Iterable, Iterator, Mapping

from gputally.facts import NodeFacts
from gputally_core.states.usage import device_uses
from gputally_core.views.privacy import HIDDEN
from gputally_ingest.telemetry.jobs import RunningJob
from gputally_runtime.messaging.measurements import MeasuredHours, Place
from gputally_runtime.settings import Settings

_QUARTER_HOUR = 900
"""No span crosses one, and so none crosses midnight in any time zone."""
_ROWS_A_SECOND = 15
_ROWS_A_PART = 1000


class HourCounter:
    def __init__(self, source: str, nodes: Mapping[str, NodeFacts], settings: Settings) -> None:
        self._source, self._nodes, self._settings = source, nodes, settings
        self._sums: dict[Place, list[float]] = {}
        self._units: dict[str, tuple[NodeFacts, dict[str, Place]]] = {}
        self._started = self._until = 0.0

    def count(self, jobs: Mapping[str, RunningJob], now: float) -> list[MeasuredHours]:
        """Takes each job's utilisation to hold since the last poll. A small source is sent at every poll."""
        telemetry = self._settings.telemetry
        if not 0 < now - self._until <= 2 * (telemetry.poll_seconds + telemetry.timeout_seconds):
            done = self.finish(jobs.values())
            self._started = self._until = now
            return done
        quarter_ends = (self._started // _QUARTER_HOUR + 1) * _QUARTER_HOUR
        since, until, idle_below = self._until, min(now, quarter_ends), telemetry.idle_below
        for job in jobs.values():
            if (use := job.utilisation) is not None and job.started < until:
                seconds = until - (since if job.started < since else job.started)
                job.measured_seconds += seconds
                job.busy_seconds += seconds * use
                if use < idle_below:
                    job.idle_seconds += seconds
        self._until = until
        if until < quarter_ends and until - self._started < len(jobs) / _ROWS_A_SECOND:
            return []
        done = self._take(jobs.values())
        self._started = until
        return done

    def finish(self, jobs: Iterable[RunningJob]) -> list[MeasuredHours]:
        """What is counted so far. The time until the next poll is not measured."""
        done = self._take(jobs)
        self._started = self._until = 0
        return done

    def settle(self, job: RunningJob) -> None:
        """Call it before a job's holders change."""
        if not job.measured_seconds:
            return
        for place, units in self._places(job):
            sums = self._sums.setdefault(place, [0, 0, 0])
            sums[0] += units * job.measured_seconds
            sums[1] += units * min(job.busy_seconds, job.measured_seconds)
            sums[2] += units * job.idle_seconds
        job.measured_seconds = job.busy_seconds = job.idle_seconds = 0

    def _take(self, jobs: Iterable[RunningJob]) -> list[MeasuredHours]:
        for job in jobs:
            self.settle(job)
        rows = [(place, _us(measured), _us(busy), _us(idle)) for place, (measured, busy, idle) in self._sums.items()]
        self._sums, self._units = {}, {}
        return [
            MeasuredHours(_us(self._started), _us(self._until), part, rows[first : first + _ROWS_A_PART])
            for part, first in enumerate(range(0, len(rows), _ROWS_A_PART))
        ]

    def _places(self, job: RunningJob) -> Iterator[tuple[Place, int]]:
        for node, holders in job.holders.items():
            devices = self._devices(self._nodes[node])
            for holder in holders:
                state = "backfill" if holder.backfill else "allocated"
                user = holder.user and HIDDEN if self._settings.hide_names else holder.user
                for device, units in holder.units.items():
                    if device in devices:
                        yield Place(*devices[device][:-3], state, user, holder.project), units

    def _devices(self, facts: NodeFacts) -> dict[str, Place]:
        """Those that history counts, as it describes them."""
        if (known := self._units.get(facts.name)) and known[0] is facts:
            return known[1]
        rules = [rule for rule in self._settings.rules.machines if rule.matches(self._source, facts.name)]
        owner_class = next((rule.owner_class for rule in rules if rule.owner_class), None)
        devices = {
            d.id: Place(
                facts.name, d.vendor, d.model, d.memory_gb, d.kind, d.profile, use.tier, owner_class, "", "", ""
            )
            for use in ([] if any(rule.exclude for rule in rules) else device_uses(facts))
            if (d := use.device).counted and (use.allocated or use.backfill)
        }
        self._units[facts.name] = facts, devices
        return devices


def _us(seconds: float) -> int:
    return round(seconds * 10**6)
