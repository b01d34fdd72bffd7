"""What HAMi, or Volcano's vGPU plugin, notes in annotations: a node's cards, and what each pod has of them."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from gputally_ingest_kubernetes.devices.resources import NVIDIA
from gputally_ingest_kubernetes.objects.schema import NodeAnnotations, PodAnnotations

SHARED_RESOURCES = (NVIDIA, "volcano.sh/vgpu-number")
CORDON = "hami.io/device-cordon"
_ALL_CORES = 100
_ANNOTATIONS = msgspec.json.Decoder(PodAnnotations | None)


class SharedCard(NamedTuple):
    id: str
    shares: int
    memory_mib: int
    cores: int
    product: str
    healthy: bool
    cordoned: bool = False


class Share(NamedTuple):
    card: str
    memory_mib: int
    cores: int


def registered_cards(annotations: NodeAnnotations | None) -> list[SharedCard] | None:
    """None without such an annotation, and empty if it cannot be read."""
    if annotations is None or not (register := (annotations.hami or annotations.volcano or "").strip()):
        return None
    cordoned = set((annotations.cordoned or "").replace(",", " ").split())
    cards = _parsed(register, bool(annotations.hami))
    if len({card.id for card in cards}) < len(cards) or any(card.shares < 0 for card in cards):
        return []
    return [card._replace(cordoned=card.id in cordoned) for card in cards]


def _parsed(register: str, from_hami: bool) -> list[SharedCard]:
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
        if not from_hami:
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


def exhausted(cards: Sequence[SharedCard], held: Iterable[Share]) -> dict[str, str]:
    """The cards whose memory or cores are all given out, each with which of the two it is."""
    by_card: dict[str, list[Share]] = {}
    for share in held:
        by_card.setdefault(share.card, []).append(share)
    lacking = {}
    for card in cards:
        if shares := by_card.get(card.id):
            if sum(share.memory_mib for share in shares) >= card.memory_mib:
                lacking[card.id] = "gpu_memory"
            elif sum(share.cores for share in shares) >= card.cores > 0:
                lacking[card.id] = "gpu_cores"
    return lacking
