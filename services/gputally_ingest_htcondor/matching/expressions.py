"""Evaluates one job's expressions against many slots. Slots are much alike, so each result is remembered."""

import re
from functools import lru_cache

from gputally_ingest_htcondor.classads.attributes import Attributes, expression
from gputally_ingest_htcondor.classads.expressions import Evaluation
from gputally_ingest_htcondor.classads.library import CannotEvaluate
from gputally_ingest_htcondor.classads.outcomes import ANYTHING, Conditions
from gputally_ingest_htcondor.classads.syntax import DEEPEST, parts_of, source_of, split

CHANGING = frozenset({"cpus", "memory", "disk", "gpus", "availablegpus", "numdynamicslots", "slottype"})
CHANGING |= {"dynamicslot", "partitionableslot", "totalslotcpus", "totalslotmemory", "totalslotdisk", "totalslotgpus"}
"""What differs after a job has started, and in the dynamic slot that is made for it."""
_NAMES_PEOPLE = re.compile(
    r"child|remote|accounting|acct|client|globaljobid|jobid|start$|rank$|requirements$|\w*reason$"
)
# The library cannot be interrupted, and these can be made to work for hours in a few lines.
_COSTLY = frozenset({"evalineachcontext", "join", "regexps", "replace", "replaceall", "unparse"})
_WEIGHTS = {"regexp": 100, "regexpmember": 300, "stringlist_regexpmember": 300, "countmatches": 1000}
_HEAVIEST = 3000
_RISKY = re.compile(r'\[\s*\w+\s*=(?![=?!])|regexp\w*\s*\(\s*(?!"(?:[^"\\]|\\.)*+"\s*,|\s)', re.IGNORECASE)
_REPEATED_GROUP = re.compile(r"\)[*+{]")

Names = tuple[str, ...]


@lru_cache(maxsize=1024)
def clauses_of(source: str) -> list[str]:
    """The conditions that must all hold, without their brackets."""
    source = source.strip()
    if len(split(source, "||", "?", "?:")) > 1:
        return [source]
    if len(parts := split(source, "&&")) > 1:
        return [clause for part in parts[::2] for clause in clauses_of(part)]
    enclosed = source.startswith("(") and split(source, ")")[1:] == [")", ""]
    return clauses_of(source[1:-1]) if enclosed else [source]


def too_costly(job: Attributes) -> dict[str, str]:
    """The job's attributes that are not given to the library, and why."""
    weights: dict[str, float] = {}

    def weight(name: str, depth: int) -> float:
        if name not in weights:
            weights[name] = _HEAVIEST + 1
            source = source_of(job[name])
            if not expression(job[name]):
                weights[name] = len(source) / 20
            elif depth < DEEPEST / 4:
                parts = parts_of(source)
                patterns = parts.strings if "regexp" in source.lower() else ()
                if not (parts.calls & _COSTLY or _RISKY.search(source) or any(map(_backtracks, patterns))):
                    calls = sum(source.lower().count(call) * _WEIGHTS.get(call, 0) for call in parts.calls)
                    inner = (weight(n, depth + 1) for scope, n in parts.references if scope != "target" and n in job)
                    weights[name] = parts.size / 2 + len(source) / 20 + calls + sum(inner)
        return weights[name]

    found = {}
    for name in job:
        try:
            heavy = weight(name, 0) > _HEAVIEST
        except CannotEvaluate:
            heavy = True
        if heavy:
            found[name] = f"the job's attribute {name[:40]} refers to itself, or is too costly to evaluate"
    return found


def _backtracks(pattern: str) -> bool:
    return bool(_REPEATED_GROUP.search(pattern)) or sum(map(pattern.count, "*+{")) > 6 or pattern.count("?") > 8


