"""Typed access to a ClassAd in its JSON form, whatever the letter case of its names."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

Attributes = dict[str, Any]
"""An ad with its names in lower case."""

_LONGEST_TEXT = 400
_LARGEST_NUMBER = 2**40
_LAST_TIME = 2**33


class _LowerCase(dict[str, str]):
    """Every ad then shares one string for each name, which is quicker and a third of the memory."""

    def __missing__(self, name: str) -> str:
        if len(self) > 100_000:
            self.clear()
        return self.setdefault(name, name.lower())


_lower = _LowerCase().__getitem__


def lowered(ad: Mapping[str, Any]) -> Attributes:
    return dict(zip(map(_lower, ad), ad.values(), strict=True))


def expression(value: object) -> str | None:
    """The text of an expression, which JSON holds as "/Expr(text)/"."""
    if isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/"):
        return value[6:-2]
    return None


def text(value: object) -> str | None:
    """A string that is not empty, cut to a length that a message can carry."""
    if not isinstance(value, str) or value.startswith("/Expr("):
        return None
    value = value[:_LONGEST_TEXT].strip()
    return (value if value.isascii() else value.encode(errors="replace").decode()) or None


def number(value: object) -> float | None:
    if (type(value) is int or type(value) is float) and -_LARGEST_NUMBER < value < _LARGEST_NUMBER:
        return value
    return None


def seconds(value: object) -> float:
    """A time since 1970, or 0."""
    return value if (type(value) is int or type(value) is float) and 0 < value < _LAST_TIME else 0


def moment(since_1970: float) -> datetime | None:
    return datetime.fromtimestamp(since_1970, UTC) if since_1970 else None


def flag(value: object) -> bool:
    return value is True or value == 1 or (isinstance(value, str) and value.lower() == "true")


def words(value: object) -> list[str]:
    """The members of a string list, or of a list of strings."""
    members = value if isinstance(value, list) else [value]
    strings = (member for member in members if isinstance(member, str) and not member.startswith("/Expr("))
    return [word for string in strings for part in string.replace(",", " ").split() if (word := text(part))]


def version_of(ad: Attributes) -> str | None:
    """From "$CondorVersion: 25.0.1 2025-09-28 … $"."""
    parts = (text(ad.get("condorversion")) or "").split()
    return parts[1] if len(parts) > 1 else None
