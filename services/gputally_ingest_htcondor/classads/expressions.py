"""Evaluates an expression of one ad against another ad, with HTCondor's own library.

Either ad may be a slot's or a job's. The library is given only the attributes that the expression reaches.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from gputally_ingest_htcondor.classads.attributes import Attributes, expression
from gputally_ingest_htcondor.classads.library import CannotEvaluate, has_function, library, parsed
from gputally_ingest_htcondor.classads.syntax import DEEPEST, TOO_COMPLEX, at_time, parts_of, source_of

_MOST_TOKENS = 10_000
# These read what only the pool's own daemons can see, or give a new answer each time.
_ONLY_IN_THE_POOL = frozenset({"eval", "random", "usermap", "userhome", "unresolved", "debug"})


class Special(Enum):
    UNDEFINED = 0
    ERROR = 1


class Evaluation:
    """An expression, with all that it reaches in its own ad and in the target. Raises `CannotEvaluate`."""

    def __init__(self, source: str, my: Mapping[str, Any], target: Mapping[str, Any]) -> None:
        self.my: Attributes = {}
        self.target: Attributes = {}
        self.names: set[str] = set()
        """Every name that it refers to, defined or not."""
        self.missing: set[str] = set()
        """Names without a scope that neither ad has."""
        self.names_target = False
        """It says `TARGET.` somewhere."""
        self.timed = False
        self.calls: set[str] = set()
        self._source = source
        self._ads = (my, target)
        self._sizes: dict[tuple[int, str], int] = {}
        self._follow(source, 0, 0)

    def _follow(self, source: str, side: int, depth: int) -> int:
        """Its size with every reference written out, which bounds the library's work."""
        references, calls, _, _, timed, size = parts_of(source)
        self.timed |= timed
        self.calls |= calls
        for scope, name in references:
            self.names.add(name)
            self.names_target |= scope == "target"
            owner = side if scope == "my" or (not scope and name in self._ads[side]) else 1 - side
            if name not in self._ads[owner]:
                if not scope:
                    self.missing.add(name)
                continue
            value = (self.target if owner else self.my)[name] = self._ads[owner][name]
            if isinstance(value, list | dict) or expression(value):
                if depth > DEEPEST:
                    raise CannotEvaluate(TOO_COMPLEX)
                if (owner, name) not in self._sizes:
                    self._sizes[owner, name] = self._follow(source_of(value), owner, depth + 1)
                size += self._sizes[owner, name]
        if size > _MOST_TOKENS:
            raise CannotEvaluate(TOO_COMPLEX)
        return size

    @property
    def foreign_call(self) -> str | None:
        """A function whose result only the pool knows."""
        return next((call for call in sorted(self.calls) if call in _ONLY_IN_THE_POOL or not has_function(call)), None)

    def value(self, now: float) -> object:
        """A Python value, or one of `Special`."""
        if call := self.foreign_call:
            raise CannotEvaluate(f"calls {call[:40]}(), whose result only the pool knows")
        classad = library()
        my, target = (
            classad.ClassAd({name: parsed(at_time(source_of(value), now)) for name, value in ad.items()})
            for ad in (self.my, self.target)
        )
        try:
            result = parsed(at_time(self._source, now)).eval(my, target)
        except (ValueError, RuntimeError, OverflowError, classad.ClassAdException):
            return Special.ERROR
        if isinstance(result, classad.Value):
            return Special.UNDEFINED if result == classad.Value.Undefined else Special.ERROR
        return result


def evaluated(value: object, ad: Attributes, now: float) -> object:
    """The value itself, or what its expression comes to. An expression that its own ad does not settle is kept."""
    if (source := expression(value)) is None:
        return value
    try:
        evaluation = Evaluation(source, ad, {})
        # A job has no MemoryUsage until it has run, and its default RequestMemory asks for that.
        if evaluation.names_target or evaluation.missing - {"memoryusage"}:
            return value
        result = evaluation.value(now)
    except CannotEvaluate:
        return value
    return result if isinstance(result, bool | int | float | str) else None if result is Special.UNDEFINED else value
