"""What AMD's node labeller says: partitions, and nodes with several models."""

from gputally.base import UnitType
from gputally_core.catalogue.models import Catalogue, marketed
from gputally_ingest_kubernetes.devices.resources import GpuResource
from gputally_ingest_kubernetes.devices.schemes import Card, Labels, amd_counts, amd_label, number

_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_CHIPLETS = {"MI300A": 6, "MI308X": 4}


def unit_of(
    labels: Labels, resource: GpuResource, capacity: int, card: UnitType, fitted: int | None
) -> tuple[UnitType, int | None]:
    """What one unit is, and how many cards are behind the resource. `fitted` is the provider's count of cards."""
    if card.kind == "virtual":
        return card, None
    reported = _gigabytes(amd_label(labels, "vram") or "")
    profile = resource.profile
    if resource.kind is None:
        profile = (amd_label(labels, "compute-memory-partition") or "").lower()
    mode = (profile or "")[:3]
    parts = _CHIPLETS.get(card.model, 8) if mode == "cpx" else _PARTITIONS.get(mode, 1)
    if not profile and resource.kind is None:
        # Without the mode's label, partitions show as too little memory or too many units.
        fitted = labelled_cards(labels) or fitted
        if reported and card.memory_gb:
            parts = max(1, round(card.memory_gb / reported))
        if parts == 1 and fitted and capacity % fitted == 0:
            parts = max(1, capacity // fitted)
    if parts == 1:
        whole = {"kind": resource.kind or "whole", "memory_gb": card.memory_gb or reported}
        return card.model_copy(update=whole), capacity
    memory = round(card.memory_gb / parts) if card.memory_gb else reported
    unit = card.model_copy(update={"kind": "partition", "profile": profile or None, "memory_gb": memory})
    return unit, capacity // parts if capacity % parts == 0 else None


def labelled_cards(labels: Labels) -> int | None:
    return sum(amd_counts(labels, "device-id").values()) or None


def several_models(labels: Labels, catalogue: Catalogue) -> list[tuple[Card, int]]:
    """Each model with its count, largest memory first. Empty unless there are at least two."""
    products, ids, sizes = (amd_counts(labels, name) for name in ("product-name", "device-id", "vram"))
    if len(products) > 1:
        found = [(Card(catalogue.identify(name, vendor="amd"), name), n) for name, n in products.items()]
    elif len(ids) > 1:
        found = [(Card(catalogue.by_device_id(each) or UnitType(vendor="amd")), n) for each, n in ids.items()]
    elif len(sizes) > 1:
        found = [(Card(UnitType(vendor="amd", memory_gb=_gigabytes(size))), n) for size, n in sizes.items()]
    else:
        return []
    if len({card.type for card, _ in found}) == 1 and catalogue.knows(found[0][0].type.model):
        return []
    return sorted(found, key=lambda each: (-(each[0].type.memory_gb or 0), each[0].type.model, each[1]))


def _gigabytes(vram: str) -> float | None:
    return marketed((number(vram.upper().removesuffix("G")) or 0) * 1024)
