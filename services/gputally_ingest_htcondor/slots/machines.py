"""From one machine's ads to its facts."""

from collections.abc import Iterable, Iterator
from typing import Any

from gputally.facts import NodeFacts
from gputally.findings import Finding
from gputally_core.catalogue.models import Catalogue
from gputally_ingest_htcondor.classads.attributes import flag, moment, number, text, words
from gputally_ingest_htcondor.settings import HtcondorSettings
from gputally_ingest_htcondor.slots import findings
from gputally_ingest_htcondor.slots.ads import Ad, key_of
from gputally_ingest_htcondor.slots.gpus import UNNAMED, gpus_of, unit_type
from gputally_ingest_htcondor.slots.holders import MIB, holder_of, other_jobs
from gputally_ingest_htcondor.slots.room import slot_fields, why_blocked
from gputally_ingest_htcondor.slots.startds import Startd, startds_of

Units = dict[str, int]
_TAKING_NO_JOB = frozenset({"matched", "claimed", "preempting", "shutdown", "delete"})
_CERTAIN_JOBS = "certain jobs (see START)"
"""In place of the owners, who may be users: their names are not published."""
_SHORTEST_UUID = len("GPU-01234567")


def machine_facts(ads: list[Ad], settings: HtcondorSettings, catalogue: Catalogue) -> NodeFacts | None:
    """None for a machine without GPUs."""
    machine = _Machine(ads, settings)
    unlisted = any(name.endswith("GPUs") for ad in ads for name in ad.malformed)
    return machine.facts(catalogue) if machine.hardware.gpus or unlisted else None


