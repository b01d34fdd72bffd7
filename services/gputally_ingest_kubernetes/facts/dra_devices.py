"""One node's DRA devices, with each card counted once however many ways it is listed."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from gputally.base import UNKNOWN_MODEL, UnitType
from gputally.facts import Device, Taint
from gputally.findings import Finding
from gputally_ingest_kubernetes.facts import findings
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.objects import dra_schema
from gputally_ingest_kubernetes.objects.device_selectors import selects
from gputally_ingest_kubernetes.records.kinds import CLASS
from gputally_ingest_kubernetes.records.types import ClaimRecord, DraDevice, PoolId, SliceRecord

_REFUSES_INCOMPLETE_POOLS = 35
"""The minor version from which the scheduler uses a pool only if it has exactly its slices."""


@dataclass
class DraView:
    devices: list[Device] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)
    held: dict[str, dict[str, int]] = field(default_factory=dict)
    """By claim, the ids of its devices."""
    physical_gpus: int | None = None
    malformed: list[tuple[str, str, str]] = field(default_factory=list)
    """The kind, name and fault of each such object."""
    findings: list[Finding] = field(default_factory=list)


class DraNode:
    """Give it each of the node's pools, then take the `view`."""

    def __init__(self, node: str, cluster: Cluster) -> None:
        self._node = node
        self._cluster = cluster
        self._incomplete_is_usable = (cluster.minor_version or 0) < _REFUSES_INCOMPLETE_POOLS
        self._view = DraView()
        self._devices: dict[str, DraDevice] = {}
        self._drivers: dict[str, str] = {}
        self._consumes: dict[str, dict[str, int]] = {}
        self._taints: dict[str, list[Taint]] = {}
        self._doubtful: set[str] = set()
        self._pools = 0

    def add_pool(self, pool: PoolId, slices: Mapping[str, SliceRecord], claims: Mapping[str, ClaimRecord]) -> None:
        view = self._view
        newest = max(each.generation for each in slices.values())
        current = [slices[name] for name in sorted(slices) if slices[name].generation == newest]
        prefix = f"{self._pools}/" if self._pools else ""
        self._pools += 1
        listed = [device for each in current for device in each.devices if device.node == self._node]
        sizes = {counter: size for each in current for counter, size in each.counters.items()}
        ids = []
        for device in listed:
            ids.append(device_id := "/".join((*pool, device.name)))
            self._devices[device_id], self._drivers[device_id] = device, pool[0]
            self._taints[device_id] = device.taints + list(self._ruled(pool, device, device_id))
            self._consumes[device_id] = {prefix + "/".join(counter): n for counter, n in device.consumes.items()}
            view.counters |= {prefix + "/".join(counter): sizes.get(counter, 0) for counter in device.consumes}
        here = ((name, each) for name, each in slices.items() if self._node in each.nodes)
        view.malformed += [("ResourceSlice", name, each.fault) for name, each in here if each.fault]
        view.malformed += [("ResourceClaim", name, each.fault) for name, each in claims.items() if each.fault]
        shared: set[str] = set()
        # A shared device goes to its first claim, and is backfill only if all of its claims are.
        for name in sorted(claims, key=lambda name: (self._is_backfill(name), name)):
            for held in claims[name].held:
                device_id = "/".join((*held.pool, held.device))
                # A device that allows several claims at once is still one unit.
                if held.pool == pool and device_id in self._devices and not (held.shared and device_id in shared):
                    view.held.setdefault(name, {})[device_id] = 1
                    shared.add(device_id)
        undefined = any(counter not in sizes for device in listed for counter in device.consumes)
        wanted = next((each.slice_count for each in current if each.slice_count != len(current)), len(current))
        counter_sets = [name for each in current for name in {counter_set for counter_set, _ in each.counters}]
        if len(set(ids)) < len(ids):
            self._doubt(pool, ids, "lists a device twice", True)
        elif listed and len(current) != wanted:
            what = f"has {len(current)} of its {wanted} slices"
            if len(current) > wanted:
                what = f"has {len(current)} slices but announces {wanted}"
            self._doubt(pool, ids, what, undefined or not self._incomplete_is_usable)
        elif len(set(counter_sets)) < len(counter_sets) and not self._incomplete_is_usable:
            self._doubt(pool, ids, "defines a counter set twice", True)
        elif undefined:
            self._doubt(pool, ids, "uses a shared counter that it does not define", True)

    def view(self, labelled: Mapping[str, UnitType], usage_known: bool) -> DraView:
        """`labelled` is each vendor's card by the node's labels, for devices that do not name their own."""
        view = self._view
        self._merge_passthrough_twins()
        held = {device_id for units in view.held.values() for device_id in units}
        self._drop_fixed_parents(held)
        counted = self._cut(held)
        for device_id, device in self._devices.items():
            unit = device.type
            card = labelled.get(unit.vendor, unit) if unit.model == UNKNOWN_MODEL else unit
            view.devices.append(
                Device(
                    id=device_id,
                    vendor=unit.vendor,
                    model=card.model,
                    memory_gb=unit.memory_gb or (card.memory_gb if unit.kind == card.kind else None),
                    kind=unit.kind,
                    profile=unit.profile,
                    product=device.product,
                    capability=device.capability,
                    driver=self._drivers[device_id],
                    device_class=device.device_class,
                    faults=_faults(device),
                    usage_known=usage_known and device_id not in self._doubtful,
                    taints=self._taints[device_id],
                    consumes=self._consumes[device_id],
                    counted=device_id in counted,
                )
            )
        view.physical_gpus = self._cards(counted)
        view.malformed = list(dict.fromkeys(view.malformed))
        return view

    def _is_backfill(self, claim: str) -> bool:
        users = [pod.holder for pod in self._cluster.pods_using.get(claim, {}).values() if pod.bound]
        return bool(users) and all(user and user.backfill for user in users)

    def _ruled(self, pool: PoolId, device: DraDevice, device_id: str) -> Iterable[Taint]:
        for name, rule in sorted(self._cluster.rules.items()):
            # A rule without a selector matches nothing, and an empty selector everything.
            if rule.selector is None or (selected := self._selects(rule.selector, pool, device)) is False:
                continue
            if rule.fault:
                self._view.malformed.append(("DeviceTaintRule", name, rule.fault))
            elif rule.taint and selected:
                yield rule.taint
            elif rule.taint and rule.taint.sort != "ordinary":
                self._doubtful.add(device_id)
                self._view.findings.append(findings.unread_taint_rule(self._node, name))

    def _selects(self, by: dra_schema.DeviceSelector, pool: PoolId, device: DraDevice) -> bool | None:
        """None if it cannot be told."""
        if not (by.driver in (None, pool[0]) and by.pool in (None, pool[1]) and by.device in (None, device.name)):
            return False
        results = [selects(dra_schema.expressions(by.selectors), pool[0], device.attributes)]
        if (named := self._cluster.classes.get(by.device_class_name or "")) is not None:
            results.append(None if named.fault else selects(named.selectors, pool[0], device.attributes))
        elif by.device_class_name and by.device_class_name != device.device_class:
            results.append(False if self._cluster.knows_all(CLASS) and not self._cluster.from_dump else None)
        return False if False in results else None if None in results else True

    def _doubt(self, pool: PoolId, ids: list[str], what: str, unusable: bool) -> None:
        if unusable:
            self._doubtful.update(ids)
        outcome = "its idle GPUs are unknown" if unusable else "its count of GPUs may be wrong"
        self._view.findings.append(
            Finding(
                code="incomplete_pool",
                severity="warning",
                about="/".join(pool),
                message=f"The DRA pool {pool[1]} of {pool[0]} {what}, so {outcome}",
                remedy=f"If it lasts, look at the log of the driver's kubelet plugin on {self._node}.",
                evidence={"driver": pool[0], "pool": pool[1], "devices": len(ids)},
            )
        )

    def _merge_passthrough_twins(self) -> None:
        """A claim on a card's vfio twin holds the card."""
        cards: dict[str, str] = {}
        for device_id, device in sorted(self._devices.items(), key=lambda item: item[1].type.kind != "partition"):
            if not device.passthrough:
                cards |= dict.fromkeys(device.card_ids, device_id)
        for twin_id, twin in list(self._devices.items()):
            card_id = next(filter(None, map(cards.get, twin.card_ids)), None) if twin.passthrough else None
            # A twin's UUID may be its own, and then, short of a PCI address, only its name pairs it with the card.
            if twin.passthrough and card_id is None and not any(":" in each for each in twin.card_ids):
                namesake = twin_id.removesuffix(twin.name) + twin.name.replace("-vfio", "")
                card_id = namesake if namesake != twin_id and namesake in self._devices else None
            if card_id is None or self._devices[card_id].type.kind == "partition":
                continue
            del self._devices[twin_id]
            for units in self._view.held.values():
                if units.pop(twin_id, None):
                    units[card_id] = 1

    def _drop_fixed_parents(self, held: Collection[str]) -> None:
        """Without shared counters, a card that is listed beside its partitions is already cut into them."""
        parts: dict[str, list[str]] = {}
        for device_id, device in self._devices.items():
            for card in device.card_ids if device.type.kind == "partition" else ():
                parts.setdefault(card, []).append(device_id)
        for parent_id, parent in list(self._devices.items()):
            children = [child for card in parent.card_ids for child in parts.get(card, ())]
            if parent.type.kind == "partition" or not children:
                continue
            sized = any(self._view.counters[name] for name in self._consumes[parent_id])
            if sized and all(self._consumes[child] for child in children):
                continue
            for device_id in children if parent_id in held else [parent_id]:
                if device_id not in held:
                    self._devices.pop(device_id, None)

    def _cut(self, held: Collection[str]) -> set[str]:
        """One cut of overlapping devices: those held, then whole cards, then the smallest partitions that still fit."""
        spare = dict(self._view.counters)

        def preference(device_id: str) -> tuple[bool, bool, bool, bool, float]:
            device = self._devices[device_id]
            barred = not device.healthy or any(taint.sort != "ordinary" for taint in self._taints[device_id])
            share = sum(n / max(1, self._view.counters[name]) for name, n in self._consumes[device_id].items())
            return device_id not in held, barred, device.type.kind == "partition", device.passthrough, share

        counted = set()
        for device_id in sorted(self._devices, key=preference) if spare else self._devices:
            consumes = self._consumes[device_id]
            undefined = device_id in self._doubtful and not any(self._view.counters[name] for name in consumes)
            if device_id in held or undefined or all(spare[name] >= n for name, n in consumes.items()):
                counted.add(device_id)
                for name, amount in consumes.items():
                    spare[name] -= amount
        return counted

    def _cards(self, counted: Iterable[str]) -> int | None:
        cards: set[object] = set()
        for device_id in counted:
            device = self._devices[device_id]
            names = (*device.card_ids, *(counter_set for counter_set, _ in device.consumes))
            if device.type.kind == "whole":
                cards.add(device_id)
            elif device.type.kind == "partition" and names:
                cards.add(names[0])
            else:
                return None
        return len(cards) or None


def _faults(device: DraDevice) -> dict[str, int]:
    if not device.healthy:
        return {"unhealthy": 1}
    # The class that ordinary jobs ask for does not select a card that is listed only for virtual machines.
    return {"passthrough_only": 1} if device.passthrough else {}
