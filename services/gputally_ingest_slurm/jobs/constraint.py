"""A job's `--constraint`, tried on a node's features."""

import re
from collections.abc import Collection

_TOKEN = re.compile(r"[&|,()]|[^&|,()]+")
_ALL_ALIKE = re.compile(r"\[([^\[\]&,*()]+)\]")


def alternatives(constraint: str) -> list[str] | None:
    """Expressions of which all the job's nodes must meet one and the same. None if the constraint is not understood."""
    if alike := _ALL_ALIKE.fullmatch(constraint):
        return alike[1].split("|")
    flat = re.sub(r"\([^&|,()]+(?:[&|,][^&|,()]+)*\)", "x", constraint)
    is_plain = re.fullmatch(r"(?:[^&|,()]+(?:[&|,][^&|,()]+)*)?", flat) and not re.search(r"[\[\]*!\s]", constraint)
    return [constraint] if is_plain else None


def named(constraint: str) -> list[str]:
    return re.findall(r"[^&|,()\[\]]+", constraint)


def meets(expression: str, features: Collection[str]) -> bool:
    """From left to right, as Slurm does: & does not bind more tightly than |."""
    value, either, outer = True, False, (True, False)
    for token in _TOKEN.findall(expression):
        if token in ("&", ",", "|"):
            either = token == "|"
        elif token == "(":
            outer, value, either = (value, either), True, False
        else:
            (before, either), this = (outer, value) if token == ")" else ((value, either), token in features)
            value = before or this if either else before and this
    return value
