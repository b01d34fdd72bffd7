"""A restarted collector answers with a partial list for minutes. That is not a pool that has lost its GPUs."""

from gputally.facts import NodeFacts
from gputally.findings import Finding
from gputally_ingest_htcondor import findings


class Recovery:
    """Knows which machines have yet to tell a restarted collector about all their slots."""

    def __init__(self, update_interval_seconds: float) -> None:
        # A startd reports within one interval, and its first report may be lost with its security session.
        self._lasts = 2 * update_interval_seconds
        self._collector_started = 0.0
        self._last: dict[str, NodeFacts] | None = None
        self._awaited: dict[str, NodeFacts] = {}
        self._until = 0.0

    def vet(
        self, nodes: dict[str, NodeFacts], collector_started: float, oldest_startd: float, clock: float
    ) -> tuple[dict[str, NodeFacts], list[Finding]]:
        """The machines that can be believed. `collector_started` is 0 until the collector has listed itself."""
        if self._last is None:
            self._last, self._collector_started = nodes, collector_started
            young = 0 <= clock - collector_started < self._lasts
            restarted = young and (not nodes or oldest_startd < collector_started)
            return nodes, [findings.collector_restarted(None)] if restarted else []
        if collector_started != self._collector_started:
            self._collector_started = collector_started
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
