"""What HAMi, or Volcano's vGPU plugin, notes in annotations: a node's cards, and what each pod has of them."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from gputally_ingest_kubernetes.devices.resources import NVIDIA
from gputally_ingest_kubernetes.objects.schema import NodeAnnotations, PodAnnotations

SHARED_RESOURCES = (NVIDIA, "volcano.sh/vgpu-number")
_ALL_CORES = 100
_ANNOTATIONS = msgspec.json.Decoder(PodAnnotations | None)


class SharedCard(NamedTuple):
    id: str
    shares: int
    memory_mib: int
    cores: int
    product: str
    healthy: bool


class Share(NamedTuple):
    card: str
    memory_mib: int
    cores: int


def registered_cards(annotations: NodeAnnotations | None) -> list[SharedCard] | None:
    """None without such an annotation, and empty if it cannot be read."""
    if annotations is None or not (register := (annotations.hami or annotations.volcano or "").strip()):
        return None
    try:
        if register.startswith("["):
            return [
                SharedCard(
                    str(card.get("id")),
                    int(card["count"]),
                    int(card["devmem"]),
                    int(card.get("devcore", _ALL_CORES)),
                    str(card["type"]),
                    bool(card.get("health")),
                )
                for card in json.loads(register)
            ]
        rows = [row.strip().split(",") for row in register.split(":") if row.strip()]
        if not annotations.hami:
            rows = [[*row[:3], str(_ALL_CORES), row[3], "", row[4]] for row in rows]
        return [SharedCard(row[0], int(row[1]), int(row[2]), int(row[3]), row[4], row[6] == "true") for row in rows]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return []


def shares_of(annotations: msgspec.Raw) -> tuple[Share, ...]:
    """A pod's. Containers are parted by `;`, and their shares by `:`."""
    noted = _ANNOTATIONS.decode(annotations)
    if not (text := noted and (noted.hami or noted.volcano)):
        return ()
    rows = [row.strip().split(",") for row in text.replace(";", ":").split(":") if "," in row]
    try:
        # A share of a MIG card has its slice in brackets after the card's id.
        return tuple(Share(row[0].partition("[")[0], int(row[2]), int(row[3])) for row in rows)
    except (ValueError, IndexError):
        raise ValueError("its annotation of allocated vGPU devices is not `id,type,memory,cores`") from None


def exhausted(cards: Sequence[SharedCard], held: Iterable[Share]) -> dict[str, int]:
    """The shares that are left on cards whose memory or cores are all given out, by which of the two it is."""
    by_card: dict[str, list[Share]] = {}
    for share in held:
        by_card.setdefault(share.card, []).append(share)
    left: Counter[str] = Counter()
    for card in cards:
        if card.healthy and (shares := by_card.get(card.id)) and card.shares > len(shares):
            if sum(share.memory_mib for share in shares) >= card.memory_mib:
                left["gpu_memory"] += card.shares - len(shares)
            elif sum(share.cores for share in shares) >= card.cores > 0:
                left["gpu_cores"] += card.shares - len(shares)
    return dict(left)
