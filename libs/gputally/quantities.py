"""Kubernetes quantities (`500m`, `1k`, `16Gi`, `1e3`), which job shapes use on every scheduler."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from gputally.errors import InputError

_SUFFIXES: dict[str, Fraction] = {
    "": Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30}))(?:[eE]([+-]?[0-9]{1,2})|([A-Za-z]{0,2}))")
_SIZE = re.compile(r"([0-9.]{1,30}) ?([KMGTP])(i?b?)", re.IGNORECASE)
_LARGEST = 2**63 - 1


@lru_cache(maxsize=8192)
def _scaled(quantity: str | int | float, scale: int) -> int:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match or (match[3] or "") not in _SUFFIXES:
        raise InputError(f"{str(quantity)[:40]!r} is not a quantity; write it like 4, 500m, 16Gi or 2G")
    value = Fraction(match[1]) * (Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]])
    if value < 0:
        raise InputError(f"{quantity!r} is negative")
    return min(math.ceil(value * scale), _LARGEST)


def whole(quantity: str | int | float) -> int:
    """Bytes or a count, rounded up as the scheduler does."""
    return _scaled(quantity, 1)


def milli(quantity: str | int | float) -> int:
    """Thousandths, rounded up as the scheduler does."""
    return _scaled(quantity, 1000)


def size(text: str) -> str:
    """A size as people type it (`64GB`, `64 GiB`, `64g`), as a quantity. GB is 1024 MB here, as in HTCondor."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        return text
    suffix = match[2] + match[3]
    return match[1] + (suffix if suffix in _SUFFIXES else f"{match[2].upper()}i")


def cpu_text(cpu_milli: int) -> str:
    return str(cpu_milli // 1000) if cpu_milli % 1000 == 0 else f"{cpu_milli}m"


def memory_text(memory_bytes: int) -> str:
    """The exact quantity, in the largest unit that divides it."""
    for suffix in ("Ti", "Gi", "Mi", "T", "G", "M", "Ki"):
        if memory_bytes and memory_bytes % _SUFFIXES[suffix] == 0:
            return f"{memory_bytes // _SUFFIXES[suffix]}{suffix}"
    return str(memory_bytes)
