"""Which GPUs a node has, what they are, and how many of each are taken."""

import re
from functools import lru_cache
from typing import NamedTuple

from gputally.base import UNKNOWN_MODEL, UnitType
from gputally_core.catalogue.models import Catalogue
from gputally_ingest_slurm.output import notation
from gputally_ingest_slurm.output.notation import Gres

SHARED_GRES = ("shard", "mps")
_MIG = re.compile(r"(.*?)[-_ ]?(?:mig[-_ ]?)?((?:\d+c\.)?\d+g\.\d+gb.*)", re.IGNORECASE)
_MEMORY_FEATURE = re.compile(r"(?:gpu[-_:]?mem\w*?[-_:]?|vram[-_:]?)(\d{1,3})(?:gb?)?", re.IGNORECASE)


class GpuType(NamedTuple):
    name: str | None
    """As `--gres=gpu:NAME:1` asks for it."""
    total: int
    unit: UnitType

    @property
    def id(self) -> str:
        return f"gpu:{self.name}" if self.name else "gpu"


Gpus = tuple[GpuType, ...]


@lru_cache(maxsize=4096)
def gpus_of(gres: str, features: tuple[str, ...], catalogue: Catalogue) -> Gpus:
    totals: dict[str | None, int] = {}
    for each in notation.gres(gres):
        if each.name == "gpu" and each.amount:
            totals[each.type] = totals.get(each.type, 0) + each.amount
    cards = [name for name in totals if not _MIG.fullmatch(name or "")]
    return tuple(GpuType(name, total, _unit(name, cards, features, catalogue)) for name, total in totals.items())


def unit_of(name: str | None, catalogue: Catalogue) -> UnitType:
    """From a gres type alone, such as a100, nvidia_h100_80gb_hbm3 or nvidia_a100_1g.10gb."""
    mig = _MIG.fullmatch(name or "")
    return catalogue.identify(f"{mig[1]} MIG {mig[2]}" if mig else name)


def _unit(name: str | None, cards: list[str | None], features: tuple[str, ...], catalogue: Catalogue) -> UnitType:
    """A node's features fill in what the type leaves out, unless it has several sorts of card."""
    unit = unit_of(name, catalogue)
    if len(cards) > 1:
        return unit
    named = [found for found in map(catalogue.identify, (*cards, *features)) if catalogue.knows(found.model)]
    if not catalogue.knows(unit.model) and len({found.model for found in named}) == 1:
        told = {"vendor": named[0].vendor, "model": named[0].model}
        unit = unit.model_copy(update=told) if unit.profile else named[0]
    if unit.profile or unit.model == UNKNOWN_MODEL or catalogue.named_memory(name or ""):
        return unit
    sizes = {catalogue.named_memory(each) for each in features if catalogue.identify(each).model == unit.model}
    sizes |= {int(found[1]) for found in map(_MEMORY_FEATURE.fullmatch, features) if found}
    sizes -= {None, 0}
    return unit.model_copy(update={"memory_gb": sizes.pop()}) if len(sizes) == 1 else unit


class Taken(NamedTuple):
    whole: tuple[int, ...]
    """For each of the node's types."""
    shared: frozenset[tuple[int, int]]
    """The type and the number of each GPU that has a shard or an MPS job on it."""

    @property
    def counts(self) -> list[int]:
        return [count + sum(at == index for at, _ in self.shared) for index, count in enumerate(self.whole)]


def taken(text: str, gpus: Gpus) -> Taken:
    """From a node's `gres_used` or a job's `gres_detail`. What cannot be placed is taken from every type."""
    return _taken(text, tuple([(each.name, each.total) for each in gpus]))


@lru_cache(maxsize=8192)
def _taken(text: str, types: tuple[tuple[str | None, int], ...]) -> Taken:
    whole, shared = [0] * len(types), set()
    for each in notation.gres(text):
        if not each.amount or each.name not in ("gpu", *SHARED_GRES):
            continue
        among = [at for at, (name, _) in enumerate(types) if name == each.type] or list(range(len(types)))
        cards = [(at, card) for at in among for card in range(min(types[at][1], notation.MOST_HOSTS))]
        if each.name != "gpu":
            shared.update(_shared_cards(each, cards))
        elif len(among) > 1 and (placed := _by_index(each, cards)):
            for at, _ in placed:
                whole[at] += 1
        else:
            for at in among:
                whole[at] += each.amount
    return Taken(tuple(whole), frozenset(shared))


def _by_index(used: Gres, cards: list[tuple[int, int]]) -> list[tuple[int, int]]:
    listed = re.fullmatch(r"IDX:([\d,-]+)", used.detail)
    found = [cards[at] for at in map(int, notation.numbers(listed[1]) if listed else ()) if at < len(cards)]
    return found if len(found) == used.amount else []


def _shared_cards(used: Gres, cards: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Each GPU's use is listed, as in 1/4,0/4,-/4, where - is a GPU that a job holds whole."""
    uses = re.findall(r"([\d-]+)/\d+", used.detail)
    busy = [use not in ("0", "-") for use in uses]
    if len(busy) == len(cards) and any(busy):
        return [card for card, is_busy in zip(cards, busy, strict=True) if is_busy]
    return [(at, card) for at, card in cards if card < (sum(busy) or used.amount)]
