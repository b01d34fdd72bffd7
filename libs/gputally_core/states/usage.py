"""Who holds each device's units, what keeps the rest from use, and through which slot the idle ones are offered.

Both the tally and fit start from this, so they cannot disagree about what is idle.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gputally.base import Tier
from gputally.facts import Device, NodeFacts, Resources, Slot, Taint

UNLIMITED = 2**62


@dataclass(slots=True)
class DeviceUse:
    device: Device
    dedications: list[Taint]
    """The dedicating taints of the device and its node."""
    held_by_ordinary: int = 0
    held_by_backfill: int = 0
    """These two are the raw figures, which may exceed the device's count."""
    allocated: int = 0
    backfill: int = 0
    unavailable: dict[str, int] = field(default_factory=dict)
    exhausted: dict[str, int] = field(default_factory=dict)
    """Idle, on a card that has run out of what the key names."""
    unknown: int = 0
    unknown_reason: str | None = None
    idle: dict[int, int] = field(default_factory=dict)
    """By the index of the primary slot that offers them."""
    evictable: dict[int, int] = field(default_factory=dict)
    """Units that a primary slot would give out once backfill work had made way."""
    behind_closed_slots: int = 0
    """Unavailable only because their primary slot starts no job."""

    @property
    def tier(self) -> Tier:
        return "prioritized" if self.dedications or self.device.owners else "shared"

    @property
    def held(self) -> int:
        return self.held_by_ordinary + self.held_by_backfill

    @property
    def in_service(self) -> int:
        return max(0, self.device.count - sum(self.device.faults.values()))

    def set_aside(self, reason: str, count: int) -> int:
        if count:
            self.unavailable[reason] = self.unavailable.get(reason, 0) + count
        return count


def device_uses(facts: NodeFacts) -> list[DeviceUse]:
    ordinary: dict[str, int] = {}
    backfill: dict[str, int] = {}
    for holder in facts.holders:
        held = backfill if holder.backfill else ordinary
        for device_id, count in holder.units.items():
            held[device_id] = held.get(device_id, 0) + count
    # Open slots first: a unit that two slots list can be had if either is open.
    primaries = sorted(((i, s) for i, s in enumerate(facts.slots) if not s.backfill), key=lambda p: bool(p[1].blocked))
    uses = []
    for device in facts.devices:
        taints = facts.taints + device.taints
        use = DeviceUse(device, [taint for taint in taints if taint.sort == "dedicating"])
        use.held_by_ordinary, use.held_by_backfill = ordinary.get(device.id, 0), backfill.get(device.id, 0)
        if facts.unreadable or facts.silent_since:
            use.unknown, use.unknown_reason = device.count, "malformed_object" if facts.unreadable else "silent"
        else:
            blocked = facts.blocked or ("tainted" if any(taint.sort == "blocking" for taint in taints) else None)
            _divide(use, blocked, primaries)
        uses.append(use)
    return uses


def _divide(use: DeviceUse, blocked: str | None, primaries: list[tuple[int, Slot]]) -> None:
    device = use.device
    use.allocated = min(device.count, use.held_by_ordinary)
    use.backfill = min(device.count - use.allocated, use.held_by_backfill)
    rest = device.count - use.allocated - use.backfill
    for reason, count in device.faults.items():
        rest -= use.set_aside(reason, min(rest, count))
    if blocked:
        use.set_aside(blocked, rest)
        return
    if not device.usage_known:
        use.unknown, use.unknown_reason = rest, "usage_unknown"
        return
    for reason, count in device.exhausted.items():
        use.exhausted[reason] = min(rest, count)
        rest -= use.exhausted[reason]
    usable = max(0, use.in_service - use.allocated)
    backfill = use.backfill
    for index, slot in primaries:
        offered = usable if slot.offers is None else min(usable, slot.offers.get(device.id, 0))
        if not offered:
            continue
        usable -= offered
        # A primary slot goes on listing a unit that backfill work holds.
        evictable = min(offered, backfill)
        backfill -= evictable
        idle = min(rest, offered - evictable)
        rest -= idle
        if slot.blocked:
            use.behind_closed_slots += use.set_aside(slot.blocked, idle)
        else:
            use.idle[index], use.evictable[index] = idle, evictable
    use.unknown, use.unknown_reason = rest, "not_offered"


def spare_counters(facts: NodeFacts, uses: Iterable[DeviceUse], *, evicting: bool = False) -> dict[str, int]:
    """What the holders leave of the DRA shared counters."""
    spare = Counter(facts.counters)
    for use in uses:
        if use.allocated or (use.backfill and not evicting):
            spare.subtract(use.device.consumes)
    return dict(spare)


def take_counters(spare: dict[str, int], consumes: Mapping[str, int]) -> bool:
    if any(spare.get(name, 0) < amount for name, amount in consumes.items()):
        return False
    for name, amount in consumes.items():
        spare[name] = spare.get(name, 0) - amount
    return True


def rounded_up(amount: int, step: int) -> int:
    return -(-amount // step) * step if step else amount


def room(slot: Slot, job: Resources, promised: Iterable[Resources] = ()) -> tuple[int, str]:
    """How many such jobs the slot has room for, and what runs out first."""
    cpu = memory = pods = 0
    for promise in promised:
        cpu, memory, pods = cpu + promise.cpu_milli, memory + promise.memory_bytes, pods + 1
    limits = [(UNLIMITED if slot.jobs is None else slot.jobs - pods, slot.jobs_limited_by)]
    if slot.cpu_milli is not None and job.cpu_milli:
        spare = slot.cpu_milli - cpu
        limits.append((spare // rounded_up(job.cpu_milli, slot.step.cpu_milli), "cpu"))
    if slot.memory_bytes is not None and job.memory_bytes:
        each = rounded_up(job.memory_bytes, slot.step.memory_bytes)
        spare = slot.memory_bytes - memory + (each - job.memory_bytes if slot.gives_last_memory else 0)
        limits.append((spare // each, "memory"))
    jobs, scarcest = min(limits)
    return max(0, jobs), scarcest
