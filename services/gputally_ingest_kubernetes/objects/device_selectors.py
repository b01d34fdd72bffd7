"""The simplest CEL selectors of DRA: comparisons of the driver or of an attribute with a string, joined by `&&`."""

import re
from collections.abc import Iterable, Mapping

_COMPARISON = re.compile(
    r"""\s*device\.(?:driver|attributes\[["'](?P<domain>[^"']+)["']\]\.(?P<attribute>\w+))"""
    r"""\s*(?P<operator>[=!]=)\s*["'](?P<value>[^"'\\]*)["']\s*"""
)


def selects(expressions: Iterable[str], driver: str, attributes: Mapping[str, str]) -> bool | None:
    """Whether all of them are true of the device. None if that takes more CEL than is read here."""
    results: list[bool | None] = []
    for expression in expressions:
        if re.search(r"\|\||\?|!\s*\(|\([^)]*&&|//", expression):
            results.append(None)
        else:
            results += [_compare(term, driver, attributes) for term in expression.split("&&")]
    return False if False in results else None if None in results else True


def _compare(term: str, driver: str, attributes: Mapping[str, str]) -> bool | None:
    if not (match := _COMPARISON.fullmatch(term)) or match["domain"] not in (None, driver):
        return None
    actual = attributes.get(match["attribute"]) if match["attribute"] else driver
    return None if actual is None else (actual == match["value"]) == (match["operator"] == "==")
