"""Works out as much of an expression as its own ad settles, with HTCondor's `flatten`.

`eval` would not do: `TARGET.WantBackfill =?= true` is false with no job in view, yet depends on the job.
"""

import re
from enum import Enum
from functools import lru_cache

from gputally_ingest_htcondor.classads.attributes import Attributes, expression, number


class Unsettled(Enum):
    """It depends on the other ad of a match, or cannot be worked out here."""

    UNSETTLED = 0


UNSETTLED = Unsettled.UNSETTLED
Outcome = bool | float | str | Unsettled | None
"""None is `undefined`."""

# The ClassAd library recurses in C, so what it is given must be bounded.
_LONGEST = 30_000
_DEEPEST = 100
_MOST_STEPS = 2000
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*")
      | (?P<clock>\btime\s*\(\s*\)|\bCurrentTime\b)
      | (?P<call>[A-Za-z_]\w*)\s*\(
      | (?:(?P<scope>MY|SELF|TARGET|OTHER)\s*\.\s*)?(?P<name>[A-Za-z_]\w*)
      | [0-9][\w.]* | \.\s*[A-Za-z_]\w* | \S[=?!<>&|:]* | \s+""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_KEYWORDS = frozenset({"true", "false", "undefined", "error", "is", "isnt"})
# These read what only the pool's own daemons can see, or give a new answer each time.
_OPAQUE = frozenset({"eval", "random", "usermap", "userhome", "unresolved", "debug", "evalineachcontext"})


class _TooComplex(Exception):
    pass


class Evaluation:
    """One expression in one ad. `names` are the attributes it refers to, and `timed` says that it reads the clock."""

    def __init__(self, value: object, ad: Attributes, now: float, absent: frozenset[str] = frozenset()) -> None:
        """Names in `absent` are undefined if the ad lacks them. Any other that it lacks may be the job's."""
        self.names: set[str] = set()
        self.timed = False
        self._ad, self._now, self._absent = ad, now, absent
        self._steps = 0
        self.outcome: Outcome
        if expression(value) is None:
            self.outcome = value if isinstance(value, bool | int | float | str | None) else UNSETTLED
            return
        try:
            self.outcome = _flatten(self._written_out(value, 0))
        except _TooComplex:
            self.outcome = UNSETTLED

    def _written_out(self, value: object, depth: int) -> str:
        """Puts the ad's values in place of their names, since `flatten` alone leaves `MY.Name` standing."""
        self._steps += 1
        if depth > _DEEPEST or self._steps > _MOST_STEPS:
            raise _TooComplex
        if (source := expression(value)) is None:
            return self._literal(value, depth)
        if len(source) > _LONGEST:
            raise _TooComplex
        pieces = []
        for piece, name, mine in _template(source):
            if not name:
                pieces.append(piece)
            elif name == "time()":
                self.timed = True
                pieces.append(str(int(self._now)))
            else:
                self.names.add(name)
                known = name in self._ad or mine or name in self._absent
                pieces.append(self._written_out(self._ad.get(name), depth + 1) if known else piece)
        if len(written := "".join(pieces)) > _LONGEST:
            raise _TooComplex
        return f"({written})"

    def _literal(self, value: object, depth: int) -> str:
        if value is None or isinstance(value, bool):
            return {None: "undefined", True: "true", False: "false"}[value]
        if isinstance(value, str):
            return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        if isinstance(value, list):
            return "{" + ",".join(self._written_out(member, depth + 1) for member in value) + "}"
        return f"({value})" if number(value) is not None else "unsettled"


def evaluated(value: object, ad: Attributes, now: float) -> object:
    """The value itself, or what its expression comes to. An expression that stays unsettled is kept."""
    if expression(value) is None:
        return value
    outcome = Evaluation(value, ad, now, frozenset({"memoryusage"})).outcome
    return value if outcome is UNSETTLED else outcome


@lru_cache(maxsize=512)
def _template(source: str) -> tuple[tuple[str, str, bool], ...]:
    """Pieces of text; with each that stands for an attribute, its name and whether it can only be this ad's.

    `ifThenElse(a, b, c)` becomes `((a) ? (b) : (c))`, which `flatten` can fold when only `a` is known.
    """
    pieces = []
    separators: list[list[str] | None] = []
    for token in _TOKEN.finditer(source):
        piece, name, mine = token.group(), "", False
        call, scope = (token["call"] or "").lower(), (token["scope"] or "").lower()
        if token["clock"]:
            name = "time()"
        elif call == "ifthenelse":
            separators.append([") : (", ") ? ("])
            piece = "(("
        elif call == "stringlistmember":
            separators.append(None)
            piece = "stringListsIntersect("
        elif call in _OPAQUE or (call and call not in _KEYWORDS and not _is_built_in(call)):
            separators.append(None)
            piece = "strcat(unsettled,"
        elif call or piece[0] in "({[":
            separators.append(None)
        elif scope in ("target", "other"):
            piece = f"job_{token['name']}"
        elif token["name"] and token["name"].lower() not in _KEYWORDS:
            name, mine = token["name"].lower(), bool(scope)
        elif piece[0] == "," and separators and separators[-1]:
            piece = separators[-1].pop() + piece[1:]
        elif piece[0] in ")}]" and separators and separators.pop() is not None:
            piece = ")" + piece
        if len(separators) > _DEEPEST:
            raise _TooComplex
        pieces.append((piece, name, mine))
    return tuple(pieces)


@lru_cache(maxsize=256)
def _is_built_in(function: str) -> bool:
    """HTCondor adds functions to the ClassAd library's own, and the library takes a call to one for an error."""
    return _flatten(f"isError({function}(unsettled))") is UNSETTLED


@lru_cache(maxsize=1024)
def _flatten(source: str) -> Outcome:
    if sum(map(source.count, "(!-+~?[{&|*/<>=.%^")) > 2 * _MOST_STEPS:
        return UNSETTLED
    try:
        import classad2
    except ImportError:
        return UNSETTLED
    try:
        result = classad2.ClassAd().flatten(classad2.ExprTree(source.replace("\0", " ")))
    except (ValueError, RuntimeError, classad2.ClassAdException):
        return UNSETTLED
    if isinstance(result, classad2.Value):
        return None if result == classad2.Value.Undefined else UNSETTLED
    return result if isinstance(result, bool | int | float | str) else UNSETTLED
