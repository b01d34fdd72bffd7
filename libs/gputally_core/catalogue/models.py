"""One spelling of each GPU model, with its marketed memory. The data is in `models.toml`."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from pydantic import ValidationError

from gputally.base import UNKNOWN_MODEL, Gigabytes, UnitType
from gputally_core.catalogue.product_names import ProductName, parse, squash
from gputally_core.rules import Section

# Beside a known name, these make it another model: an RTX 4070 Ti SUPER is no RTX 4070 Ti.
_VARIANTS = frozenset({"TI", "SUPER", "ADA", "XT", "XTX", "D", "S", "G", "SFF", "LAPTOP", "MOBILE"})
_COMMON_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 141, 192, 256, 288)
_LONGEST_NAME = 200
# Rebuilt cards have twice their memory. More is a whole machine's, as EC2 has reported for four or eight L4.
_MOST_TIMES_LARGER = 3


class _Model(Section):
    vendor: str
    memory_gb: tuple[Gigabytes, ...] = ()
    usual: Gigabytes | None = None
    capability: float | None = None
    aliases: tuple[str, ...] = ()

    @property
    def assumed_gb(self) -> Gigabytes | None:
        return self.usual or (self.memory_gb[0] if len(self.memory_gb) == 1 else None)


class _Entries(Section):
    models: dict[str, _Model] | None = None
    products: dict[str, str] | None = None
    instance_types: dict[str, tuple[str, int]] | None = None
    device_ids: dict[str, str] | None = None


class Catalogue:
    def __init__(self) -> None:
        self._models: dict[str, _Model] = {}
        self._spellings: dict[str, str] = {}
        self._products: dict[str, str] = {}
        self._instance_types: dict[str, tuple[str, int]] = {}
        self._device_ids: dict[str, str] = {}
        self._cached = lru_cache(maxsize=4096)(self._identify)

    def add(self, data: Mapping[str, object]) -> None:
        """Adds the entries of one catalogue file; they override earlier ones."""
        try:
            entries = _Entries.model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
        for name, model in (entries.models or {}).items():
            self._models[name.upper()] = model
            self._spellings |= {squash(spelling): name.upper() for spelling in (name, *model.aliases)}
        self._products |= {squash(name): meant for name, meant in (entries.products or {}).items()}
        self._instance_types |= {name.lower(): entry for name, entry in (entries.instance_types or {}).items()}
        self._device_ids |= {name.lower(): product for name, product in (entries.device_ids or {}).items()}
        self._cached.cache_clear()

    def identify(self, product: str | None, *, memory_mib: float | None = None, vendor: str | None = None) -> UnitType:
        """`memory_mib` is what one unit reports. A size in the name outranks it."""
        return self._cached((product or "")[:_LONGEST_NAME], memory_mib, vendor)

    def by_instance_type(self, name: str | None) -> tuple[UnitType, int] | None:
        """The cards of a cloud instance type, and how many it has."""
        entry = self._instance_types.get((name or "").lower())
        return (self.identify(entry[0]), entry[1]) if entry else None

    def by_device_id(self, pci_id: str) -> UnitType | None:
        product = self._device_ids.get(pci_id.lower().removeprefix("0x"))
        return self.identify(product) if product else None

    def knows(self, model: str) -> bool:
        return model in self._models

    def capability(self, model: str) -> float | None:
        return entry.capability if (entry := self._models.get(model)) else None

    def split(self, models: str) -> list[str]:
        """The names in "A100,H100" or "A100 or H100". A space or slash may be part of one name, as in "RTX 4090"."""
        names: list[str] = []
        for name in filter(None, map(str.strip, re.split(r"[,;|]|\sor\s", models, flags=re.IGNORECASE))):
            parts = re.split(r"[\s/+]+", name)
            names += parts if all(self.knows(self.identify(part).model) for part in parts) else [name]
        return list(dict.fromkeys(names)) or [models]

    def named_memory(self, product: str) -> int | None:
        """The size of one unit, where the name itself settles it. The 480GB of a GH200 is its CPU's."""
        name = parse(product)
        return name.memory_gb if name.profile or name.kind == "virtual" else self._card(name).memory_gb

    def _card(self, name: ProductName) -> ProductName:
        return parse(meant) if (meant := self._products.get(squash(name.card))) else name

    def _identify(self, product: str, memory_mib: float | None, vendor: str | None) -> UnitType:
        name = parse(product)
        card = self._card(name)
        model = self._model_of(card.words)
        entry = self._models.get(model)
        sizes = entry.memory_gb if entry else ()
        reported = marketed(memory_mib, sizes) if memory_mib else None
        if reported and sizes and reported > _MOST_TIMES_LARGER * max(sizes):
            reported = None
        if name.profile or name.kind == "virtual":
            memory = name.memory_gb or reported
        else:
            memory = card.memory_gb or reported or (entry.assumed_gb if entry else None)
        return UnitType(
            vendor=vendor or (entry.vendor if entry else name.vendor) or "unknown",
            model=model,
            memory_gb=memory,
            kind=name.kind,
            profile=name.profile,
        )

    def _model_of(self, words: tuple[str, ...]) -> str:
        """The longest run of whole words that the catalogue knows, else the words themselves."""
        if not words or words == ("UNKNOWN",):
            return UNKNOWN_MODEL
        for length in range(len(words), 0, -1):
            for start in range(len(words) - length + 1):
                model = self._spellings.get("".join(words[start : start + length]))
                if model and _VARIANTS.isdisjoint(words[:start] + words[start + length :]):
                    return model
        return "-".join(words)


def marketed(memory_mib: float, sizes: tuple[Gigabytes, ...] = ()) -> Gigabytes | None:
    """The size on the box. Cards report up to an eighth less: ECC and the driver take their share."""
    if not 0 < memory_mib < 2**40:
        return None
    gib = memory_mib / 1024
    for candidates in (sizes, _COMMON_SIZES):
        if near := [size for size in candidates if 0.86 * size <= gib <= 1.02 * size]:
            return min(near, key=lambda size: abs(size - gib))
    return math.ceil(gib) if gib > 1 else round(gib, 2) or None
