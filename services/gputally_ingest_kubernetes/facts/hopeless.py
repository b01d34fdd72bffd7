"""Finds the waiting jobs whose selectors no node can ever meet, however empty it is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gputally_ingest_kubernetes.objects.selectors import matches
from gputally_ingest_kubernetes.records.types import Demand, NodeRecord


@dataclass
class _Group:
    witness: str | None
    """A node that could take these jobs."""
    jobs: set[str] = field(default_factory=set)


class Hopeless:
    """A change of one node costs one test for each sort of job, unless it was the node that could take them."""

    def __init__(self, nodes: Mapping[str, NodeRecord]) -> None:
        self._nodes = nodes
        self._groups: dict[Demand, _Group] = {}
        self._demands: dict[str, Demand] = {}

    def watch(self, job: str, demand: Demand | None) -> bool:
        """Whether the job is hopeless. None forgets it."""
        if (old := self._demands.pop(job, None)) is not None:
            self._groups[old].jobs.discard(job)
            if old != demand and not self._groups[old].jobs:
                del self._groups[old]
        if demand is None:
            return False
        if demand not in self._groups:
            self._groups[demand] = _Group(self._witness(demand, self._nodes))
        self._demands[job] = demand
        self._groups[demand].jobs.add(job)
        return self._groups[demand].witness is None

    def review(self, changed: set[str]) -> set[str]:
        """The jobs for which these nodes' changes have changed the answer."""
        turned: set[str] = set()
        for demand, group in self._groups.items() if changed else ():
            before = group.witness
            if before is None:
                group.witness = self._witness(demand, changed)
            elif before in changed:
                group.witness = self._witness(demand, [before]) or self._witness(demand, self._nodes)
            if (before is None) != (group.witness is None):
                turned |= group.jobs
        return turned

    def _witness(self, demand: Demand, names: Iterable[str]) -> str | None:
        for name in names:
            if (node := self._nodes.get(name)) is None:
                continue
            # By capacity: GPUs that are unhealthy for now may come back.
            units = sum(each.count for each in node.devices if each.resource == demand.resource)
            enough = not demand.resource or max(units, node.amounts.get(demand.resource, 0)) >= demand.units
            if node.fault or (enough and any(matches(term, node.all_labels) for term in demand.terms)):
                return name
        return None
