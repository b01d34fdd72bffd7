"""The slots where a job could start, each with what it has now and what it would have if it were empty."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gputally.facts import NodeFacts
from gputally_core.states.usage import DeviceUse, device_uses
from gputally_ingest_htcondor.classads.attributes import Attributes, number
from gputally_ingest_htcondor.slots.ads import Ad, key_of
from gputally_ingest_htcondor.slots.policy import with_room
from gputally_ingest_htcondor.slots.startds import Startd, startds_of

_SECRETS = frozenset(
    {"capability", "claimid", "claimids", "claimidlist", "childclaimids", "pairedclaimid", "transferkey"}
)
SlotKey = tuple[str | None, float]
"""A slot's name, and when its startd began."""


class Machine(NamedTuple):
    facts: NodeFacts
    ads: list[Ad]


class Unit(NamedTuple):
    """One GPU, or one share of one."""

    device: str
    nth: int
    label: str
    properties: Attributes | None
    """Its nested ad."""


@dataclass(slots=True, eq=False)
class Place:
    """A partitionable or static slot."""

    machine: str
    ad: Attributes
    partitionable: bool
    backfill: bool
    units: list[Unit]
    """All that it was given."""
    idle: list[Unit] = field(default_factory=list)
    evictable: list[Unit] = field(default_factory=list)
    blocked: str | None = None
    in_doubt: bool = False
    """It may have more idle units than are known."""
    claimed: bool = False
    restricted: bool = False
    """Its START refuses the ordinary job."""
    owners: list[str] = field(default_factory=list)

    def total(self, resource: str) -> float:
        """What it has when it is empty."""
        whole = number(self.ad.get(f"totalslot{resource}")) or number(self.ad.get(f"total{resource}"))
        return max(number(self.ad.get(resource)) or 0, (whole or 0) if self.partitionable else 0)


def places_of(machine: Machine, more: Mapping[SlotKey, Attributes] | None) -> Iterator[Place]:
    """Primary slots come first. `more` has the attributes that polling leaves out, for a live pool."""
    facts = machine.facts
    uses = {key_of(use.device.id.partition(" (")[0]): use for use in device_uses(facts)}
    indexes = {slot.name: index for index, slot in enumerate(facts.slots)}
    parents = [(ad, startd) for startd in startds_of(machine.ads) for ad in startd.parents]
    for ad, startd in sorted(parents, key=lambda pair: bool(pair[0].backfill)):
        looked_up = {} if more is None else more.get((ad.name, ad.started))
        raw = (looked_up or {}) | ad.raw
        for name in _SECRETS & raw.keys():
            del raw[name]
        place = Place(facts.name, with_room(raw), ad.role == "partitionable", bool(ad.backfill), [])
        index = indexes.get(ad.name)
        slot = None if index is None else facts.slots[index]
        given = dict.fromkeys(map(key_of, (*ad.assigned, *(ad.available or ())))) or uses
        for key, use in ((key, uses[key]) for key in given if key in uses):
            nested = next(
                (found for each in (ad, *startd.ads) if isinstance(found := each.raw.get(f"gpus_{key}"), dict)), None
            )
            count = sum(key_of(gpu) == key for gpu in ad.assigned) if use.device.count > 1 else 1
            count = count or int(number(raw.get("totalslotgpus")) or ad.gpus or 0)
            units = [Unit(use.device.id, nth, use.device.label, nested) for nth in range(min(count, use.device.count))]
            place.units += units
            place.owners = place.owners or use.device.owners
            place.in_doubt |= bool(use.unknown)
            if slot and index is not None:
                idle = (
                    min((slot.offers or {}).get(use.device.id, 0), _idle(use))
                    if ad.backfill
                    else use.idle.get(index, 0)
                )
                place.idle += units[:idle]
                place.evictable += units[idle : idle + use.evictable.get(index, 0)]
            if not use.in_service and len(given) == 1:
                place.blocked = next(iter(use.device.faults), None)
        place.claimed, place.restricted = slot is None, bool(slot and slot.restricted)
        place.blocked = facts.blocked or (slot and slot.blocked) or place.blocked
        if looked_up is None or ad.overdue or (ad.backfill and _lags(place, startd)):
            place.idle, place.in_doubt = [], True
        if place.units:
            yield place


def _lags(place: Place, startd: Startd) -> bool:
    """After a primary job ends, a backfill slot's ad keeps its old room for a while, and the startd may refuse jobs."""
    jobs = [*startd.children, *(ad for ad in startd.parents if ad.holds)]
    used = {"cpus": sum(ad.cpus or 0 for ad in jobs), "memory": sum(ad.memory_mb or 0 for ad in jobs)}
    return any((number(place.ad.get(name)) or 0) + used[name] < place.total(name) for name in used)


def _idle(use: DeviceUse) -> int:
    """What a backfill slot may give: also the units of a closed primary slot, and those that no primary slot has."""
    return sum(use.idle.values()) + use.behind_closed_slots + use.unavailable.get("backfill_only", 0)