class _Machine:
    """It gathers plain fields and validates once, which is several times quicker than building each model."""

    def __init__(self, ads: list[Ad], settings: HtcondorSettings) -> None:
        self._name = min(ad.machine for ad in ads)
        self._settings = settings
        self._startds = startds_of(ads)
        self.hardware = gpus_of(self._startds)
        self._holders: list[dict[str, Any]] = []
        self._other_jobs: list[dict[str, Any]] = []
        self._slots: list[dict[str, Any]] = []
        self._findings: list[Finding] = []
        self._owners: dict[str, list[str]] = {}
        self._offline: set[str] = set()
        self._broken: Units = {}
        self._in_primary: Units = {}
        self._in_backfill: Units = {}
        self._undetected: set[str] = set()

    def facts(self, catalogue: Catalogue) -> NodeFacts:
        startds = self._startds
        for startd, devices in zip(startds, self.hardware.by_key, strict=True):
            self._read_startd(startd, devices)
        ads = [ad for startd in startds for ad in startd.ads]
        malformed = [ad for ad in ads if ad.malformed]
        reporting = any(startd.reporting for startd in startds)
        complete = all(startd.complete for startd in startds)
        if malformed:
            self._findings.append(findings.malformed(self._name, malformed))
        elif reporting and not complete and (lost := self._in_no_ad()):
            self._findings.append(findings.missing_slots(self._name, lost))
        if orphans := [ad for startd in startds for ad in startd.orphans if ad.role != "daemon"]:
            self._findings.append(findings.orphans(self._name, orphans))
        if self._undetected:
            self._findings.append(findings.undetected(self._name, sorted(self._undetected)))
        leading = [ad for startd in startds for ad in startd.parents] or ads
        return NodeFacts.model_validate(
            {
                "name": self._name,
                "devices": list(self._devices(catalogue, complete, leading)),
                "holders": self._holders,
                "other_jobs": self._other_jobs,
                "slots": self._slots,
                "blocked": "absent" if all(startd.absent for startd in startds) else None,
                "unreadable": bool(malformed),
                "silent_since": None if reporting else moment(max(ad.heard for ad in ads)),
                "physical_gpus": self.hardware.cards,
                "allocatable": _allocatable(leading),
                "largest_slot": self._largest_slot(leading) if complete else None,
                "labels": (labels := self._labels(leading)),
                "free_text_labels": sorted(labels.keys() & {"DrainReason", self._settings.prevent_jobs_attribute}),
                "findings": self._findings,
            }
        )

    def _read_startd(self, startd: Startd, devices: dict[str, str]) -> None:
        for ad in startd.parents or startd.ads:
            if offline := ad.raw.get("offlinegpus"):
                self._offline.update(_named(words(offline), devices))
        held: dict[bool, Units] = {False: {}, True: {}}
        without_gpus = []
        for slot in (*startd.parents, *startd.children):
            if slot.holds and startd.reporting and (slot.role == "dynamic" or not (slot.absent or slot.overdue)):
                if units := self._given_to(slot, devices):
                    backfill = startd.is_backfill(slot)
                    self._holders.append(holder_of(slot, units, backfill, self._settings))
                    _add(held[backfill], units)
                elif slot.role == "dynamic" and not startd.is_backfill(slot):
                    without_gpus.append(slot)
            elif slot.role == "dynamic" and slot.raw.get("slotbrokenreason"):
                _add(self._broken, self._given_to(slot, devices))
        offering = []
        for slot in startd.parents:
            given = self._given_to(slot, devices)
            _add(self._in_backfill if slot.backfill else self._in_primary, given)
            if not slot.backfill and (owners := self._owners_of(slot)):
                self._owners |= dict.fromkeys(given, owners)
            if (given or slot.available) and slot.state not in _TAKING_NO_JOB and (slot.absent or not slot.overdue):
                offering.append((slot, given, _offers(slot, given, held[bool(slot.backfill)], devices)))
        self._other_jobs += other_jobs(without_gpus, [s for s, _, offers in offering if offers and not s.backfill])
        unseen = {gpu: count for each in offering for gpu, count in self._held_unseen(*each, startd, held).items()}
        for slot, given, offers in offering:
            blocked = why_blocked(slot)
            if slot.policy.takes == "unknown" and not blocked:
                offers = {}
            elif not slot.backfill:
                # Nobody can have what a closed slot was given, whether it lists it or not.
                offers = offers | given if blocked else _less(offers, unseen)
            self._slots.append(slot_fields(slot, blocked, offers, self._settings))
            if finding := self._policy_finding(slot, blocked):
                self._findings += [] if any(found.code == finding.code for found in self._findings) else [finding]

    def _owners_of(self, slot: Ad) -> list[str]:
        if slot.policy.takes == "some":
            return list(slot.policy.projects) or [_CERTAIN_JOBS]
        return words(slot.raw.get(self._settings.owners_attribute.lower()))

    def _given_to(self, slot: Ad, devices: dict[str, str]) -> Units:
        if not slot.assigned and UNNAMED in devices.values():
            count = number(slot.raw.get("totalslotgpus")) or slot.gpus or 0
            return {UNNAMED: int(count)} if count >= 1 else {}
        units: Units = {}
        for gpu_id in slot.assigned:
            if device := devices.get(key_of(gpu_id)):
                units[device] = units.get(device, 0) + 1
            else:
                self._undetected.add(gpu_id)
        return units

    def _held_unseen(self, slot: Ad, given: Units, offers: Units, startd: Startd, held: dict[bool, Units]) -> Units:
        """What a backfill slot has given to children whose ads are missing. The primary slot still lists those."""
        children = slot.raw.get("childgpus")
        if not slot.backfill or not isinstance(children, list) or not startd.reporting:
            return {}
        if sum(number(count) or 0 for count in children) <= sum(held[True].values()):
            return {}
        rest = _less(_less(_less(given, offers), held[True]), held[False])
        return {gpu: count for gpu, count in rest.items() if gpu not in self._offline}

    def _policy_finding(self, slot: Ad, blocked: str | None) -> Finding | None:
        attribute = self._settings.prevent_jobs_attribute
        if blocked:
            reason = text(slot.raw.get(attribute.lower()))
            return findings.prevented(self._name, attribute, reason) if reason else None
        if slot.policy.takes == "unknown":
            return findings.not_evaluated(slot)
        return findings.missing_attributes(slot) if slot.policy.missing and not slot.backfill else None

    def _in_no_ad(self) -> list[str]:
        held = {gpu for holder in self._holders for gpu in holder["units"]}
        return [gpu for gpu in self.hardware.gpus if gpu not in (*self._in_primary, *self._offline, *held)]

    def _devices(self, catalogue: Catalogue, complete: bool, leading: list[Ad]) -> Iterator[dict[str, Any]]:
        attribute = self._settings.owners_attribute.lower()
        everyone = sorted({owner for ad in leading if attribute in ad.raw for owner in words(ad.raw[attribute])})
        for name, gpu in sorted(self.hardware.gpus.items()):
            fields = {**unit_type(gpu, catalogue), "id": name, "count": gpu.count}
            if everyone or self._owners:
                fields["owners"] = self._owners.get(name, []) if name in self._in_primary else everyone
            outside = gpu.count - self._in_primary.get(name, 0)
            if name in self._offline:
                fields["faults"] = {"offline": gpu.count}
            elif name in self._broken:
                fields["faults"] = {"broken": self._broken[name]}
            elif outside > 0 and complete and not self._left_to_children(name):
                fields["faults"] = {"backfill_only" if name in self._in_backfill else "in_no_slot": outside}
            yield fields

    def _left_to_children(self, name: str) -> bool:
        """Before version 9, a partitionable slot stopped listing a GPU once it had given it to a child."""
        return any(name in holder["units"] and not holder["backfill"] for holder in self._holders)

    def _largest_slot(self, parents: list[Ad]) -> int | None:
        most = max(max(len(ad.assigned), int(number(ad.raw.get("totalslotgpus")) or 0)) for ad in parents)
        return most if 0 < most < sum(gpu.count for gpu in self.hardware.gpus.values()) else None

    def _labels(self, leading: list[Ad]) -> dict[str, str]:
        site = (self._settings.owners_attribute, self._settings.prevent_jobs_attribute)
        names = ("DetectedGPUs", "OfflineGPUs", "GPUs_DeviceName", "CUDADeviceName", "DrainReason", "CondorVersion")
        labels: dict[str, str] = {}
        for name in (*names, *site):
            key = name.lower()
            for ad in leading:
                if key in ad.raw and (value := text(ad.raw[key])):
                    labels[name] = value
                    break
        return labels


