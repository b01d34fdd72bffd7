"""The text of ClassAd expressions: what one refers to, and how it splits at its operators."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from gputally_ingest_htcondor.classads.attributes import expression
from gputally_ingest_htcondor.classads.library import CannotEvaluate

# The ClassAd library recurses in C, so what it is given must be bounded.
DEEPEST = 100
_LONGEST = 100_000
TOO_COMPLEX = "is too long or too deeply nested, or refers to itself"

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+")
      | (?P<clock>\btime\s*\(\s*\)|\b(?:(?:MY|TARGET)\.)?CurrentTime\b)
      | (?P<word>\b(?:true|false|undefined|error|isnt|is)\b)
      | (?P<call>[A-Za-z_]\w*)\s*\(
      | (?:(?P<scope>MY|SELF|TARGET|OTHER)\s*\.\s*)?(?P<name>[A-Za-z_]\w*|'[^']*')
      | (?P<number>\.?[0-9][\w.]*) | \.\s*[A-Za-z_]\w* | =[?!]= | [=!<>]= | && | \|\| | \?: | \S""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_SCOPES = {"": "", "my": "my", "self": "my", "target": "target", "other": "target"}


class Parts(NamedTuple):
    """What occurs in an expression."""

    references: tuple[tuple[str, str], ...]
    """Each one's scope (my, target or none) and name, in lower case."""
    calls: frozenset[str]
    strings: tuple[str, ...]
    numbers: frozenset[str]
    timed: bool
    size: int


@lru_cache(maxsize=4096)
def parts_of(source: str) -> Parts:
    if len(source) > _LONGEST:
        raise CannotEvaluate(TOO_COMPLEX)
    tokens = list(_TOKEN.finditer(source))
    depth = 0
    for token in tokens:
        if (depth := depth + _nesting(token)) > DEEPEST:
            raise CannotEvaluate(TOO_COMPLEX)
    return Parts(
        tuple((_SCOPES[(t["scope"] or "").lower()], t["name"].strip("'").lower()) for t in tokens if t["name"]),
        frozenset(t["call"].lower() for t in tokens if t["call"]),
        tuple(t["string"][1:-1] for t in tokens if t["string"]),
        frozenset(t["number"] for t in tokens if t["number"]),
        any(t["clock"] for t in tokens),
        len(tokens),
    )


def _nesting(token: re.Match[str]) -> int:
    return 1 if token["call"] or token[0] in ("(", "{", "[") else -1 if token[0] in (")", "}", "]") else 0


def at_time(source: str, now: float) -> str:
    """With the clock's reading written in."""
    return _TOKEN.sub(lambda t: str(int(now)) if t["clock"] else t[0], source) if parts_of(source).timed else source


@lru_cache(maxsize=4096)
def split(source: str, *operators: str) -> list[str]:
    """Operands, with the operators between them. It does not look inside brackets."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(source):
        depth += _nesting(token)
        if not depth and token[0].lower() in operators:
            parts += [source[start : token.start()].strip(), token[0].lower()]
            start = token.end()
    return [*parts, source[start:].strip()]


def source_of(value: object, depth: int = 0) -> str:
    """A value in its JSON form, as the text of an expression."""
    if depth > DEEPEST:
        raise CannotEvaluate(TOO_COMPLEX)
    if isinstance(value, str):
        return expression(value) or '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if isinstance(value, list):
        return "{" + ",".join(source_of(member, depth + 1) for member in value) + "}"
    if isinstance(value, dict):
        fields = (f"{name}={source_of(inner, depth + 1)}" for name, inner in value.items() if name.isidentifier())
        return "[" + ";".join(fields) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'real("{value}")'
    return "undefined" if value is None else str(value).lower()
