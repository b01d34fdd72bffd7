"""What NVIDIA's feature discovery says about MIG."""

import math
import re
from collections.abc import Iterable

from gputally.base import UnitType
from gputally_core.catalogue.models import marketed
from gputally_ingest_kubernetes.devices.schemes import Labels, number

_PROFILE = re.compile(r"(\d+)g\.(\d+)gb")
_SLICES_IN_A_CARD = {"A30": 4, "RTX-PRO-6000": 4}


def single_profile(labels: Labels) -> str | None:
    """The profile under the single strategy. The product label usually names it, but is dropped when too long."""
    product, slices = labels.get("nvidia.com/gpu.product"), number(labels.get("nvidia.com/gpu.slices.gi"))
    if "MIG-" in (product or "").upper():
        return None
    configured = _PROFILE.fullmatch(labels.get("nvidia.com/mig.config", "").removeprefix("all-"))
    if slices is None:
        single = product is None and labels.get("nvidia.com/mig.strategy") == "single"
        return configured[0] if configured and single else None
    if configured and int(configured[1]) == slices:
        return configured[0]
    memory = marketed(number(labels.get("nvidia.com/gpu.memory")) or 0)
    return f"{slices}g.{memory}gb" if memory else f"{slices}g"


def labels_describe_slices(labels: Labels) -> bool:
    """Whether `gpu.count` and `gpu.memory` are those of MIG slices, and not of cards."""
    return "MIG-" in labels.get("nvidia.com/gpu.product", "").upper() or single_profile(labels) is not None


def no_card_is_whole(labels: Labels) -> bool:
    """Feature discovery gives a card in MIG mode no replicas. Any whole card would override that."""
    return labels.get("nvidia.com/gpu.replicas") == "0" or "MIG-INVALID" in labels.get("nvidia.com/gpu.product", "")


def is_configured(labels: Labels) -> bool:
    """Whether some cards are in MIG mode, or on their way into it or out of it."""
    return (
        labels_describe_slices(labels)
        or no_card_is_whole(labels)
        or labels.get("nvidia.com/mig.config", "all-disabled") not in ("all-disabled", "default")
        or labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting")
        or any(key.startswith("nvidia.com/mig-") for key in labels)
    )


def cards_filled(card: UnitType, partitions: Iterable[tuple[str, int]]) -> int:
    """The fewest cards that could hold so many partitions of each profile."""
    sizes = [(int(match[1]) * n, int(match[2]) * n) for profile, n in partitions if (match := _PROFILE.match(profile))]
    by_slices = sum(slices for slices, _ in sizes) / _SLICES_IN_A_CARD.get(card.model, 7)
    # A profile's name rounds its memory up: the H100 NVL's 94 GB make four of 1g.24gb.
    by_memory = sum(memory for _, memory in sizes) / (card.memory_gb * 1.05) if card.memory_gb else 0
    return math.ceil(max(by_slices, by_memory))
