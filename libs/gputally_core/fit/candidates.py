"""What one layout of node holds for a job, before each node's own CPU and memory are looked at."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gputally import quantities
from gputally_core.fit.layouts import Amounts, DeviceType, Layout
from gputally_core.fit.matching import Wanted
from gputally_core.states.usage import UNLIMITED, rounded_up, take_counters
from gputally_core.traits import Traits


class Miss(NamedTuple):
    """Why a node takes no copy of the job."""

    reason: str
    detail: str = ""


class SlotFit(NamedTuple):
    """How many copies of the job one slot has the units for."""

    slot: int
    copies: int
    copies_by_eviction: int
    cpu: int
    """What one copy takes."""
    memory: int
    disk: int
    waived: int
    """The part of its memory that is only rounding, and that the slot does not insist on."""


class IdleUnits(NamedTuple):
    """The idle units of one slot. They are free only as far as the smallest job has room there."""

    slot: int
    idle: int
    block: int
    cpu: int
    """What the smallest job takes."""
    memory: int


@dataclass(slots=True)
class LayoutFit:
    """What the nodes of one layout have for a job."""

    slot_fits: list[SlotFit] = field(default_factory=list)
    idle_units: list[IdleUnits] = field(default_factory=list)
    miss: Miss | None = None
    """Set if the units alone rule the job out, without eviction."""
    unknown: bool = False
    idle: int = 0
    """Idle units that the job may have."""
    block: int = 0
    """The most of them that one job could get."""
    largest: int = 0
    """The most matching units that one job could get on the empty node."""
    labels: list[str] = field(default_factory=list)
    conditional: bool = False
    nominated: tuple[int, int, int, int] = (0, 0, 0, 0)
    """CPU, memory, job slots and disk kept for nominated pods."""


class _Pool(NamedTuple):
    """The units to be had through one resource or driver: each group's count, and the most that one job can get."""

    groups: list[tuple[int, int]]

    @property
    def units(self) -> int:
        return sum(count for count, _ in self.groups)

    @property
    def block(self) -> int:
        return sum(map(min, self.groups))

    def copies(self, gpus: int) -> int:
        def too_many(jobs: int) -> bool:
            return sum(min(count, jobs * most) for count, most in self.groups) < jobs * gpus

        return bisect_left(range(1, self.units // gpus + 1), True, key=too_many)


def doubts_about(layout: Layout, wanted: Wanted) -> list[str | None]:
    """For each group: None if it does not match, "" if it does, or else what is not known about it."""
    fits_machine = wanted.matches_machine(layout.instance_type)
    doubts = [wanted.doubt(group.type) if fits_machine else None for group in layout.groups]
    for pool in {group.type.pool for group in layout.groups if group.type.mixed}:
        members = [index for index, group in enumerate(layout.groups) if group.type.pool == pool]
        if len({doubts[index] for index in members}) > 1:
            doubts = ["model" if index in members else doubt for index, doubt in enumerate(doubts)]
    return doubts


def layout_fit(layout: Layout, wanted: Wanted, traits: Traits, *, known: bool, at_best: bool = False) -> LayoutFit:
    """`at_best` also takes the units that may match, but whose memory or capability is not known."""
    shape, groups = wanted.shape, layout.groups
    doubts = doubts_about(layout, wanted)
    matching = [index for index, doubt in enumerate(doubts) if doubt == "" or (doubt and at_best)]
    if not matching:
        return LayoutFit(miss=Miss("other_type"), labels=[group.type.label for group in groups])
    through_backfill = shape.backfill and traits.backfill_slots
    bars = {index: bar for index in matching if (bar := _barred_by(groups[index].type, wanted, through_backfill))}
    allowed = [index for index in matching if index not in bars]
    totals = [group.total for group in groups]
    result = LayoutFit(largest=_block(layout, matching, totals))
    result.labels = list(dict.fromkeys(groups[index].type.label for index in allowed))
    if not known:
        result.unknown = _block(layout, allowed, totals) >= shape.gpus
        barred = result.largest >= shape.gpus and bars
        result.miss = Miss("unknown") if result.unknown else next(iter(bars.values())) if barred else Miss("too_small")
        return result

    priority = min(shape.priority, -1) if shape.backfill else shape.priority
    nominations = [each for each in layout.nominations if each.priority >= priority]
    nominated = [sum(each.units[index] for each in nominations) for index in range(len(groups))]
    result.nominated = sum(n.cpu for n in nominations), sum(n.memory for n in nominations), len(nominations), 0
    cpu = layout.smallest_cpu if shape.cpu is None else quantities.milli(shape.cpu)
    memory = layout.smallest_memory if shape.memory is None else quantities.whole(shape.memory)
    slots = [(index, slot) for index, slot in enumerate(layout.slots) if slot.backfill == through_backfill]
    # A backfill job evicts nothing.
    counters_after = layout.counters if shape.backfill else layout.counters_after_eviction
    for index, slot in slots:
        idle = _pools(layout, allowed, slot.idle, nominated, layout.counters)
        after = _pools(layout, allowed, slot.idle if shape.backfill else slot.after_eviction, nominated, counters_after)
        units, block = sum(pool.units for pool in idle), max((pool.block for pool in idle), default=0)
        result.idle += units
        result.block = max(result.block, block)
        smallest = rounded_up(layout.smallest_cpu, slot.cpu_step), rounded_up(layout.smallest_memory, slot.memory_step)
        result.idle_units.append(IdleUnits(index, units, block, *smallest))
        copies = sum(pool.copies(shape.gpus) for pool in idle)
        if by_eviction := max(copies, sum(pool.copies(shape.gpus) for pool in after)):
            job = rounded_up(cpu, slot.cpu_step), rounded_up(memory, slot.memory_step)
            disk, waived = quantities.whole(shape.disk or 0), job[1] - memory if slot.gives_last_memory else 0
            result.slot_fits.append(SlotFit(index, copies, by_eviction, *job, disk, waived))
            result.conditional |= slot.conditional
    maybe_idle = [group.unknown + sum(slot.idle[index] for _, slot in slots) for index, group in enumerate(groups)]
    result.unknown = (
        any(groups[index].unknown for index in allowed) and _block(layout, allowed, maybe_idle) >= shape.gpus
    )
    if result.block >= shape.gpus:
        return result

    def enough(among: list[int]) -> bool:
        return any(p.block >= shape.gpus for _, s in slots for p in _pools(layout, among, s.idle, (), layout.counters))

    unavailable = [entry for index in matching for entry in groups[index].unavailable]
    in_service = [group.total - sum(count for _, count in group.unavailable) for group in groups]
    if result.unknown:
        result.miss = Miss("unknown")
    elif result.slot_fits:
        result.miss = Miss("held_by_backfill")
    elif nominations and enough(allowed):
        result.miss = Miss("promised")
    elif bars and enough(matching):
        result.miss = next(iter(bars.values()))
    elif result.idle >= shape.gpus and _is_limited(layout, allowed):
        result.miss = Miss("share_limit")
    elif result.idle:
        result.miss = Miss("fragmented")
    elif result.largest < shape.gpus:
        result.miss = Miss("too_small")
    elif unavailable and (not slots or _block(layout, matching, in_service) < shape.gpus):
        result.miss = Miss("unavailable", max(unavailable, key=lambda entry: entry[1])[0])
    elif through_backfill and not layout.has_backfill_slot:
        result.miss = Miss("no_backfill_slot")
    else:
        result.miss = Miss("busy")
    return result


def _barred_by(device_type: DeviceType, wanted: Wanted, through_backfill: bool) -> Miss | None:
    barring = (taint for taint in device_type.taints if not wanted.tolerates(*taint))
    if taints := dict.fromkeys(f"{key}={value}" if value else key for key, value, _ in barring):
        return Miss("tainted", " ".join(taints))
    if device_type.owners and not through_backfill and not wanted.is_among(device_type.owners):
        return Miss("prioritized", ", ".join(device_type.owners))
    return None


def _is_limited(layout: Layout, among: list[int]) -> bool:
    return any(layout.groups[index].type.most_per_job for index in among)


def _block(layout: Layout, among: list[int], counts: Sequence[int]) -> int:
    """The most units that one job could get, were there `counts` of each group and no overlap."""
    pools: dict[object, int] = {}
    for index in among:
        device_type = layout.groups[index].type
        count = min(counts[index], device_type.most_per_job or UNLIMITED)
        pools[device_type.pool] = pools.get(device_type.pool, 0) + count
    return max(pools.values(), default=0)


def _pools(
    layout: Layout, among: list[int], counts: Sequence[int], nominated: Sequence[int], counters: Amounts
) -> list[_Pool]:
    """The units to be had from each pool. Overlapping DRA devices go first come first served, as in the scheduler."""
    spare = dict(counters)
    pools: dict[object, _Pool] = {}
    for index in among:
        device_type = layout.groups[index].type
        count = max(0, counts[index] - (nominated[index] if nominated else 0))
        if device_type.consumes:
            count = sum(take_counters(spare, dict(device_type.consumes)) for _ in range(count))
        pools.setdefault(device_type.pool, _Pool([])).groups.append((count, device_type.most_per_job or UNLIMITED))
    return list(pools.values())
