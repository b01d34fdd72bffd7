"""Where the present workload would be, had a packing scheduler placed it."""

import math
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from gputally.availability import NodeSnapshot
from gputally.facts import Device, Holder, NodeFacts

GPU_WEIGHT, CPU_WEIGHT, MEMORY_WEIGHT = 10, 2, 1

_Amounts = tuple[int, float, float, float]
"""Units, CPU, memory and pods."""


@dataclass
class _Bin:
    """One resource of one node, and what is left of it without the holders that can move."""

    name: str
    device: str
    size: tuple[int, float, float]
    spare: _Amounts
    holders: list[Holder] = field(default_factory=list)
    pinned: bool = False
    fullness: float = 0

    @property
    def whole(self) -> bool:
        return not self.pinned and not self.holders


def repack(nodes: list[NodeSnapshot], weights: Mapping[str, int]) -> tuple[dict[str, NodeFacts], int]:
    """The new facts of each node that changes, and how many holders were placed again.

    A pod's selectors are not known, so it moves only among nodes with the same type of unit and the same dedicating
    taints. Pods without GPUs, DRA claims, resources that are split by card or model, and whatever is on a node that
    takes no pods stay where they are.
    """
    facts = {node.node: node.facts for node in nodes if node.facts and _takes_pods(node, node.facts)}
    pools: dict[Hashable, list[tuple[str, Device]]] = defaultdict(list)
    for name, each in facts.items():
        taints = frozenset(taint.label for taint in each.taints if taint.sort == "dedicating")
        for device in each.devices:
            if device.resource == device.id and device.count:
                key = (device.resource, device.vendor, device.model, device.memory_gb, device.kind, device.profile)
                pools[key, taints].append((name, device))

    changed: dict[str, NodeFacts] = {}
    placed = 0
    for members in pools.values():
        present = [found for name, device in members if (found := _bin(changed.get(name, facts[name]), device))]
        placed += sum(len(each.holders) for each in present)
        weight = (weights.get(members[0][1].resource or "", 0), weights.get("cpu", 0), weights.get("memory", 0))
        for old, new in zip(present, _best_packing(present, weight), strict=True):
            if old.holders != new.holders:
                changed[old.name] = _with_holders(changed.get(old.name, facts[old.name]), old, new)
    return changed, placed


def _takes_pods(node: NodeSnapshot, facts: NodeFacts) -> bool:
    blocked = facts.blocked or any(taint.sort == "blocking" for taint in facts.taints)
    known = not any(group.unknown for group in node.groups)
    return known and not blocked and not node.excluded and len(facts.slots) == 1 and not facts.slots[0].blocked


def _bin(facts: NodeFacts, device: Device) -> _Bin | None:
    """None for an overcommitted node, whose pods no scheduler would place there again."""
    [slot] = facts.slots
    holding = [holder for holder in facts.holders if holder.units.get(device.id)]
    movable = [holder for holder in holding if sum(holder.units.values()) == holder.units[device.id]]
    healthy = device.count - sum(device.faults.values())
    idle = healthy - sum(holder.units[device.id] for holder in holding)
    if idle < 0:
        return None
    units = sum(holder.units[device.id] for holder in movable) + idle
    units -= min(idle, sum(promise.units.get(device.id, 0) for promise in facts.promises))
    cpu = _limit(slot.cpu_milli) + sum(holder.cpu_milli for holder in movable)
    memory = _limit(slot.memory_bytes) + sum(holder.memory_bytes for holder in movable)
    total = facts.allocatable
    size = (healthy, total.cpu_milli if total else cpu, total.memory_bytes if total else memory)
    spare = (units, cpu, memory, _limit(slot.jobs) + len(movable))
    return _Bin(facts.name, device.id, size, spare, movable, pinned=units < device.count)


def _limit(amount: int | None) -> float:
    return math.inf if amount is None else amount


def _best_packing(present: list[_Bin], weight: tuple[int, int, int]) -> list[_Bin]:
    """In the order of arrival, as the scheduler met them; else largest first; else as they are."""
    holders = [holder for each in present for holder in each.holders]
    largest_first = sorted(holders, key=lambda h: (-sum(h.units.values()), -h.cpu_milli, -h.memory_bytes, h.id))
    by_arrival = sorted(largest_first, key=lambda holder: holder.since.timestamp() if holder.since else 0)
    for order in (by_arrival, largest_first):
        packed = _pack(present, order, weight)
        if packed and _whole_units(packed) >= _whole_units(present):
            return packed
    return present


def _whole_units(bins: list[_Bin]) -> int:
    return sum(each.size[0] for each in bins if each.whole)


def _pack(present: list[_Bin], holders: list[Holder], weight: tuple[int, int, int]) -> list[_Bin] | None:
    """Gives each holder the fullest node that it fits, as MostAllocated does. None if one fits nowhere."""

    def share(each: _Bin, amounts: tuple[float, ...]) -> float:
        parts = zip(weight, amounts, each.size, strict=False)
        return sum(factor * amount / size for factor, amount, size in parts if 0 < size < math.inf)

    def rank(each: _Bin) -> float:
        return -each.fullness

    bins = [_Bin(each.name, each.device, each.size, each.spare, pinned=each.pinned) for each in present]
    # Among nodes of one size the order of the scores does not depend on the pod, so each size is kept sorted.
    queues: dict[Hashable, list[_Bin]] = defaultdict(list)
    for each in bins:
        each.fullness = share(each, tuple(size - left for size, left in zip(each.size, each.spare, strict=False)))
        insort(queues[each.size[0], *(f"{amount:.2g}" for amount in each.size[1:])], each, key=rank)

    needs = [(sum(holder.units.values()), holder.cpu_milli, holder.memory_bytes, 1) for holder in holders]
    least = tuple(min(column) for column in zip(*needs, strict=True))
    for holder, need in zip(holders, needs, strict=True):
        found = [
            (queue[index].fullness + share(queue[index], need), index, queue)
            for queue in queues.values()
            if (index := _first_fit(queue, need)) is not None
        ]
        if not found:
            return None
        fullness, index, queue = max(found, key=lambda candidate: candidate[0])
        best = queue.pop(index)
        units, cpu, memory, pods = best.spare
        best.spare = (units - need[0], cpu - need[1], memory - need[2], pods - 1)
        best.fullness = fullness
        best.holders.append(holder)
        if _first_fit([best], least) is not None:
            insort(queue, best, key=rank)
    return bins


def _first_fit(queue: list[_Bin], need: tuple[float, ...]) -> int | None:
    units, cpu, memory, _ = need
    for index, each in enumerate(queue):
        left = each.spare
        if units <= left[0] and (cpu <= left[1] or not cpu) and (memory <= left[2] or not memory) and left[3] >= 1:
            return index
    return None


def _with_holders(facts: NodeFacts, old: _Bin, new: _Bin) -> NodeFacts:
    gone = {holder.id for holder in old.holders}
    freed: Counter[str] = Counter()
    for sign, holders in ((1, old.holders), (-1, new.holders)):
        for holder in holders:
            freed.update(cpu_milli=sign * holder.cpu_milli, memory_bytes=sign * holder.memory_bytes, jobs=sign)
    [slot] = facts.slots
    room = {name: left + amount for name, amount in freed.items() if (left := getattr(slot, name)) is not None}
    # A holder's id is unique only on its own node.
    moved = [h.model_copy(update={"id": f"{new.device}#{index}"}) for index, h in enumerate(new.holders)]
    kept = [holder for holder in facts.holders if holder.id not in gone]
    return facts.model_copy(update={"holders": kept + moved, "slots": [slot.model_copy(update=room)]})
