"""A node reduced to what decides whether a job fits.

Nodes differ mostly in spare CPU and memory. Everything else goes into a hashable `Layout`, so that a question is
worked out once for all the nodes that share one.
"""

from typing import NamedTuple

from gputally.availability import NodeSnapshot
from gputally.base import Gigabytes, Kind
from gputally.facts import NodeFacts, Slot
from gputally_core.states.usage import UNLIMITED, DeviceUse, device_uses, spare_counters

Amounts = tuple[tuple[str, int], ...]


class DeviceType(NamedTuple):
    """What a job can tell about a unit. Units of one type are interchangeable."""

    vendor: str
    model: str
    memory_gb: Gigabytes | None
    kind: Kind
    profile: str | None
    capability: float | None
    resource: str | None
    driver: str | None
    label: str
    owners: tuple[str, ...]
    taints: tuple[tuple[str, str, str], ...]
    consumes: Amounts
    most_per_job: int | None
    mixed: bool

    @property
    def pool(self) -> tuple[str | None, str | None]:
        """One job's units all come through one resource or driver."""
        return self.resource, self.driver


class DeviceGroup(NamedTuple):
    """A node's units of one type."""

    type: DeviceType
    total: int
    unknown: int
    unavailable: Amounts


class OpenSlot(NamedTuple):
    """A slot that takes new jobs. A Kubernetes or Slurm node has one."""

    backfill: bool
    cpu_step: int
    memory_step: int
    gives_last_memory: bool
    conditional: bool
    knows_disk: bool
    idle: tuple[int, ...]
    """Of each group."""
    after_eviction: tuple[int, ...]


class Nomination(NamedTuple):
    """What is kept for a waiting job that the scheduler has nominated for this node."""

    priority: int
    cpu: int
    memory: int
    units: tuple[int, ...]


class Layout(NamedTuple):
    instance_type: str | None
    smallest_cpu: int
    smallest_memory: int
    cpu: int
    """Of the empty node."""
    memory: int
    largest_slot: int
    groups: tuple[DeviceGroup, ...]
    slots: tuple[OpenSlot, ...]
    nominations: tuple[Nomination, ...]
    counters: Amounts
    counters_after_eviction: Amounts
    has_backfill_slot: bool


Spare = tuple[int, int, int, int, int, int, int, int]
"""The CPU, memory, number of jobs and disk that one slot has left; then the same after eviction."""


def layout_of(node: NodeSnapshot, facts: NodeFacts) -> tuple[Layout, tuple[Spare, ...]]:
    uses = device_uses(facts)
    by_type: dict[tuple[DeviceType, str], list[DeviceUse]] = {}
    for use in uses:
        # A limit per job holds for each device by itself.
        by_type.setdefault((_type_of(use), use.device.id if use.device.most_per_job else ""), []).append(use)
    alike = list(by_type.values())
    missing = bool(facts.silent_since) and any(units.state == "unavailable" for units in node.units)
    # A restricted primary slot's units have owners, which keep other jobs out. A backfill slot has no such mark.
    usable = [not (slot.backfill and slot.restricted) for slot in facts.slots]
    slots = [(index, slot) for index, slot in enumerate(facts.slots) if usable[index] and not slot.blocked]
    layout = Layout(
        instance_type=facts.instance_type,
        smallest_cpu=node.smallest_job.cpu_milli,
        smallest_memory=node.smallest_job.memory_bytes,
        cpu=facts.allocatable.cpu_milli if facts.allocatable else UNLIMITED,
        memory=facts.allocatable.memory_bytes if facts.allocatable else UNLIMITED,
        largest_slot=facts.largest_slot or UNLIMITED,
        groups=tuple(_group(device_type, same, missing) for (device_type, _), same in by_type.items()),
        slots=tuple(_open_slot(index, slot, alike) for index, slot in slots),
        nominations=tuple(
            Nomination(
                promise.priority,
                promise.cpu_milli,
                promise.memory_bytes,
                tuple(sum(promise.units.get(use.device.id, 0) for use in same) for same in alike),
            )
            for promise in facts.promises
        ),
        counters=tuple(spare_counters(facts, uses).items()) if facts.counters else (),
        counters_after_eviction=tuple(spare_counters(facts, uses, evicting=True).items()) if facts.counters else (),
        has_backfill_slot=any(slot.backfill and not slot.restricted for slot in facts.slots),
    )
    return layout, tuple(_spare(slot, facts) for _, slot in slots)


def _type_of(use: DeviceUse) -> DeviceType:
    device = use.device
    return DeviceType(
        device.vendor,
        device.model,
        device.memory_gb,
        device.kind,
        device.profile,
        device.capability,
        device.resource,
        device.driver,
        device.label,
        tuple(device.owners),
        tuple((taint.key, taint.value, taint.effect) for taint in use.dedications),
        tuple(device.consumes.items()),
        device.most_per_job,
        device.mixed,
    )


def _group(device_type: DeviceType, uses: list[DeviceUse], missing: bool) -> DeviceGroup:
    total = sum(use.device.count for use in uses)
    if missing:
        return DeviceGroup(device_type, total, 0, (("missing", total),))
    unavailable: dict[str, int] = {}
    for use in uses:
        for reason, count in use.unavailable.items():
            unavailable[reason] = unavailable.get(reason, 0) + count
    return DeviceGroup(device_type, total, sum(use.unknown for use in uses), tuple(unavailable.items()))


def _open_slot(index: int, slot: Slot, alike: list[list[DeviceUse]]) -> OpenSlot:
    if slot.backfill:
        idle = after = tuple(sum(_offered_to_backfill(slot, use) for use in same) for same in alike)
    else:
        idle = tuple(sum(use.idle.get(index, 0) for use in same) for same in alike)
        after = tuple(sum(use.idle.get(index, 0) + use.evictable.get(index, 0) for use in same) for same in alike)
    return OpenSlot(
        slot.backfill,
        slot.step.cpu_milli,
        slot.step.memory_bytes,
        slot.gives_last_memory,
        bool(slot.start),
        slot.disk_bytes is not None,
        idle,
        after,
    )


def _offered_to_backfill(slot: Slot, use: DeviceUse) -> int:
    idle = sum(use.idle.values()) + use.behind_closed_slots
    return idle if slot.offers is None else min(idle, slot.offers.get(use.device.id, 0))


def _spare(slot: Slot, facts: NodeFacts) -> Spare:
    amounts = slot.cpu_milli, slot.memory_bytes, slot.jobs, slot.disk_bytes
    cpu, memory, jobs, disk = (UNLIMITED if amount is None else amount for amount in amounts)
    # Work in a backfill slot has that slot's room, and frees none of a primary slot's.
    leaving = [holder for holder in facts.holders if holder.backfill and not holder.slot]
    return (
        cpu,
        memory,
        jobs,
        disk,
        cpu + sum(holder.cpu_milli for holder in leaving),
        memory + sum(holder.memory_bytes for holder in leaving),
        jobs + len(leaving),
        disk,
    )
