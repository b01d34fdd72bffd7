"""Whether and where a job can start now. It works from each node's facts, not from its counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress, groupby, islice
from operator import add, attrgetter, not_
from typing import NamedTuple

from gputally import quantities
from gputally.base import UNKNOWN_MODEL
from gputally.fit import FitAnswer, NodeFit
from gputally_core.fit.candidates import LayoutFit, Miss, SlotFit, doubts_about, layout_fit
from gputally_core.fit.index import CPU, DISK, JOBS, MEMORY, FitIndex, Members
from gputally_core.fit.layouts import Layout
from gputally_core.fit.matching import Wanted
from gputally_core.fit.merging import cannot_tell
from gputally_core.fit.why_not import Missed, why_not
from gputally_core.traits import Traits
from gputally_core.wording import counted, size

_FRAGMENTED = Miss("fragmented")


class Candidates(NamedTuple):
    source: str
    traits: Traits
    known: bool
    """False for a stale source, of which only the hardware is known."""
    nodes: FitIndex
    degraded: bool = False

    @property
    def blind(self) -> bool:
        """It may hold anything: it has never answered, or its GPU nodes may be the part that could not be read."""
        return (self.degraded or not self.known) and not self.nodes.layouts()


class _Hits(NamedTuple):
    """The nodes of one layout that can take the job: all at once, or all only by eviction."""

    rank: tuple[bool, int, str]
    """Best fit first: no eviction needed, then the fewest idle units, then the source."""
    labels: list[str]
    rows: Iterator[tuple[str, int, int]]
    """Each one's name and copies, now and by eviction. Most are never listed, so they are made only when read."""


