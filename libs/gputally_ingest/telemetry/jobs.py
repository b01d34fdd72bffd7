"""The jobs that hold a source's GPUs, and which of them are idle."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gputally.facts import Holder, NodeFacts
from gputally_ingest.telemetry.readings import Readings
from gputally_runtime.settings.telemetry import TelemetrySettings


@dataclass(slots=True)
class RunningJob:
    name: str
    holders: dict[str, list[Holder]] = field(default_factory=dict)
    """By node."""
    id: str = ""
    """The exporter may know the job by this instead of its name."""
    units: int = 0
    started: float = 0
    """When the last of its holders did."""
    utilisation: float | None = None
    idle_since: datetime | None = None
    measured_seconds: float = 0
    busy_seconds: float = 0
    idle_seconds: float = 0


class RunningJobs:
    """It leaves out holders whose use their scheduler measures itself."""

    def __init__(
        self, settings: TelemetrySettings, before_change: Callable[[RunningJob], None] = lambda _: None
    ) -> None:
        self.by_name: dict[str, RunningJob] = {}
        self._settings, self._before_change = settings, before_change
        self._on_node: dict[str, list[str]] = {}
        self._no_longer_idle: set[str] = set()
        """The nodes of jobs that have gained a holder since they were judged idle."""

    def put(self, facts: NodeFacts) -> None:
        found: dict[str, list[Holder]] = {}
        for holder in facts.holders:
            if holder.units and holder.utilisation is None:
                found.setdefault(_name_of(holder), []).append(holder)
        for name in {*self._on_node.pop(facts.name, ()), *found}:
            job = self.by_name.get(name) or self.by_name.setdefault(name, RunningJob(name))
            if job.holders.get(facts.name) != found.get(name):
                self._before_change(job)
                self._change(job, facts.name, found.get(name))
        if found:
            self._on_node[facts.name] = list(found)

    def on_node(self, node: str) -> Iterator[RunningJob]:
        return (self.by_name[name] for name in self._on_node.get(node, ()))

    def judge(self, readings: Readings) -> set[str]:
        """Gives the nodes of the jobs that became idle or stopped being so. A GPU without samples is never idle."""
        window_start = readings.at - self._settings.idle_seconds
        since = datetime.fromtimestamp(int(window_start), UTC)
        changed, self._no_longer_idle = self._no_longer_idle, set()
        used, measured, idle = readings.summed_use, readings.measured_gpus, readings.idle_gpus
        for name, job in self.by_name.items():
            label = name if name in measured else job.id
            gpus = measured.get(label, 0)
            job.utilisation = used[label] / gpus if gpus >= job.units and label in used else None
            is_idle = job.utilisation is not None and idle.get(label, 0) >= gpus and job.started <= window_start
            if is_idle != (job.idle_since is not None):
                job.idle_since = since if is_idle else None
                changed.update(job.holders)
        return changed

    def marked(self, facts: NodeFacts, *, with_use: bool = False) -> NodeFacts:
        """Use changes all the time, so it goes only into facts that are not published."""

        def mark(holder: Holder) -> Holder:
            job = self.by_name.get(_name_of(holder)) if holder.units and holder.utilisation is None else None
            if job is None or job.utilisation is None:
                return holder
            use = rounded(job.utilisation) if with_use else None
            return holder.model_copy(update={"idle_since": job.idle_since, "utilisation": use})

        if any(job.idle_since or (with_use and job.utilisation is not None) for job in self.on_node(facts.name)):
            return facts.model_copy(update={"holders": list(map(mark, facts.holders))})
        return facts

    def _change(self, job: RunningJob, node: str, holders: list[Holder] | None) -> None:
        before = {holder.id for holder in job.holders.pop(node, ())}
        if holders:
            job.holders[node] = holders
            if not before.issuperset(holder.id for holder in holders):
                # Another pod may have taken the name, and its samples are still to come.
                self._no_longer_idle.update(job.holders if job.idle_since else ())
                job.utilisation = job.idle_since = None
        every = [holder for each in job.holders.values() for holder in each]
        if not every:
            del self.by_name[job.name]
            return
        job.id, job.units = every[0].id, sum(sum(holder.units.values()) for holder in every)
        job.started = max((holder.since.timestamp() for holder in every if holder.since), default=0)


def rounded(utilisation: float) -> float:
    return round(min(1, utilisation), 3)


def _name_of(holder: Holder) -> str:
    return holder.workload or holder.id
