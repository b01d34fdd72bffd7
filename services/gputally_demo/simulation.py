"""Passes the simulated objects through the real readers."""

from datetime import datetime
from typing import Any

from gputally.base import SourceType
from gputally.facts import NodeFacts
from gputally.inventory import Observation, SourceReport
from gputally_demo import clusters, pool
from gputally_runtime.settings import Settings
from gputally_schedulers.table import SCHEDULERS

SOURCES: dict[str, SourceType] = {**dict.fromkeys(clusters.CLUSTERS, "kubernetes"), pool.POOL: "htcondor"}


class SimulatedSource:
    """Only the nodes that have changed since the last look are read again."""

    def __init__(self, name: str, settings: Settings, quick_seconds: float = 40) -> None:
        self._name = name
        self._settings = settings
        self._quick_seconds = quick_seconds
        self._scheduler: Any = clusters if SOURCES[name] == "kubernetes" else pool
        self._read = SCHEDULERS[SOURCES[name]].read_objects
        self._states: dict[str, object] = {}
        self._facts: dict[str, NodeFacts] = {}

    def observe(self, now: datetime) -> Observation:
        seconds = now.timestamp()
        states = self._scheduler.states(self._name, seconds, self._quick_seconds)
        changed = [state for state in states if self._states.get(state.node.name) != state]
        objects = self._scheduler.objects(changed, self._scheduler.waiters(self._name, seconds), seconds)
        seen: Observation = self._read(self._name, objects, self._settings)
        self._states |= {state.node.name: state for state in changed}
        self._facts |= {facts.name: facts for facts in seen.nodes}
        version = "v1.34.3" if seen.type == "kubernetes" else "25.0.0"
        report = SourceReport(simulated=True, fingerprint=f"simulated-{self._name}", version=version)
        return seen.model_copy(update={"report": report, "nodes": list(self._facts.values())})