class Expressions:
    """Its methods raise `CannotEvaluate` with a message that is a whole clause."""

    def __init__(self, job: Attributes, unknown: dict[str, str], now: float, *, hide_names: bool) -> None:
        self.job = job
        self.used: set[str] = set()
        """The job's attributes that any result depended on."""
        self.changing = False
        """Set when a result depends on what changes as jobs start."""
        self._unknown = unknown
        self._now = now
        self._hide_names = hide_names
        self._reached: dict[object, Names] = {}
        self._results: dict[object, object] = {}

    def of_job(self, source: str, slot: Attributes) -> object:
        return self._value(source, slot, in_slot=False, jobs_own=True)

    def of_slot(self, source: str, slot: Attributes) -> object:
        return self._value(source, slot, in_slot=True, jobs_own=False)

    def job_accepts(self, source: str, slot: Attributes) -> bool:
        return _is_true(self.of_job(source, slot))

    def slot_accepts(self, source: str, slot: Attributes) -> bool:
        return _is_true(self.of_slot(source, slot))

    def gpu_meets(self, source: str, gpu_and_slot: Attributes) -> bool:
        """RequireGPUs is evaluated inside the GPU's nested ad. There MY is the GPU and its slot, and TARGET the job."""
        return _is_true(self._value(source, gpu_and_slot, in_slot=True, jobs_own=True))

    def _value(self, source: str, slot: Attributes, *, in_slot: bool, jobs_own: bool) -> object:
        """A slot that agrees with an earlier one in all that the expression reached there gives the same result."""
        question = source, in_slot, jobs_own
        names = self._reached.get(question, ())
        if (key := (question, names, _values_of(names, slot))) not in self._results:
            value, names = self._evaluated(source, slot, in_slot, jobs_own)
            self._reached[question], key = names, (question, names, _values_of(names, slot))
            self._results[key] = value
        self.changing |= not CHANGING.isdisjoint(names)
        return self._results[key]

    def _evaluated(self, source: str, slot: Attributes, in_slot: bool, jobs_own: bool) -> tuple[object, Names]:
        try:
            found = Evaluation(source, slot, self.job) if in_slot else Evaluation(source, self.job, slot)
        except CannotEvaluate as error:
            raise _in_whose(error, jobs_own) from None
        of_job, of_slot = (found.target, found.my) if in_slot else (found.my, found.target)
        if cause := next((self._unknown[name] for name in of_job if name in self._unknown), None):
            raise CannotEvaluate(cause)
        if self._hide_names:
            self._refuse_to_name_people([source] * jobs_own, of_job, of_slot)
        self.used.update(of_job)
        names = tuple(sorted(found.names))
        if (key := ((source, in_slot, jobs_own), names, _values_of(names, slot))) in self._results:
            return self._results[key], names
        try:
            return found.value(self._now), names
        except CannotEvaluate as error:
            # The rest of a policy may settle it, whatever a function that only the pool has would give.
            partly = not jobs_own and found.foreign_call
            outcomes = Conditions(slot, self.job, self._now).outcomes(source) if partly else ANYTHING
            if True in outcomes and len(outcomes) > 1:
                raise _in_whose(error, jobs_own) from None
            return True in outcomes, names

    def _refuse_to_name_people(self, sources: list[str], of_job: Attributes, of_slot: Attributes) -> None:
        """Else a job could ask, one guess at a time, who holds a machine."""
        for source in (*sources, *filter(None, map(expression, of_job.values()))):
            for _, name in parts_of(source).references:
                if _NAMES_PEOPLE.match(name) and (name in of_slot or name not in self.job):
                    raise CannotEvaluate("the job asks about who uses a machine, and names are hidden here")


def _values_of(names: Names, slot: Attributes) -> str:
    return repr([slot.get(name, ...) for name in names])


def _in_whose(error: CannotEvaluate, jobs_own: bool) -> CannotEvaluate:
    return CannotEvaluate(f"an expression of the {'job' if jobs_own else 'slot'} {error}")


def _is_true(value: object) -> bool:
    return isinstance(value, int | float) and bool(value)