def _offers(slot: Ad, given: Units, held: Units, devices: dict[str, str]) -> Units:
    offers: Units = {}
    if slot.available is not None and UNNAMED not in given:
        for key in slot.available:
            if device := devices.get(key):
                offers[device] = offers.get(device, 0) + 1
        return offers
    # Without a list there is only a number, which a torn read makes smaller than what the children leave.
    left = _less(given, held) if slot.role == "partitionable" else given
    room = int(slot.gpus) if slot.gpus is not None else 0 if slot.role == "partitionable" else sum(left.values())
    for device, count in left.items():
        if room > 0:
            offers[device] = min(count, room)
            room -= count
    return offers


def _named(ids: Iterable[str], devices: dict[str, str]) -> Iterator[str]:
    """An admin may write a GPU's id short or as the whole UUID."""
    for key in map(key_of, ids):
        for known, device in devices.items():
            short, long = sorted((key, known), key=len)
            if short == long or (len(short) >= _SHORTEST_UUID and long.startswith(short)):
                yield device


def _allocatable(ads: list[Ad]) -> dict[str, int] | None:
    cpus, memory = (max(number(ad.raw.get(name)) or 0 for ad in ads) for name in ("totalcpus", "totalmemory"))
    return {"cpu_milli": int(cpus * 1000), "memory_bytes": int(memory * MIB)} if cpus > 0 and memory > 0 else None


def _add(units: Units, more: Units) -> None:
    for device, count in more.items():
        units[device] = units.get(device, 0) + count


def _less(units: Units, taken: Units) -> Units:
    return {device: left for device, count in units.items() if (left := count - taken.get(device, 0)) > 0}


def is_overdue(ad: Ad, now: float, settings: HtcondorSettings) -> bool:
    """A hibernating machine's ad is kept on purpose, and is never refreshed."""
    return 0 < ad.heard < now - 2 * settings.update_interval_seconds and not flag(ad.raw.get("offline"))
