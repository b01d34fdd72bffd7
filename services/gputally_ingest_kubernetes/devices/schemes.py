"""Reads a node's GPU model, memory and count from its labels."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from gputally.base import UNKNOWN_MODEL, UnitType
from gputally_core.catalogue.models import Catalogue
from gputally_core.label_schemes import GFD, INFORMAL_LABELS, INSTANCE_TYPE_LABELS, MODEL_LABELS, SCHEMES, Scheme
from gputally_ingest_kubernetes.settings import KubernetesSettings

Labels = Mapping[str, str]


class Card(NamedTuple):
    type: UnitType
    product: str | None = None


_PRESENCE = re.compile(
    r"nvidia\.com/gpu\.present|kubernetes\.azure\.com/accelerator|feature\.node\.kubernetes\.io/amd-gpu"
    r"|feature\.node\.kubernetes\.io/pci-(030[02]_)?10de\.present|(beta\.)?amd\.com/gpu\.(device-id|product-name).*"
)
_KEPT = re.compile(
    r"nvidia\.com/(gpu\.(?!deploy\.)|mig(?!.*\.(engines|slices)\.)|vgpu\.present|cuda\.driver-version\.full).*"
    r"|((beta\.)?amd\.com|gpu\.nvidia\.com|gpu\.intel\.com|habana\.ai)/.*"
    r"|cloud\.google\.com/gke-(accelerator|tpu-|gpu-|max-shared-|nodepool).*"
    r"|(karpenter\.k8s\.aws|eks\.amazonaws\.com)/(instance-(gpu|accelerator)-.*|nodegroup)"
    r"|karpenter\.azure\.com/sku-gpu-.*|karpenter\.sh/nodepool|kubernetes\.azure\.com/agentpool"
    r"|kubernetes\.io/(hostname|arch)|topology\.kubernetes\.io/zone|type|liqo\.io/type"
)


def number(label: str | None) -> int | None:
    """A positive count; a label that is anything else says nothing."""
    return int(label) or None if label and label.isascii() and label.isdigit() and len(label) < 10 else None


def instance_type(labels: Labels) -> str | None:
    return next(filter(None, map(labels.get, INSTANCE_TYPE_LABELS)), None)


def amd_counts(labels: Labels, name: str) -> dict[str, int]:
    """Devices by value, from the labels that have the value in their key: `beta.amd.com/gpu.vram.192G=8`."""
    prefixes = (f"amd.com/gpu.{name}.", f"beta.amd.com/gpu.{name}.")
    keys = sorted(key for key in labels if key.startswith(prefixes))
    return {key.split(f"gpu.{name}.", 1)[1]: number(labels[key]) or 0 for key in keys}


def amd_label(labels: Labels, name: str) -> str | None:
    keys = (f"amd.com/gpu.{name}", f"beta.amd.com/gpu.{name}", f"amd.com/{name}")
    return next(filter(None, (*map(labels.get, keys), *amd_counts(labels, name))), None)


class Schemes:
    def __init__(self, settings: KubernetesSettings, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._schemes = (*map(Scheme, settings.model_labels), *SCHEMES)
        self._named = {*settings.model_labels, *MODEL_LABELS, *INSTANCE_TYPE_LABELS}
        self.bears_on_gpus = lru_cache(maxsize=4096)(self._bears_on_gpus)

    def card(self, labels: Labels, vendor: str | None) -> Card:
        """The node's card of one vendor. A known model outranks a name that the catalogue lacks."""
        found = [card for card in self._cards(labels, vendor) if vendor in (None, card.type.vendor)]
        named = [card for card in found if card.type.model != UNKNOWN_MODEL]
        best = next((card for card in named if self._catalogue.knows(card.type.model)), named[0] if named else None)
        if best is None:
            memory = number(labels.get("nvidia.com/gpu.memory")) if vendor == "nvidia" else None
            return found[0] if found else Card(self._catalogue.identify(None, memory_mib=memory, vendor=vendor))
        if best.type.kind == "whole" and (part := self._part_of_card(labels, best.type)):
            return Card(part, best.product)
        if best.type.memory_gb is None and best.type.kind in ("whole", "fractional"):
            same = (card.type.memory_gb for card in named if card.type.model == best.type.model)
            return Card(best.type.model_copy(update={"memory_gb": next(filter(None, same), None)}), best.product)
        return best

    def _part_of_card(self, labels: Labels, card: UnitType) -> UnitType | None:
        """Clouds sell part of a card under the whole card's name. The instance type or the memory shows it."""
        machine = self._catalogue.by_instance_type(instance_type(labels))
        if machine and machine[0].kind == "virtual" and machine[0].vendor == card.vendor:
            return machine[0]
        full = self._catalogue.identify(card.model).memory_gb
        if full and card.memory_gb and card.memory_gb <= 0.55 * full:
            return card.model_copy(update={"kind": "virtual"})
        return None

    def provider_count(self, labels: Labels, vendor: str | None) -> int | None:
        counts = (s.cards for s in self._schemes if s.cards and s is not GFD and s.vendor in (None, vendor))
        return next(filter(None, map(number, map(labels.get, counts))), None)

    def fitted_cards(self, labels: Labels, vendor: str | None) -> int | None:
        """How many cards the provider says that the machine has, which no MIG or sharing changes."""
        if count := self.provider_count(labels, vendor):
            return count
        machine = self._catalogue.by_instance_type(instance_type(labels))
        return machine[1] if machine and vendor in (None, machine[0].vendor) else None

    def shows_gpus(self, labels: Labels) -> bool:
        """Whether the labels say that there are GPUs, whatever the node offers."""
        if any(_PRESENCE.fullmatch(key) and value not in ("false", "", "0") for key, value in labels.items()):
            return True
        return any(card.type.model not in (UNKNOWN_MODEL, "NONE", "CPU", "FALSE") for card in self._cards(labels, None))

    def of_hardware(self, labels: Labels) -> tuple[tuple[str, str], ...]:
        """The labels without the node's own name, so that nodes which are alike have equal ones."""
        return tuple(item for item in labels.items() if item[0] != "kubernetes.io/hostname" or item[0] in self._named)

    def _bears_on_gpus(self, key: str) -> bool:
        return key in self._named or bool(_KEPT.fullmatch(key) or _PRESENCE.fullmatch(key))

    def _cards(self, labels: Labels, vendor: str | None) -> Iterator[Card]:
        for scheme in self._schemes:
            if product := labels.get(scheme.model):
                yield self._identify(product, _memory(labels, scheme), scheme.vendor, vendor)
        if vendor in (None, "amd"):
            if product := amd_label(labels, "product-name"):
                yield self._identify(product, None, "amd", vendor)
            if known := self._catalogue.by_device_id(amd_label(labels, "device-id") or ""):
                yield Card(known)
        for product in filter(None, map(labels.get, INFORMAL_LABELS)):
            if self._catalogue.knows((loose := self._catalogue.identify(product)).model):
                yield Card(loose, product)
        if machine := self._catalogue.by_instance_type(instance_type(labels)):
            yield Card(machine[0])

    def _identify(self, product: str, memory_mib: int | None, labeller: str | None, wanted: str | None) -> Card:
        found = self._catalogue.identify(product, memory_mib=memory_mib, vendor=labeller)
        if found.vendor == "unknown" and wanted:
            found = self._catalogue.identify(product, memory_mib=memory_mib, vendor=wanted)
        return Card(found, product)


def _memory(labels: Labels, scheme: Scheme) -> int | None:
    if size := number(labels.get(scheme.memory or "")):
        return size * scheme.memory_mib
    # Feature discovery may give the memory although another scheme gives the model.
    return number(labels.get("nvidia.com/gpu.memory")) if scheme.vendor is None and GFD.model not in labels else None
