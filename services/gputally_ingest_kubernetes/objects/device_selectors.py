"""The simplest CEL selectors of DRA: comparisons of the driver or of an attribute with strings, joined by `&&`."""

import re
from collections.abc import Iterable, Mapping

_STRING = r"""(?:"[^"\\]*"|'[^'\\]*')"""
_OPTIONAL = re.compile(rf"\.\?\w+\.orValue\({_STRING}\)")
_COMPARISON = re.compile(
    r"""\s*device\.(?:driver|attributes\[["'](?P<domain>[^"']+)["']\]"""
    rf"""\.(?:(?P<attribute>\w+)|\?(?P<optional>\w+)\.orValue\((?P<default>{_STRING})\)))"""
    rf"""\s*(?:(?P<operator>[=!]=)\s*(?P<value>{_STRING})|in\s*\[(?P<values>(?:\s*{_STRING}(?:\s*,)?)*)\s*\])\s*"""
)


def selects(expressions: Iterable[str], driver: str, attributes: Mapping[str, str]) -> bool | None:
    """Whether all of them are true of the device. None if that takes more CEL than is read here."""
    results: list[bool | None] = []
    for expression in expressions:
        if re.search(r"\|\||\?|!\s*\(|\([^)]*&&|//", _OPTIONAL.sub("", expression)):
            results.append(None)
        else:
            results += [_compare(term, driver, attributes) for term in expression.split("&&")]
    return False if False in results else None if None in results else True


def _compare(term: str, driver: str, attributes: Mapping[str, str]) -> bool | None:
    if not (match := _COMPARISON.fullmatch(term)) or match["domain"] not in (None, driver):
        return None
    name = match["attribute"] or match["optional"]
    actual = attributes.get(name, match["default"] and match["default"][1:-1]) if name else driver
    values = [each[1:-1] for each in re.findall(_STRING, match["value"] or match["values"])]
    return None if actual is None else (actual in values) == (match["operator"] != "!=")
