"""Sorts one machine's ads by startd, and sets aside those that a dead or restarted daemon left behind."""

from dataclasses import dataclass, field

from gputally_ingest_htcondor.classads.attributes import number, seconds
from gputally_ingest_htcondor.slots.ads import PARENT_ROLES, Ad, key_of


@dataclass(slots=True)
class Startd:
    name: str
    ads: list[Ad]
    orphans: list[Ad]
    parents: list[Ad] = field(default_factory=list)
    """Its partitionable and static slots."""
    children: list[Ad] = field(default_factory=list)
    absent: bool = False
    silent: bool = False

    @property
    def reporting(self) -> bool:
        return not (self.absent or self.silent)

    def is_backfill(self, slot: Ad) -> bool:
        if slot.backfill is None and slot.role == "dynamic" and (parent := self.parent_of(slot)):
            return bool(parent.backfill)
        return bool(slot.backfill)

    def parent_of(self, child: Ad) -> Ad | None:
        prefix, at, host = child.name.partition("@")
        name = prefix.rpartition("_")[0] + at + host
        for parent in self.parents:
            if parent.name == name:
                return parent
        slot_id = child.raw.get("slotid")
        return next((parent for parent in self.parents if slot_id and parent.raw.get("slotid") == slot_id), None)

    @property
    def complete(self) -> bool:
        """Whether no primary slot's ad is missing. Ads saved without the machine's totals are taken at their word."""
        if not self.parents or not self.reporting:
            return False
        newest = max(self.parents, key=lambda ad: ad.heard).raw
        if "totalslots" not in newest and "totalcpus" not in newest:
            return any(not parent.backfill for parent in self.parents) and all(map(self.parent_of, self.children))
        if total := number(newest.get("totalslots")):
            children = sum(number(parent.raw.get("numdynamicslots")) or 0 for parent in self.parents)
            if len(self.parents) + max(children, len(self.children)) >= total:
                return True
        cpus = sum(number(parent.raw.get("totalslotcpus")) or 0 for parent in self.parents if not parent.backfill)
        return cpus >= (number(newest.get("totalcpus")) or float("inf"))


def startds_of(ads: list[Ad]) -> list[Startd]:
    newest: dict[tuple[str, bool], Ad] = {}
    for ad in ads:
        other = newest.setdefault(key := (ad.name, ad.role == "daemon"), ad)
        if other is not ad and (ad.started, ad.heard) >= (other.started, other.heard):
            newest[key] = ad
    by_name: dict[str, list[Ad]] = {}
    for key in sorted(newest):
        by_name.setdefault(newest[key].startd, []).append(newest[key])
    return [startd for name, own in sorted(by_name.items()) for startd in _by_start_time(name, own)]


def _by_start_time(name: str, ads: list[Ad]) -> list[Startd]:
    started = max(ad.started for ad in ads)
    earlier = [ad for ad in ads if 0 < ad.started < started]
    if not earlier:
        return [_startd(name, ads, [])]
    current = [ad for ad in ads if not 0 < ad.started < started]
    # Startds that differ only in their slots' prefix share a name. One that spoke after the other began is alive.
    addresses = [ad.raw.get("myaddress") for ad in current]
    alive = {
        ad.started
        for ad in earlier
        if ad.role != "dynamic"
        and not ad.absent
        and ad.raw.get("myaddress") not in addresses
        and (seconds(ad.raw.get("mycurrenttime")) or ad.heard) > started
    }
    others = [_startd(name, [ad for ad in earlier if ad.started == time], []) for time in sorted(alive)]
    return [_startd(name, current, [ad for ad in earlier if ad.started not in alive]), *others]


def _startd(name: str, ads: list[Ad], orphans: list[Ad]) -> Startd:
    startd = Startd(name, ads, orphans)
    startd.absent = all(ad.absent for ad in ads)
    startd.silent = all(ad.overdue or ad.absent for ad in ads)
    startd.parents = [ad for ad in ads if ad.role in PARENT_ROLES]
    for ad in ads:
        if ad.role == "dynamic":
            (orphans if _has_ended(ad, startd) else startd.children).append(ad)
    return startd


def _has_ended(child: Ad, startd: Startd) -> bool:
    """Whether it ended without the collector being told: it is silent, and its parent does not confirm it."""
    if not (child.absent or child.overdue) or not startd.reporting:
        return False
    parent = startd.parent_of(child)
    if child.absent or not parent or parent.available is None or not child.assigned:
        return True
    return any(key_of(gpu_id) in parent.available for gpu_id in child.assigned)
