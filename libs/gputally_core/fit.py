"""Whether and where a job can start now. It works from each node's facts, not from its counts."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gputally import quantities
from gputally.availability import NodeSnapshot
from gputally.base import UNKNOWN_MODEL, SourceType
from gputally.fit import FitAnswer, NodeFit
from gputally_core.matching import Wanted
from gputally_core.openings import Layout, Room, openings
from gputally_core.prospects import Miss, Prospect, prospect
from gputally_core.why_not import Missed, why_not

_CAVEATS: dict[SourceType, str] = {
    "kubernetes": "Kubernetes: quotas, queues, admission policies, affinity, volumes and disk were not checked",
    "htcondor": "HTCondor: fair share, group quotas, concurrency limits and disk were not checked",
}
_FRAGMENTED = Miss("fragmented")


class FitIndex:
    """One source's nodes, grouped by layout. A change costs nothing until the next question."""

    def __init__(self) -> None:
        self._changed: dict[str, NodeSnapshot | None] = {}
        self._layout_of: dict[str, Layout] = {}
        self._members: dict[Layout, dict[str, tuple[Room, ...]]] = {}

    def put(self, node: NodeSnapshot) -> None:
        self._changed[node.node] = node

    def remove(self, name: str) -> None:
        if name in self._layout_of:
            self._changed[name] = None
        else:
            self._changed.pop(name, None)

    def layouts(self) -> dict[Layout, dict[str, tuple[Room, ...]]]:
        while self._changed:
            name, node = self._changed.popitem()
            if (old := self._layout_of.pop(name, None)) is not None:
                members = self._members[old]
                del members[name]
                if not members:
                    del self._members[old]
            if node and node.facts and node.facts.devices and not node.excluded:
                layout, rooms = openings(node, node.facts)
                self._layout_of[name] = layout
                self._members.setdefault(layout, {})[name] = rooms
        return self._members


class Candidates(NamedTuple):
    source: str
    type: SourceType
    known: bool
    """False for a stale source, of which only the hardware is known."""
    nodes: FitIndex


_Hit = tuple[bool, int, str, str, int, int, list[str]]
"""Ordered best fit first: no eviction needed, then the fewest idle units."""


@dataclass
class Survey:
    """What every node had to say about one job."""

    wanted: Wanted
    hits: list[_Hit] = field(default_factory=list)
    misses: dict[Miss, Missed] = field(default_factory=lambda: defaultdict(Missed))
    unknown_nodes: int = 0
    largest: int = 0
    caveats: dict[str, None] = field(default_factory=dict)

    @property
    def placements(self) -> int:
        return sum(hit[4] for hit in self.hits)

    def visit(self, candidates: Candidates) -> None:
        self.caveats[_CAVEATS[candidates.type]] = None
        if candidates.type == "kubernetes" and self.wanted.shape.priority > 0:
            self.caveats["Kubernetes: preempting ordinary pods of lower priority was not counted"] = None
        for layout, members in candidates.nodes.layouts().items():
            found = prospect(layout, self.wanted, candidates.type, known=candidates.known)
            self.largest = max(self.largest, found.largest)
            self.unknown_nodes += found.unknown * len(members)
            self.caveats |= dict.fromkeys(_caveats(layout, found, self.wanted))
            if found.ways:
                self._place(candidates.source, found, members)
            elif found.miss == _FRAGMENTED:
                self._count_scraps(found, members)
            elif found.miss:
                self.misses[found.miss].add(members, found.idle, found.block)
                self.misses[found.miss].labels.update(found.labels)

    def _count_scraps(self, found: Prospect, members: dict[str, tuple[Room, ...]]) -> None:
        kept_cpu, kept_memory, kept_jobs = found.pledged
        alike: dict[tuple[int, int], list[str]] = defaultdict(list)
        for name, rooms in members.items():
            free = most = 0
            for door, idle, block, cpu, memory in found.scraps:
                spare_cpu, spare_memory, jobs = rooms[door][:3]
                usable = min(
                    idle,
                    jobs - kept_jobs,
                    (spare_cpu - kept_cpu) // cpu if cpu else idle,
                    (spare_memory - kept_memory) // memory if memory else idle,
                )
                if usable > 0:
                    free += usable
                    most = max(most, min(usable, block))
            alike[free, most].append(name)
        for (free, most), names in alike.items():
            self.misses[_FRAGMENTED if free else Miss("busy")].add(names, free, most)

    def _place(self, source: str, found: Prospect, members: dict[str, tuple[Room, ...]]) -> None:
        kept_cpu, kept_memory, kept_jobs = found.pledged
        evicts = not self.wanted.shape.backfill
        # A request of nothing fits even where the node is overcommitted.
        ways = [(*way, way.cpu > 0, way.memory > 0) for way in found.ways]
        for name, rooms in members.items():
            now = later = 0
            for door, copies, by_eviction, cpu, memory, needs_cpu, needs_memory in ways:
                spare_cpu, spare_memory, jobs, cpu_after, memory_after, jobs_after = rooms[door]
                fitting = min(
                    copies,
                    jobs - kept_jobs,
                    (spare_cpu - kept_cpu) // cpu if needs_cpu else copies,
                    (spare_memory - kept_memory) // memory if needs_memory else copies,
                )
                if fitting > 0:
                    now += fitting
                if evicts and (by_eviction != copies or jobs_after != jobs):
                    fitting = min(
                        by_eviction,
                        jobs_after - kept_jobs,
                        (cpu_after - kept_cpu) // cpu if needs_cpu else by_eviction,
                        (memory_after - kept_memory) // memory if needs_memory else by_eviction,
                    )
                if fitting > 0:
                    later += fitting
            if later:
                self.hits.append((not now, found.idle, source, name, now, later, found.labels))
            if not now:
                miss, spare = (Miss("held_by_backfill"), 0) if later else _lacking(found, rooms)
                self.misses[miss].add([name], found.idle, spare)


