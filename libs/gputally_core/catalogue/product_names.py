"""Takes a product's name apart, however a source spells it."""

import re
from typing import NamedTuple

from gputally.base import Kind

_VENDOR_WORDS = {
    **dict.fromkeys(("NVIDIA", "TESLA", "GEFORCE", "QUADRO", "GRID"), "nvidia"),
    **dict.fromkeys(("AMD", "INSTINCT", "RADEON"), "amd"),
    **dict.fromkeys(("INTEL", "HABANA", "ARC"), "intel"),
    "GOOGLE": "google",
    "AWS": "aws",
}
# Form factors, memory types and sales words: none changes the model.
_NOISE = re.compile(
    r"SXM\d?|PCIE|PCI|NVL|NVLINK|OAM|HBM\d?E?|FHHL|DGXS|MEGA|VF|HF|GPU|GRAPHICS|ACCELERATOR|DATA|CENTER|CORPORATION"
    r"|R|TM|GENERATION|BLACKWELL|SERVER|WORKSTATION|EDITION|PODSLICE|SLICE|DEVICE|LHR"
)
_MIG = re.compile(r"[-_ ]?MIG[-_ ]((?:\d+c\.)?\d+g\.(\d{1,4})gb(?:[+.-](?:me|gfx)(?:\.all)?)?)", re.IGNORECASE)
_SHARED = re.compile(r"[-_ ]SHARED$", re.IGNORECASE)
_VGPU = re.compile(r"(?<=\w)(?:-\d)?-(\d{1,3})[ABCQ]$", re.IGNORECASE)
_MEMORY = re.compile(r"(?<![A-Z0-9])(\d{1,4}) ?G(?:I?B)?(?![A-Z0-9])")


class ProductName(NamedTuple):
    words: tuple[str, ...]
    """What is left to name the model."""
    vendor: str | None
    memory_gb: int | None
    """Of one unit, if the name says."""
    kind: Kind
    profile: str | None
    card: str
    """The name without what it says about sharing."""


def squash(name: str) -> str:
    """A name with case and punctuation taken out."""
    return re.sub(r"[\W_]", "", name.upper())


def parse(product: str) -> ProductName:
    card, shared = _SHARED.subn("", product.strip())
    kind: Kind = "whole"
    profile = memory = None
    if mig := _MIG.search(card):
        card, kind, profile, memory = card[: mig.start()], "partition", mig[1].lower(), int(mig[2])
    elif vgpu := _VGPU.search(card):
        card, kind, memory = card[: vgpu.start()], "virtual", int(vgpu[1]) or None
    text = card.upper()
    if memory is None and (size := _MEMORY.search(text)):
        memory = int(size[1]) or None
    words = re.findall(r"[^\W_]+", _MEMORY.sub(" ", text))
    return ProductName(
        words=tuple(word for word in words if word not in _VENDOR_WORDS and not _NOISE.fullmatch(word)),
        vendor=next((_VENDOR_WORDS[word] for word in words if word in _VENDOR_WORDS), None),
        memory_gb=memory,
        kind="fractional" if shared else kind,
        profile=profile,
        card=card,
    )