@dataclass
class Survey:
    """What every node had to say about one job."""

    wanted: Wanted
    hits: list[_Hits] = field(default_factory=list)
    nodes: int = 0
    placements: int = 0
    placements_by_eviction: int = 0
    misses: dict[Miss, Missed] = field(default_factory=lambda: defaultdict(Missed))
    unknown_nodes: int = 0
    largest: int = 0
    caveats: dict[str, None] = field(default_factory=dict)

    def visit(self, candidates: Candidates) -> None:
        traits = candidates.traits
        self.caveats[f"{traits.title}: {traits.not_checked} were not checked"] = None
        if traits.preempts_by_priority and self.wanted.shape.priority > 0:
            self.caveats[f"{traits.title}: preempting ordinary jobs of lower priority was not counted"] = None
        for layout, members in candidates.nodes.layouts().items():
            found = layout_fit(layout, self.wanted, candidates.traits, known=candidates.known)
            self.largest = max(self.largest, found.largest)
            self.unknown_nodes += found.unknown * len(members.names)
            self.caveats |= dict.fromkeys(_caveats(layout, found, self.wanted))
            if found.slot_fits:
                self._place(candidates.source, found, members)
            elif not found.unknown and self._count_doubtful(layout, members, candidates):
                continue
            elif found.miss == _FRAGMENTED:
                self._count_fragments(found, members)
            elif found.miss:
                self.misses[found.miss].add(members.names, found.idle, found.block)
                self.misses[found.miss].labels.update(found.labels)

    def best(self) -> Iterator[NodeFit]:
        """The nodes that can take the job, best fit first. It can be read once."""
        for (_, idle, source), alike in groupby(sorted(self.hits, key=attrgetter("rank")), attrgetter("rank")):
            rows = [(row, hits.labels) for hits in alike for row in hits.rows]
            for (name, now, later), labels in sorted(rows, key=lambda each: each[0][0]):
                yield NodeFit(
                    source=source, node=name, placements=now, placements_by_eviction=later, models=labels, idle=idle
                )

    def _count_doubtful(self, layout: Layout, members: Members, candidates: Candidates) -> bool:
        """Counts the nodes that could take the job if their GPUs proved good enough. False if there are none."""
        if not (doubt := next(filter(None, doubts_about(layout, self.wanted)), None)):
            return False
        found = layout_fit(layout, self.wanted, candidates.traits, known=candidates.known, at_best=True)
        names = members.names if found.unknown else []
        if found.slot_fits and not found.unknown:
            names = list(compress(members.names, _copies(found, members)))
        if names:
            self.unknown_nodes += len(names)
            self.misses[Miss("unknown", doubt)].add(names, 0, 0)
        return bool(names)

    def _count_fragments(self, found: LayoutFit, members: Members) -> None:
        usable = [members.copies(s.slot, s.idle, s.cpu, s.memory, found.nominated) for s in found.idle_units]
        free = _summed(usable) if usable else [0] * len(members.names)
        if any(free):
            most = max(min(max(units), each.block) for units, each in zip(usable, found.idle_units, strict=True))
            self.misses[_FRAGMENTED].add(list(compress(members.names, free)), 0, most)
            self.misses[_FRAGMENTED].idle += sum(free)
        if not all(free):
            self.misses[Miss("busy")].add(list(compress(members.names, map(not_, free))), 0, 0)

    def _place(self, source: str, found: LayoutFit, members: Members) -> None:
        slot_fits, names = found.slot_fits, members.names
        later = now = _copies(found, members)
        if not self.wanted.shape.backfill and any(_gains_by_eviction(slot_fit, members) for slot_fit in slot_fits):
            later = _copies(found, members, evicted=True)
        self.nodes += len(later) - later.count(0)
        self.placements += sum(now)
        self.placements_by_eviction += sum(later)
        only_later = [] if later is now else [0 if a else b for a, b in zip(now, later, strict=True)]
        for evicting, chosen in ((False, now), (True, only_later)):
            if any(chosen):
                rows = compress(zip(names, now, later, strict=True), chosen)
                self.hits.append(_Hits((evicting, found.idle, source), found.labels, rows))
        if any(only_later):
            self.misses[Miss("held_by_backfill")].add(list(compress(names, only_later)), found.idle, 0)
        if not all(later):
            places = range(len(names))
            self._count_lacking(found, members, list(compress(places, map(not_, later))) if any(later) else places)

    def _count_lacking(self, found: LayoutFit, members: Members, places: Sequence[int]) -> None:
        """What keeps the job from units that it could have, and the most of that which any node has left."""
        slot_fit, name_at = max(found.slot_fits, key=lambda slot_fit: slot_fit.copies), members.names.__getitem__
        for reason, resource, needed in (
            ("cpu", CPU, slot_fit.cpu),
            ("memory", MEMORY, slot_fit.memory - slot_fit.waived),
            ("disk", DISK, slot_fit.disk),
        ):
            spare, kept = members.spare(slot_fit.slot, resource), found.nominated[resource]
            enough = kept + needed
            if slot_fit.copies and needed and len(places) == len(spare) and (most := max(spare)) < enough:
                # The usual case, of a job that is too large for all of them, needs no look at each.
                self.misses[Miss(reason)].add(members.names, found.idle, max(0, most - kept))
                return
            if slot_fit.copies and needed and (short := [place for place in places if spare[place] < enough]):
                most = max(0, max(map(spare.__getitem__, short)) - kept)
                self.misses[Miss(reason)].add(list(map(name_at, short)), found.idle, most)
                places = [place for place in places if spare[place] >= enough] if len(short) < len(places) else []
        if places:
            self.misses[Miss("job_slots" if slot_fit.copies else "busy")].add(list(map(name_at, places)), found.idle, 0)


def _gains_by_eviction(slot_fit: SlotFit, members: Members) -> bool:
    jobs, jobs_after = members.spare(slot_fit.slot, JOBS), members.spare(slot_fit.slot, JOBS, evicted=True)
    return slot_fit.copies_by_eviction != slot_fit.copies or jobs_after != jobs