def _lacking(found: Prospect, rooms: tuple[Room, ...]) -> tuple[Miss, int]:
    """What keeps the job from units that it could have, and how much of that is left."""
    way = max(found.ways, key=lambda way: way.copies)
    if not way.copies:
        return Miss("busy"), 0
    cpu, memory = rooms[way.door][0] - found.pledged[0], rooms[way.door][1] - found.pledged[1]
    if way.cpu > max(0, cpu):
        return Miss("cpu"), max(0, cpu)
    return (Miss("memory"), max(0, memory)) if way.memory > max(0, memory) else (Miss("job_slots"), 0)


def _caveats(layout: Layout, found: Prospect, wanted: Wanted) -> Iterator[str]:
    if found.conditional:
        yield "HTCondor: some slots have a START expression that depends on the job, which was not evaluated"
    if found.ways and any(stock.sort.driver for stock in layout.stocks):
        yield "Kubernetes: some of these GPUs are handed out through DRA, so the pod needs a ResourceClaim"
    if wanted.model and not found.largest and any(stock.sort.model == UNKNOWN_MODEL for stock in layout.stocks):
        yield "GPUs of unknown model were left out"
    if wanted.shape.min_gpu_memory and any(stock.sort.memory_gb is None for stock in layout.stocks):
        yield "GPUs of unknown memory were left out"


def survey(wanted: Wanted, sources: Iterable[Candidates]) -> Survey:
    result = Survey(wanted)
    for candidates in sources:
        result.visit(candidates)
    return result


def fit(wanted: Wanted, sources: list[Candidates], limit: int) -> FitAnswer:
    found = survey(wanted, sources)
    placements = found.placements
    # A source that has never answered may hold anything.
    blind = [source.source for source in sources if not source.known and not source.nodes.layouts()]
    return FitAnswer(
        placements=placements,
        placements_by_eviction=sum(hit[5] for hit in found.hits),
        unknown_nodes=found.unknown_nodes,
        caveats=[*(f"{name} could not be read, so it was left out" for name in blind), *found.caveats],
        nodes=[
            NodeFit(source=source, node=name, placements=now, placements_by_eviction=later, models=labels, idle=idle)
            for _, idle, source, name, now, later, labels in heapq.nsmallest(limit, found.hits)
        ],
        why_not=why_not(found.misses, wanted, found.largest),
        verdict="yes" if placements else "unknown" if found.unknown_nodes or blind else "no",
        total_nodes=len(found.hits),
    )


def could_ever_host(wanted: Wanted, candidates: Candidates) -> bool:
    """Whether any node could take the job if it were empty, healthy and open to it."""
    shape = wanted.shape
    cpu, memory = quantities.milli(shape.cpu or 0), quantities.whole(shape.memory or 0)
    return any(
        cpu <= layout.cpu
        and memory <= layout.memory
        and prospect(layout, wanted, candidates.type, known=False).largest >= shape.gpus
        for layout in candidates.nodes.layouts()
    )
