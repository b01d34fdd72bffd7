"""What a condition could come to when part of it is not known: the job, or a function that only the pool has.

The library evaluates each part that is known. Any other part could be anything, so the answer may hold outcomes that
cannot happen, and never lacks one that can.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

from gputally_ingest_htcondor.classads.attributes import Attributes
from gputally_ingest_htcondor.classads.expressions import Evaluation, Special
from gputally_ingest_htcondor.classads.syntax import DEEPEST, parts_of, source_of, split

Outcome = bool | Special
Outcomes = frozenset[Outcome]
ANYTHING: Outcomes = frozenset({True, False, *Special})
_CONSTANTS: dict[str, Outcome] = {"true": True, "false": False, "undefined": Special.UNDEFINED}
_NAME = re.compile(r"(?:MY\.)?(\w+)", re.IGNORECASE)
_IDENTITY = {"is": True, "=?=": True, "isnt": False, "=!=": False}


@dataclass(frozen=True)
class Conditions:
    """The conditions of one slot. Without `job`, they are judged for every job that there could be."""

    slot: Attributes
    job: Attributes | None
    now: float
    job_names: Collection[str] = ()
    """Names without a scope that a job could supply. Any other that the slot lacks is undefined."""

    def outcomes(self, source: str, depth: int = 0) -> Outcomes:
        if (constant := _CONSTANTS.get(source.lower())) is not None:
            return frozenset({constant})
        if (name := _NAME.fullmatch(source)) and name[1].lower() in self.slot and depth < DEEPEST:
            return self.outcomes(source_of(self.slot[name[1].lower()]).strip(), depth + 1)
        if (known := self._known(source)) is not None:
            return frozenset({_as_condition(known)})
        return self._of_parts(source, depth + 1) if depth < DEEPEST else ANYTHING

    def _known(self, source: str) -> object:
        found = Evaluation(source, self.slot, self.job or {})
        asks_the_job = self.job is None and (found.names_target or not found.missing.isdisjoint(self.job_names))
        return None if asks_the_job or found.foreign_call else found.value(self.now)

    def _of_parts(self, source: str, depth: int) -> Outcomes:
        """Takes the operators from the one that binds least."""
        if len(parts := split(source, "?", ":")) > 1:
            simple = parts[1:4:2] == ["?", ":"]
            return self._choice(parts[0], parts[2], " ".join(parts[4:]), depth) if simple else ANYTHING
        for operator, decisive in (("||", True), ("&&", False)):
            if len(parts := split(source, operator)) > 1:
                operands = (self.outcomes(operand, depth) for operand in parts[::2])
                return reduce(lambda a, b: frozenset(_joined(x, y, decisive) for x in a for y in b), operands)
        if (
            len(parts := split(source, *_IDENTITY, "==", "!=")) > 1
            or len(parts := split(source, "<", "<=", ">", ">=")) > 1
        ):
            return self._comparison(*parts, depth=depth) if len(parts) == 3 else ANYTHING
        if len(split(source, "?:", "+", "-", "*", "/", "%", "&", "|", "^")) > 1:
            return ANYTHING
        if source.startswith("!"):
            inner = self.outcomes(source[1:].strip(), depth)
            return frozenset(not each if isinstance(each, bool) else each for each in inner)
        head, _, inside = source.removesuffix(")").partition("(")
        if source.endswith(")") and not head:
            return self.outcomes(inside.strip(), depth)
        if source.endswith(")") and head.strip().lower() == "ifthenelse" and len(parts := split(inside, ",")) == 5:
            return self._choice(parts[0], parts[2], parts[4], depth)
        return ANYTHING

    def _choice(self, condition: str, then: str, otherwise: str, depth: int) -> Outcomes:
        found: set[Outcome] = set()
        for each in self.outcomes(condition, depth):
            found |= self.outcomes(then if each else otherwise, depth) if isinstance(each, bool) else {each}
        return frozenset(found)

    def _comparison(self, left: str, operator: str, right: str, *, depth: int) -> Outcomes:
        if operator not in _IDENTITY:
            lacking = any(isinstance(self._known(side), Special) for side in (left, right))
            return frozenset(Special) if lacking else ANYTHING
        if not parts_of(right).references and isinstance(wanted := self._known(right), bool):
            same = {each is wanted for each in self.outcomes(left, depth)}
            # A number counts as a condition, but is not identical to one.
            return frozenset(each == _IDENTITY[operator] for each in same | {False})
        return frozenset({True, False})


def _as_condition(value: object) -> Outcome:
    return value if isinstance(value, Special) else bool(value) if isinstance(value, int | float) else Special.ERROR


def _joined(left: Outcome, right: Outcome, decisive: bool) -> Outcome:
    """`||` where `decisive` is true, and `&&` where it is false."""
    if left is decisive or left is Special.ERROR:
        return left
    return left if left is Special.UNDEFINED and right is (not decisive) else right
