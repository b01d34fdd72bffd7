"""What the units of a node's extended resources are, and how many cards lie behind them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputally.base import Gigabytes, Kind, UnitType
from gputally.facts import Device
from gputally.findings import Finding
from gputally_core.catalogue.models import Catalogue
from gputally_ingest_kubernetes.devices import amd, mig, splitting
from gputally_ingest_kubernetes.devices.hami import SHARED_RESOURCES, SharedCard
from gputally_ingest_kubernetes.devices.resources import NEURON, NEURON_CORE, NEURON_DEVICE, NVIDIA, GpuResource
from gputally_ingest_kubernetes.devices.schemes import Card, Labels, Schemes, number


class Offer(NamedTuple):
    resource: GpuResource
    capacity: int
    allocatable: int


class Units(NamedTuple):
    type: UnitType
    product: str | None
    cards: int | None
    """Behind this resource alone."""
    most_per_job: int | None = None
    models: Sequence[tuple[Card, int]] = ()
    """The units of each model, where the resource holds several."""
    in_mig_mode: int = 0
    """Cards that are offered whole, although they are cut into partitions."""


class PluginDevices:
    """One node's. The resource gives the count, and labels say what its units are."""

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
        if NVIDIA in units:
            units[NVIDIA] = self._without_mig_cards(units[NVIDIA], units)
        self.devices = [
            part for name, each in units.items() for part in self._split(self._device(name, each, virtual), each)
        ]
        self.physical_gpus = None if virtual else self._physical(units)
        self.offered_cards = self._offered_cards(units)

    def _split(self, device: Device, units: Units) -> list[Device]:
        cards = self._registered
        registered = device.kind == "fractional" or (cards and all(card.shares == 1 for card in cards))
        if cards is not None and registered and device.id in SHARED_RESOURCES and device.count:
            return splitting.by_card(device, cards, self._catalogue)
        if units.models and len(parts := splitting.by_model(device, units.models)) > 1:
            self.findings.append(splitting.mixed_models(self._node, parts))
            return parts
        return [device]

    def _without_mig_cards(self, whole: Units, units: dict[str, Units]) -> Units:
        """A plugin that was not restarted, or has no MIG strategy, goes on offering cards that are in MIG mode."""
        capacity, cards = self._offers[NVIDIA].capacity, self._cards_by_label("nvidia")
        if whole.type.kind != "whole" or not capacity:
            return whole
        partitions = [
            (each.type.profile or "", self._offers[name].capacity)
            for name, each in units.items()
            if each.type.kind == "partition" and each.type.model == whole.type.model
        ]
        usable = capacity
        if mig.no_card_is_whole(self._labels):
            usable = 0
        elif cards and partitions:
            usable = max(0, min(capacity, cards - mig.cards_filled(whole.type, partitions)))
        if usable == capacity:
            return whole
        self.findings.append(
            Finding(
                code="mig_cards_offered_whole",
                severity="warning",
                message=f"{self._node} offers {capacity} {NVIDIA}, but {capacity - usable} of them are in MIG mode",
                remedy="Set the device plugin's MIG strategy and restart it, or turn MIG off on these cards.",
                evidence={"capacity": capacity, "usable": usable, "cards": cards},
            )
        )
        return whole._replace(in_mig_mode=capacity - usable, cards=usable if partitions else capacity, models=())

    def _offered_cards(self, units: dict[str, Units]) -> int | None:
        """The cards that the resources show, whatever the count label says. None where MIG or vGPU hides that."""
        if self._registered:
            return len(self._registered)
        total = 0
        for name, each in units.items():
            capacity, factor = self._offers[name].capacity, self._factor(name)
            if each.type.kind == "whole":
                total += capacity
            elif each.type.kind == "fractional" and not each.type.profile and factor > 1 and capacity % factor == 0:
                total += capacity // factor
            else:
                return None
        return total

    def _device(self, name: str, units: Units, virtual: bool) -> Device:
        offer, unit = self._offers[name], units.type
        unhealthy = offer.capacity - offer.allocatable
        faults = {"unhealthy": unhealthy, "mig_mode": min(units.in_mig_mode, offer.allocatable)}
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
            faults={reason: count for reason, count in faults.items() if count},
            most_per_job=units.most_per_job,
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
        of_slices = mig.labels_describe_slices(self._labels)
        discovered = None if of_slices or vendor != "nvidia" else number(self._labels.get("nvidia.com/gpu.count"))
        return discovered or self._schemes.fitted_cards(self._labels, vendor)

    def _units(self, name: str, offer: Offer) -> Units:
        resource = offer.resource
        card = self._card(name, resource)
        if resource.vendor == "nvidia":
            return self._nvidia(name, offer, card)
        if resource.vendor == "amd":
            if resource.kind is None and (models := amd.several_models(self._labels, self._catalogue)):
                if offer.capacity < 2 * sum(count for _, count in models):
                    return Units(models[0][0].type, models[0][0].product, offer.capacity, models=models)
                card = Card(UnitType(vendor="amd"))
            fitted = self._schemes.fitted_cards(self._labels, "amd")
            unit, cards = amd.unit_of(self._labels, resource, offer.capacity, card.type, fitted)
            return Units(unit, card.product, cards)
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
        if resource.vendor == "nvidia" and self._registered and not self._catalogue.knows(card.type.model):
            return splitting.registered_card(self._registered[0], self._catalogue)
        return card

    def _nvidia(self, name: str, offer: Offer, card: Card) -> Units:
        resource, labels, unit = offer.resource, self._labels, card.type
        profile = resource.profile
        if name.removesuffix(".shared") == NVIDIA:
            profile = labels.get("cloud.google.com/gke-gpu-partition-size") or mig.single_profile(labels)
        if profile:
            sliced = self._catalogue.identify(f"MIG-{profile}")
            unit = _as(unit, "partition", sliced.profile or profile, memory_gb=sliced.memory_gb)
        elif labels.get("nvidia.com/vgpu.present") == "true" and unit.kind == "whole":
            unit = _as(unit, "virtual")
        if resource.kind in ("whole", "virtual"):
            return Units(_as(unit, resource.kind), card.product, offer.capacity)
        if self._registered is not None and name in SHARED_RESOURCES:
            if offer.capacity > len(self._registered) or resource.kind == "fractional":
                return Units(_as(unit, "fractional", unit.profile), card.product, None)
        elif resource.kind == "fractional" or unit.kind == "fractional" or self._is_shared(name, offer, unit):
            return self._replicas(name, offer, Card(unit, card.product), sliced=bool(unit.profile))
        if unit.kind != "whole":
            return Units(unit, card.product, None)
        return Units(unit, card.product, offer.capacity, models=self._named_model(name, card, offer.capacity, 1))

    def _named_model(self, name: str, card: Card, capacity: int, each: int) -> list[tuple[Card, int]]:
        """Feature discovery counts only the model that it names, so any further cards are of another."""
        named = number(self._labels.get("nvidia.com/gpu.count"))
        if name.removesuffix(".shared") != NVIDIA or not named or capacity % each or capacity <= named * each:
            return []
        return [] if self._schemes.fitted_cards(self._labels, "nvidia") == capacity // each else [(card, named * each)]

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
        models = (
            [] if sliced or factor == 1 else self._named_model(name, Card(unit, card.product), offer.capacity, factor)
        )
        if models and labelled and offer.capacity % labelled:
            return Units(unit, card.product, offer.capacity // factor, self._most_shares(name, None), models)
        return Units(unit, card.product, cards, self._most_shares(name, cards))

    def _most_shares(self, name: str, cards: int | None) -> int | None:
        """A pod that asks for more is bound, and then refused by the device plugin."""
        if name != NVIDIA and name in SHARED_RESOURCES:
            return cards
        on_gke = self._labels.get("cloud.google.com/gke-gpu-sharing-strategy", "").lower()
        if on_gke == "mps" and cards == 1:
            return None
        return 1 if on_gke == "time-sharing" or self._strategy() == "mps" else None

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
            return said and not (count and mig.labels_describe_slices(self._labels) and offer.capacity <= count)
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
                remedy=(
                    "If the cards are shared, give GPU feature discovery the device plugin's sharing configuration. "
                    "If the node has two models, the count label covers only one: give each its own resource name."
                ),
                evidence={"resource": name, "capacity": offer.capacity, "cards": cards},
            )
        )
        return True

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
