"""What one layout of node holds for a job, before each node's own CPU and memory are looked at."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gputally import quantities
from gputally.base import SourceType
from gputally_core.fit.layouts import Amounts, Layout, Sort
from gputally_core.fit.matching import Wanted
from gputally_core.states.usage import rounded_up, take_counters


class Miss(NamedTuple):
    """Why a node takes no copy of the job."""

    reason: str
    detail: str = ""


class Way(NamedTuple):
    """A door through which the job could get its units."""

    door: int
    copies: int
    copies_by_eviction: int
    cpu: int
    """What one copy takes."""
    memory: int


class Scrap(NamedTuple):
    """Idle units behind one door. They are free only as far as the smallest job has room there."""

    door: int
    idle: int
    block: int
    cpu: int
    """What the smallest job takes."""
    memory: int


@dataclass(slots=True)
class Prospect:
    ways: list[Way] = field(default_factory=list)
    scraps: list[Scrap] = field(default_factory=list)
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
    pledged: tuple[int, int, int] = (0, 0, 0)
    """CPU, memory and job slots kept for nominated pods."""


def prospect(layout: Layout, wanted: Wanted, source_type: SourceType, *, known: bool) -> Prospect:
    shape, stocks = wanted.shape, layout.stocks
    fits_machine = wanted.matches_machine(layout.instance_type)
    matching = [index for index, stock in enumerate(stocks) if fits_machine and wanted.matches(stock.sort)]
    if not matching:
        return Prospect(miss=Miss("other_type"), labels=[stock.sort.label for stock in stocks])
    through_backfill = shape.backfill and source_type == "htcondor"
    bars = {index: bar for index in matching if (bar := _bar(stocks[index].sort, wanted, through_backfill))}
    allowed = [index for index in matching if index not in bars]
    totals = [stock.total for stock in stocks]
    result = Prospect(largest=_block(layout, matching, totals))
    result.labels = list(dict.fromkeys(stocks[index].sort.label for index in allowed))
    if not known:
        result.unknown = _block(layout, allowed, totals) >= shape.gpus
        barred = result.largest >= shape.gpus and bars
        result.miss = Miss("unknown") if result.unknown else next(iter(bars.values())) if barred else Miss("too_small")
        return result

    priority = min(shape.priority, -1) if shape.backfill else shape.priority
    pledges = [pledge for pledge in layout.pledges if pledge.priority >= priority]
    pledged = [sum(pledge.units[index] for pledge in pledges) for index in range(len(stocks))]
    result.pledged = sum(p.cpu for p in pledges), sum(p.memory for p in pledges), len(pledges)
    cpu = layout.smallest_cpu if shape.cpu is None else quantities.milli(shape.cpu)
    memory = layout.smallest_memory if shape.memory is None else quantities.whole(shape.memory)
    doors = [(index, door) for index, door in enumerate(layout.doors) if door.backfill == through_backfill]
    # A backfill job evicts nothing.
    counters_after = layout.counters if shape.backfill else layout.counters_after_eviction
    for index, door in doors:
        idle = _pools(layout, allowed, door.idle, pledged, layout.counters)
        after = _pools(layout, allowed, door.idle if shape.backfill else door.after_eviction, pledged, counters_after)
        result.idle += sum(idle)
        result.block = max([result.block, *idle])
        smallest = rounded_up(layout.smallest_cpu, door.cpu_step), rounded_up(layout.smallest_memory, door.memory_step)
        result.scraps.append(Scrap(index, sum(idle), max(idle, default=0), *smallest))
        copies = sum(count // shape.gpus for count in idle)
        if by_eviction := max(copies, sum(count // shape.gpus for count in after)):
            job = rounded_up(cpu, door.cpu_step), rounded_up(memory, door.memory_step)
            result.ways.append(Way(index, copies, by_eviction, *job))
            result.conditional |= door.conditional
    hoped = [stock.unknown + sum(door.idle[index] for _, door in doors) for index, stock in enumerate(stocks)]
    result.unknown = any(stocks[index].unknown for index in allowed) and _block(layout, allowed, hoped) >= shape.gpus
    if result.block >= shape.gpus:
        return result

    def enough(among: list[int]) -> bool:
        return any(max(_pools(layout, among, d.idle, (), layout.counters), default=0) >= shape.gpus for _, d in doors)

    unavailable = [entry for index in matching for entry in stocks[index].unavailable]
    in_service = [stock.total - sum(count for _, count in stock.unavailable) for stock in stocks]
    if result.unknown:
        result.miss = Miss("unknown")
    elif result.ways:
        result.miss = Miss("held_by_backfill")
    elif pledges and enough(allowed):
        result.miss = Miss("promised")
    elif bars and enough(matching):
        result.miss = next(iter(bars.values()))
    elif result.idle:
        result.miss = Miss("fragmented")
    elif result.largest < shape.gpus:
        result.miss = Miss("too_small")
    elif unavailable and (not doors or _block(layout, matching, in_service) < shape.gpus):
        result.miss = Miss("unavailable", max(unavailable, key=lambda entry: entry[1])[0])
    elif through_backfill and not layout.has_backfill_slot:
        result.miss = Miss("no_backfill_slot")
    else:
        result.miss = Miss("busy")
    return result


def _bar(sort: Sort, wanted: Wanted, through_backfill: bool) -> Miss | None:
    barring = (taint for taint in sort.taints if not wanted.tolerates(*taint))
    if taints := dict.fromkeys(f"{key}={value}" if value else key for key, value, _ in barring):
        return Miss("tainted", " ".join(taints))
    if sort.owners and not through_backfill and not wanted.is_among(sort.owners):
        return Miss("prioritized", ", ".join(sort.owners))
    return None


def _block(layout: Layout, among: list[int], counts: Sequence[int]) -> int:
    """The most units that one job could get, were there `counts` of each stock and no overlap."""
    pools: dict[object, int] = {}
    for index in among:
        pool = layout.stocks[index].sort.pool
        pools[pool] = pools.get(pool, 0) + counts[index]
    return max(pools.values(), default=0)


def _pools(
    layout: Layout, among: list[int], counts: Sequence[int], pledged: Sequence[int], counters: Amounts
) -> list[int]:
    """The units to be had from each pool. Overlapping DRA devices go first come first served, as in the scheduler."""
    spare = dict(counters)
    pools: dict[object, int] = {}
    for index in among:
        sort = layout.stocks[index].sort
        count = max(0, counts[index] - (pledged[index] if pledged else 0))
        if sort.consumes:
            count = sum(take_counters(spare, dict(sort.consumes)) for _ in range(count))
        pools[sort.pool] = pools.get(sort.pool, 0) + count
    return list(pools.values())