def _copies(found: LayoutFit, members: Members, *, evicted: bool = False) -> list[int]:
    """How many copies of the job each node takes."""
    return _summed(
        members.copies(
            s.slot,
            s.copies_by_eviction if evicted else s.copies,
            s.cpu,
            s.memory,
            found.nominated,
            disk=s.disk,
            waived=s.waived,
            evicted=evicted,
        )
        for s in found.slot_fits
    )


def _summed(columns: Iterable[list[int]]) -> list[int]:
    return reduce(lambda left, right: list(map(add, left, right)), columns)


def _caveats(layout: Layout, found: LayoutFit, wanted: Wanted) -> Iterator[str]:
    if found.conditional:
        yield "Some slots have a START expression or a consumption policy that was checked only for the smallest job"
    if found.slot_fits and any(group.type.driver for group in layout.groups):
        yield "Some of these GPUs are handed out through DRA, so the pod needs a ResourceClaim"
    if found.slot_fits and wanted.kind != "whole" and any(group.type.kind == "fractional" for group in layout.groups):
        yield "Shared GPUs: the memory left on a card was not checked"
        if wanted.shape.gpus > 1 and not any(group.type.most_per_job for group in layout.groups):
            yield "Shared GPUs: several shares may all be of one card, and the device plugin may refuse them"
    if wanted.shape.disk and found.slot_fits and not all(slot.knows_disk for slot in layout.slots):
        yield "Some of these nodes do not report their disk, so it was not checked there"
    if wanted.model and not found.largest and any(group.type.model == UNKNOWN_MODEL for group in layout.groups):
        yield "GPUs of unknown model were left out"
    if wanted.shape.min_gpu_memory and any(group.type.memory_gb is None for group in layout.groups):
        yield "GPUs of unknown memory were left out"


def survey(wanted: Wanted, sources: Iterable[Candidates]) -> Survey:
    result = Survey(wanted)
    for candidates in sources:
        result.visit(candidates)
    return result


def fit(wanted: Wanted, sources: list[Candidates], limit: int) -> FitAnswer:
    if not sources:
        return cannot_tell("No source has reported yet").model_copy(update={"job": wanted.full_description})
    found = survey(wanted, sources)
    placements = found.placements
    blind = [source.source for source in sources if source.blind]
    return FitAnswer(
        placements=placements,
        placements_by_eviction=found.placements_by_eviction,
        unknown_nodes=found.unknown_nodes,
        caveats=[*(f"{name} could not be read, so it was left out" for name in blind), *found.caveats],
        nodes=list(islice(found.best(), limit)),
        why_not=why_not(found.misses, wanted, found.largest, fits=placements > 0),
        verdict="yes" if placements else "unknown" if found.unknown_nodes or blind else "no",
        total_nodes=found.nodes,
        job=wanted.full_description,
    )


def why_never(wanted: Wanted, candidates: Candidates) -> str | None:
    """Why no node could take the job even if it were empty, healthy and open to it. None if one could."""
    if candidates.blind:
        return None
    shape = wanted.shape
    units = {
        layout: min(
            layout.largest_slot, layout_fit(layout, wanted, candidates.traits, known=False, at_best=True).largest
        )
        for layout in candidates.nodes.layouts()
    }
    if not (largest := max(units.values(), default=0)):
        return "no node has such GPUs"
    if largest < shape.gpus:
        return f"a job must fit on one node, and the largest has {counted(largest, 'such GPU')}"
    hosts = [layout for layout in units if units[layout] >= shape.gpus]
    cpu, memory = quantities.milli(shape.cpu or 0), quantities.whole(shape.memory or 0)
    if (most := max(layout.cpu for layout in hosts)) < cpu:
        return f"the largest node with these GPUs has {most / 1000:g} CPU"
    if (most := max(layout.memory for layout in hosts if layout.cpu >= cpu)) < memory:
        return f"the largest node with these GPUs has {size(most)} of memory"
    return None
