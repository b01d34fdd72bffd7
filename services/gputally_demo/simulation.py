"""Passes the simulated objects through the real readers."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from gputally.base import SourceType
from gputally.facts import NodeFacts
from gputally.inventory import Observation, SourceReport
from gputally_demo import clusters, examples, exporters, hpc, pool
from gputally_demo.workload import HOUR
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion, Judge, Judgement, OpenSource
from gputally_schedulers.table import SCHEDULERS

SOURCES: dict[str, SourceType] = {
    **dict.fromkeys(clusters.CLUSTERS, "kubernetes"),
    pool.POOL: "htcondor",
    hpc.CLUSTER: "slurm",
}
_SIMULATED = {"kubernetes": (clusters, "v1.34.3"), "htcondor": (pool, "25.0.0"), "slurm": (hpc, "26.05.5")}


class SimulatedSource:
    """Where it can, it reads only the nodes that have changed since the last look."""

    def __init__(self, name: str, settings: Settings, *, past: bool = False) -> None:
        self._name = name
        self._settings = settings
        self._quick_seconds = 10 * HOUR if past else 40
        self._past = past
        self._has_examples = name in clusters.CLUSTERS and not past
        self._simulated: Any = _SIMULATED[SOURCES[name]][0]
        self._scheduler = SCHEDULERS[SOURCES[name]]
        self._states: dict[str, Any] = {}
        self._facts: dict[str, NodeFacts] = {}
        self._seconds = 0.0
        self._judge: Judge | None = None

    def observe(self, now: datetime) -> Observation:
        self._seconds, self._judge = now.timestamp(), None
        states = self._simulated.states(self._name, self._seconds, self._quick_seconds)
        changed = [state for state in states if self._states.get(state.node.name) != state]
        self._states |= {state.node.name: state for state in changed}
        # Whether an example can ever start depends on every node.
        read = list(self._states.values()) if self._has_examples else changed
        seen = self._scheduler.read_objects(self._name, self._objects(read), self._settings)
        for facts in seen.nodes:
            if self._simulated is not pool:
                facts = exporters.measured(facts, self._states[facts.name], self._seconds, self._settings.telemetry)
            self._facts[facts.name] = facts
        version = _SIMULATED[seen.type][1]
        report = SourceReport(simulated=True, measured=True, fingerprint=f"simulated-{self._name}", version=version)
        return seen.model_copy(update={"report": report, "nodes": list(self._facts.values())})

    def open(self, now: datetime) -> OpenSource:
        return OpenSource(self.observe(now), self)

    async def judge(self, question: JobQuestion) -> Judgement:
        """As of the last look."""
        if self._judge is None:
            objects = self._objects(list(self._states.values()))
            self._judge = self._scheduler.open_objects(self._name, objects, self._settings).judge
        return await self._judge.judge(question)

    def _objects(self, states: list[Any]) -> Iterator[dict[str, Any]]:
        waiters = self._simulated.waiters(self._name, self._seconds)
        if not self._past:
            # Somebody may ask why a job waits, so none waits that could start.
            room = self._simulated.room(self._states.values())
            waiters = tuple(waiter for waiter in waiters if waiter.gpus > room)
        yield from self._simulated.objects(states, waiters, self._seconds)
        if self._has_examples:
            yield from examples.objects(self._name, self._seconds)
