"""A restarted collector answers with a partial list for minutes. That is not a pool that has lost its GPUs."""

from typing import NamedTuple

from gputally.facts import NodeFacts
from gputally.findings import Finding
from gputally_ingest_htcondor.slots import findings

_BOOT_SECONDS = 10
"""Daemons that one master starts together may start in any order."""


class Life(NamedTuple):
    """By the collector's own clock. Both are 0 until it has listed itself."""

    started: float
    age: float


class Recovery:
    """Knows which machines have yet to tell a restarted collector about all their slots."""

    def __init__(self, update_interval_seconds: float) -> None:
        # A startd reports within one interval, and its first report may be lost with its security session.
        self._lasts = 2 * update_interval_seconds
        self._collector_started: float | None = None
        self._last: dict[str, NodeFacts] | None = None
        self._awaited: dict[str, NodeFacts] = {}
        self._until = 0.0

    @property
    def awaits_machines(self) -> bool:
        return bool(self._awaited)

    def lost_touch(self) -> None:
        """A collector that had not said when it started may come back as another, which has not said either."""
        self._collector_started = self._collector_started or None

    def vet(
        self, nodes: dict[str, NodeFacts], collector: Life, oldest_startd: float, clock: float
    ) -> tuple[dict[str, NodeFacts], list[Finding]]:
        """The machines that can be believed."""
        if self._last is None:
            self._last, self._collector_started = nodes, collector.started
            restarted = collector.age < self._lasts and oldest_startd < collector.started - _BOOT_SECONDS
            return nodes, [findings.collector_restarted(None)] if restarted else []
        if collector.started != self._collector_started:
            self._collector_started = collector.started
            self._awaited |= {name: facts for name, facts in self._last.items() if not facts.silent_since}
            self._until = clock + self._lasts
        self._awaited = {
            name: before
            for name, before in self._awaited.items()
            if clock < self._until and not (name in nodes and _backfill_slots(before) <= _backfill_slots(nodes[name]))
        }
        # Without its backfill slot's ad, a GPU that backfill work holds would look free.
        self._last = {name: facts for name, facts in nodes.items() if name not in self._awaited}
        return self._last, [findings.collector_restarted(len(self._awaited))] if self._awaited else []


def _backfill_slots(facts: NodeFacts) -> set[str]:
    return {slot.name for slot in facts.slots if slot.backfill}
