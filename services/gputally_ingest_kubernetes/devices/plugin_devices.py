"""What the units of a node's extended resources are, and how many cards lie behind them."""

from collections.abc import Mapping
from typing import NamedTuple

from gputally.base import Gigabytes, Kind, UnitType
from gputally.facts import Device
from gputally.findings import Finding
from gputally_core.catalogue.models import Catalogue, marketed
from gputally_ingest_kubernetes.devices.hami import SHARED_RESOURCES, SharedCard
from gputally_ingest_kubernetes.devices.resources import NEURON, NEURON_CORE, NEURON_DEVICE, NVIDIA, GpuResource
from gputally_ingest_kubernetes.devices.schemes import Card, Labels, Schemes, amd_label, number

_AMD_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_AMD_CHIPLETS = {"MI300A": 6, "MI308X": 4}


class Offer(NamedTuple):
    resource: GpuResource
    capacity: int
    allocatable: int


class Units(NamedTuple):
    type: UnitType
    product: str | None
    cards: int | None
    """Behind this resource alone."""
    unhealthy: int = 0


class PluginDevices:
    """One node's. Where a label and a resource disagree on a count, the resource is right."""

    def __init__(
        self,
        node: str,
        labels: Labels,
        offers: Mapping[str, Offer],
        registered: list[SharedCard] | None,
        virtual: bool,
        schemes: Schemes,
        catalogue: Catalogue,
    ) -> None:
        self._node = node
        self._labels = labels
        self._registered = registered
        self._schemes = schemes
        self._catalogue = catalogue
        self._offers = _without_twins(offers)
        self.findings: list[Finding] = []
        self.labelled_cards: int | None = None
        units = {name: self._units(name, offer) for name, offer in self._offers.items()}
        self.devices = [self._device(name, each, virtual) for name, each in units.items()]
        self.physical_gpus = None if virtual else self._physical(units)

    def _device(self, name: str, units: Units, virtual: bool) -> Device:
        offer, unit = self._offers[name], units.type
        unhealthy = min(offer.capacity, max(offer.capacity - offer.allocatable, units.unhealthy))
        major, minor = (self._labels.get(f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
        capability = f"{number(major)}.{number(minor) or 0}" if number(major) and unit.vendor == "nvidia" else None
        return Device(
            id=name,
            resource=name,
            count=offer.capacity,
            vendor=unit.vendor,
            model=unit.model,
            memory_gb=unit.memory_gb,
            kind="virtual" if virtual else unit.kind,
            profile=unit.profile,
            product=units.product,
            capability=float(capability) if capability else None,
            faults={"unhealthy": unhealthy} if unhealthy else {},
        )

    def _physical(self, units: dict[str, Units]) -> int | None:
        by_vendor: dict[str, list[Units]] = {}
        for each in units.values():
            by_vendor.setdefault(each.type.vendor, []).append(each)
        total = 0
        for vendor, same in by_vendor.items():
            if any(each.type.kind == "virtual" for each in same):
                return None
            counted = sum(each.cards or 0 for each in same)
            labelled = self._cards_by_label(vendor)
            self.labelled_cards = self.labelled_cards or labelled
            if self._registered and vendor == "nvidia":
                total += max(len(self._registered), labelled or 0)
            elif all(each.cards is not None for each in same):
                total += counted
            elif labelled and labelled > counted:
                total += labelled
            else:
                return None
        return total or None

    def _cards_by_label(self, vendor: str | None) -> int | None:
        of_slices = "MIG-" in self._labels.get("nvidia.com/gpu.product", "").upper()
        discovered = None if of_slices or vendor != "nvidia" else number(self._labels.get("nvidia.com/gpu.count"))
        return discovered or self._schemes.fitted_cards(self._labels, vendor)

    def _units(self, name: str, offer: Offer) -> Units:
        resource = offer.resource
        card = self._card(name, resource)
        if resource.vendor == "nvidia":
            return self._nvidia(name, offer, card)
        if resource.vendor == "amd":
            return self._amd(offer, card)
        if resource.kind is None:
            # Intel's plugin multiplies each card by its sharing factor, and no label says so.
            cards = self._intel_cards()
            if cards and offer.capacity > cards:
                return Units(_as(card.type, "fractional"), card.product, cards)
        kind = resource.kind or "whole"
        memory = None if kind == "partition" else card.type.memory_gb
        unit = _as(card.type, kind, resource.profile, memory_gb=memory)
        return Units(unit, card.product, offer.capacity if kind == "whole" else None)

    def _card(self, name: str, resource: GpuResource) -> Card:
        if product := resource.product or self._labels.get(f"{name.removesuffix('.shared')}.product"):
            memory = number(self._labels.get(f"{name.removesuffix('.shared')}.memory"))
            own = self._catalogue.identify(product, memory_mib=memory, vendor=resource.vendor)
            if resource.product or resource.profile:
                return Card(own, product)
        card = self._schemes.card(self._labels, resource.vendor)
        products = {(each.product, each.memory_mib) for each in self._registered or ()}
        if resource.vendor == "nvidia" and len(products) == 1 and not self._catalogue.knows(card.type.model):
            product, memory = products.pop()
            # HAMi can be told to overstate memory, so the size counts only if the model comes in it.
            usual = self._catalogue.identify(product, vendor="nvidia")
            sized = self._catalogue.identify(product, memory_mib=memory, vendor="nvidia")
            inflated = usual.memory_gb and (sized.memory_gb or 0) >= 1.25 * usual.memory_gb
            return Card(usual if inflated else sized, product)
        return card

    def _nvidia(self, name: str, offer: Offer, card: Card) -> Units:
        resource, labels, unit = offer.resource, self._labels, card.type
        profile = resource.profile or (
            labels.get("cloud.google.com/gke-gpu-partition-size") if name == NVIDIA else None
        )
        if profile:
            sliced = self._catalogue.identify(f"MIG-{profile}")
            unit = _as(unit, "partition", sliced.profile or profile, memory_gb=sliced.memory_gb)
        elif labels.get("nvidia.com/vgpu.present") == "true" and unit.kind == "whole":
            unit = _as(unit, "virtual")
        if resource.kind in ("whole", "virtual"):
            return Units(_as(unit, resource.kind), card.product, offer.capacity)
        if self._registered is not None and name in SHARED_RESOURCES:
            if offer.capacity > len(self._registered) or resource.kind == "fractional":
                unhealthy = sum(each.shares for each in self._registered if not each.healthy)
                return Units(_as(unit, "fractional", unit.profile), card.product, None, unhealthy)
        elif resource.kind == "fractional" or unit.kind == "fractional" or self._is_shared(name, offer, unit):
            return self._replicas(name, offer, Card(unit, card.product), sliced=bool(unit.profile))
        return Units(unit, card.product, offer.capacity if unit.kind == "whole" else None)

    def _replicas(self, name: str, offer: Offer, card: Card, sliced: bool) -> Units:
        factor, memory = self._factor(name), card.type.memory_gb
        alone = sum(each.resource.vendor == "nvidia" for each in self._offers.values()) == 1
        labelled = self._cards_by_label("nvidia")
        if sliced:
            cards = None
        elif labelled:
            cards = labelled if alone and labelled <= offer.capacity else None
        else:
            cards = offer.capacity // factor if factor > 1 and offer.capacity % factor == 0 else None
        # MPS divides a card's memory between its replicas; time-slicing does not.
        if self._strategy() == "mps" and memory:
            factor = offer.capacity // cards if cards else factor
            memory = memory // factor if memory % factor == 0 else round(memory / factor, 2)
        unit = _as(card.type, "fractional", card.type.profile, memory_gb=memory)
        return Units(unit, card.product, cards)

    def _strategy(self) -> str:
        keys = ("nvidia.com/gpu.sharing-strategy", "cloud.google.com/gke-gpu-sharing-strategy")
        return next((value for key in keys if (value := self._labels.get(key, "none").lower()) != "none"), "")

    def _factor(self, name: str) -> int:
        keys = (f"{name.removesuffix('.shared')}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
        return max(number(self._labels.get(key)) or 1 for key in keys)

    def _is_shared(self, name: str, offer: Offer, unit: UnitType) -> bool:
        """Whether a resource that was not renamed holds replicas."""
        if f"{name}.shared" in self._offers:
            return False
        if name != NVIDIA:
            return self._factor(name) > 1
        said = self._factor(name) > 1 or bool(self._strategy())
        count = number(self._labels.get("nvidia.com/gpu.count"))
        if unit.profile:
            return said and not (
                count and "MIG-" in self._labels.get(f"{NVIDIA}.product", "") and offer.capacity <= count
            )
        cards = count or self._schemes.fitted_cards(self._labels, "nvidia")
        if not cards or said:
            return said and offer.capacity > (cards or 0)
        if offer.capacity <= cards or offer.capacity % cards:
            return False
        self.findings.append(
            Finding(
                code="unlabelled_sharing",
                severity="warning",
                message=f"{self._node} offers {offer.capacity} {name} on {cards} cards, so they count as fractional",
                remedy="Give GPU feature discovery the device plugin's sharing configuration, or mend the count label.",
                evidence={"resource": name, "capacity": offer.capacity, "cards": cards},
            )
        )
        return True

    def _amd(self, offer: Offer, card: Card) -> Units:
        unit = card.type
        vram = number((amd_label(self._labels, "vram")[0] or "").upper().removesuffix("G"))
        reported = marketed(vram * 1024) if vram else None
        profile = offer.resource.profile
        if offer.resource.kind is None:
            profile = (amd_label(self._labels, "compute-memory-partition")[0] or "").lower()
        mode = (profile or "")[:3]
        parts = _AMD_CHIPLETS.get(unit.model, 8) if mode == "cpx" else _AMD_PARTITIONS.get(mode, 1)
        if not profile and offer.resource.kind is None:
            # Without the mode's label, partitions show as too little memory or too many units.
            fitted = amd_label(self._labels, "device-id")[1] or self._schemes.fitted_cards(self._labels, "amd")
            if reported and unit.memory_gb:
                parts = max(1, round(unit.memory_gb / reported))
            if parts == 1 and fitted and offer.capacity % fitted == 0:
                parts = max(1, offer.capacity // fitted)
        if parts == 1:
            whole = _as(unit, offer.resource.kind or "whole", memory_gb=unit.memory_gb or reported)
            return Units(whole, card.product, offer.capacity)
        memory = round(unit.memory_gb / parts) if unit.memory_gb else reported
        cards = offer.capacity // parts if offer.capacity % parts == 0 else None
        return Units(_as(unit, "partition", profile or None, memory_gb=memory), card.product, cards)

    def _intel_cards(self) -> int | None:
        labels = self._labels
        by_id = (labels[key] for key in labels if key.startswith("gpu.intel.com/device-id.") and key.endswith(".count"))
        listed = len(list(filter(None, labels.get("gpu.intel.com/cards", "").split("."))))
        return number(labels.get("gpu.intel.com/device.count")) or sum(number(n) or 0 for n in by_id) or listed or None


def _without_twins(offers: Mapping[str, Offer]) -> dict[str, Offer]:
    """Neuron offers the same hardware under up to three names."""
    names = [name for name in (NEURON, NEURON_DEVICE, NEURON_CORE) if name in offers]
    return {name: offers[name] for name in sorted(offers) if name not in names[1:]}


def _as(unit: UnitType, kind: Kind, profile: str | None = None, **memory: Gigabytes | None) -> UnitType:
    return unit.model_copy(update={"kind": kind, "profile": profile, **memory})
