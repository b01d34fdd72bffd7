"""Tries one kind of job on one slot after another."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from gputally_core.states.usage import rounded_up
from gputally_ingest_htcondor.classads.attributes import Attributes, expression, lowered, number, version_of
from gputally_ingest_htcondor.classads.library import CannotEvaluate
from gputally_ingest_htcondor.classads.syntax import source_of
from gputally_ingest_htcondor.matching.expressions import Expressions, clauses_of, too_costly
from gputally_ingest_htcondor.matching.places import Place, Unit
from gputally_ingest_htcondor.slots.policy import RESOURCES
from gputally_ingest_htcondor.submit.job_ads import Kind
from gputally_ingest_htcondor.submit.statements import version_in
from gputally_runtime.settings import Settings

REASONS = {"cpus": "cpu", "memory": "memory", "disk": "disk"}
_DISK_STEP_KIB = 1024
_EXACT_DISK_SINCE = (25, 14)
"""An older startd gives a slot a fraction of its disk, which comes to one step more."""
# What condor_submit writes for each request. These are compared apart, to tell a busy slot from an unfit one.
_AMOUNT_CLAUSE = re.compile(
    r"(?:versionGE\(split\(TARGET\.CondorVersion\)\[1\], ?\"[\d.]+\"\) \|\| \()?TARGET\.(\w+) >= Request\1\)?"
    r"|countMatches\(MY\.RequireGPUs, ?TARGET\.AvailableGPUs\) >= RequestGPUs",
    re.IGNORECASE,
)
_REQUEST = re.compile(r"request([^_].+)")

Amounts = dict[str, float]


class Miss(NamedTuple):
    reason: str
    detail: str = ""
    """The clause that fails, the resource that is lacking, or the cause of doubt."""
    where: str = ""
    """For a clause: `gpu` if it is about one GPU, and `dynamic` if only the job's own slot refuses it."""
    has: float = 0
    needs: float = 0
    never: bool = False
    """It would fail on the empty slot too."""


@dataclass
class Room:
    """What the jobs placed so far have taken from one machine."""

    evicting: bool = False
    units: set[tuple[str, int, bool]] = field(default_factory=set)
    amounts: dict[Place, Amounts] = field(default_factory=dict)

    def free(self, place: Place) -> list[Unit]:
        units = place.idle + place.evictable if self.evicting else place.idle
        return [unit for unit in units if _identity(unit, place) not in self.units] if self.units else units

    def ad(self, place: Place) -> Attributes:
        """A backfill slot has only what the primary slots leave."""
        taken = [used for each, used in self.amounts.items() if each is place or (place.backfill and not each.backfill)]
        changes: Attributes = {}
        for used in taken:
            for name, amount in used.items():
                if (left := number(changes.get(name, place.ad.get(name)))) is not None:
                    changes[name] = left - amount
        if taken and "availablegpus" in place.ad:
            changes["availablegpus"] = [unit.properties for unit in self.free(place)]
        return place.ad | changes if changes else place.ad

    def take(self, place: Place, cost: Amounts, units: list[Unit]) -> None:
        self.units.update(_identity(unit, place) for unit in units)
        used = self.amounts.setdefault(place, {})
        for name, amount in (cost | {"numdynamicslots": -1}).items():
            used[name] = used.get(name, 0) + (int(amount) if amount == int(amount) else amount)


def _identity(unit: Unit, place: Place) -> tuple[str, int, bool]:
    """Static slots that share a card each have a share of their own."""
    return unit.device, unit.nth if place.partitionable else id(place), place.partitionable


class Matcher:
    def __init__(self, expressions: Expressions, memory_step: int) -> None:
        self.expressions = expressions
        self.job = job = expressions.job
        self._steps = {"cpus": 1, "memory": memory_step, "disk": _DISK_STEP_KIB}
        self.clauses = [
            c for c in clauses_of(source_of(job.get("requirements", True))) if not _AMOUNT_CLAUSE.fullmatch(c)
        ]
        self.gpu_clauses = clauses_of(source_of(job["requiregpus"])) if job.get("requiregpus") is not None else []
        self._resources = [
            found[1]
            for name, value in job.items()
            if (found := _REQUEST.fullmatch(name)) and (found[1] in RESOURCES or type(value) in (int, float))
        ]
        self._settled: set[Place] = set()
        self._failed_clauses: dict[tuple[Place, str], str | None] = {}

    def start(self, place: Place, room: Room) -> Miss | list[Unit]:
        """Takes one job's share from `room`, and gives its GPUs. Or says why the job does not start there."""
        try:
            return self._start(place, room)
        except CannotEvaluate as error:
            return Miss("unknown", str(error))

    def _start(self, place: Place, room: Room) -> Miss | list[Unit]:
        ad, settled = room.ad(place), place in self._settled
        self.expressions.changing = False
        if not settled and (miss := self._unfit(place, ad)):
            return miss
        wanted = self._requests(ad)
        gpus = math.ceil(wanted.get("gpus", 0))
        if not settled and (miss := self._lacking_gpus(place, gpus) or self._closed(place, ad, wanted)):
            return miss
        if (cost := self._cost(place, ad, wanted)) is None:
            return Miss("start", "its consumption policy", never=True)
        gpus = max(gpus, math.ceil(cost.get("gpus", 0))) if place.partitionable else gpus
        free = self._suitable(place, room.free(place))
        if len(free) < gpus or place.claimed or (place in room.amounts and not place.partitionable):
            if place.in_doubt:
                return Miss("unknown", "there is no current evidence of what is idle there")
            evictable = 0 if room.evicting else len(self._suitable(place, place.evictable))
            enough = evictable and len(free) + evictable >= gpus
            return Miss("held_by_backfill" if enough else "busy", has=len(free), needs=gpus)
        if miss := self._short(place, ad, wanted, cost):
            return miss
        if (
            place.partitionable
            and self.expressions.changing
            and (miss := self._refused_by_own_slot(ad, cost, free[:gpus]))
        ):
            return miss
        if not self.expressions.changing:
            self._settled.add(place)
        room.take(place, cost, free[:gpus])
        return free[:gpus]

    def never_on(self, place: Place) -> Miss | None:
        """What the job asks for that this slot lacks even when it is empty. The slot's own policy may change."""
        empty = _emptied(place)
        try:
            miss = self._unfit(place, empty)
            wanted = self._requests(empty)
            miss = miss or self._lacking_gpus(place, math.ceil(wanted.get("gpus", 0)))
        except CannotEvaluate:
            return None
        if not miss and 0 < empty["disk"] < wanted.get("disk", 0):
            return Miss("disk", "disk", needs=wanted["disk"], never=True)
        return miss if miss and miss.never and not place.in_doubt else None

    def _suitable(self, place: Place, units: list[Unit]) -> list[Unit]:
        return [unit for unit in units if not self._failed_clause(place, unit)] if self.gpu_clauses else units

    def _failed_clause(self, place: Place, unit: Unit) -> str | None:
        """The first clause of RequireGPUs that this GPU fails."""
        if (key := (place, unit.device)) not in self._failed_clauses:
            own = place.ad | lowered(unit.properties or {})
            failed = (clause for clause in self.gpu_clauses if not self.expressions.gpu_meets(clause, own))
            self._failed_clauses[key] = next(failed, None) if unit.properties else self.gpu_clauses[0]
        return self._failed_clauses[key]

    def _unfit(self, place: Place, ad: Attributes) -> Miss | None:
        for clause in self.clauses:
            if not self.expressions.job_accepts(clause, ad):
                if self.expressions.changing and self.expressions.job_accepts(clause, _emptied(place)):
                    return Miss("busy", clause)
                if "my.filesystemdomain" in clause.lower() and "filesystemdomain" not in self.job:
                    raise CannotEvaluate("it is not known whether it shares files with the submitting machine")
                if "arch" not in ad:  # Every startd gives it, so the ad was saved with only some attributes.
                    raise CannotEvaluate("its ad has no Arch. Save the ads with all their attributes")
                return Miss("requirements", clause, never=True)
        return None

    def _requests(self, ad: Attributes) -> Amounts:
        wanted = {}
        for name in self._resources:
            value = self.job[f"request{name}"]
            if expression(value) or value is True:
                value = self.expressions.of_job(f"MY.request{name}", ad)
            if (type(value) is not int and type(value) is not float) or not 0 <= value < math.inf:
                raise CannotEvaluate(f"request_{name[:40]} does not come to a number of 0 or more")
            wanted[name] = value
        return wanted

    def _lacking_gpus(self, place: Place, gpus: int) -> Miss | None:
        suitable = self._suitable(place, place.units)
        if len(suitable) >= gpus:
            return None
        if not suitable or len(place.units) >= gpus:
            if place.in_doubt and not any(unit.properties for unit in place.units):
                raise CannotEvaluate("the properties of its GPUs are not known")
            clause = next(filter(None, (self._failed_clause(place, unit) for unit in place.units)))
            return Miss("requirements", clause, "gpu", never=True)
        return Miss("too_small", has=len(suitable), needs=gpus, never=True)

    def _closed(self, place: Place, ad: Attributes, wanted: Amounts) -> Miss | None:
        for name in wanted.keys() - RESOURCES:
            if wanted[name] > (number(ad.get(name)) or 0):
                never = wanted[name] > place.total(name)
                return Miss("requirements" if never else "busy", f"TARGET.{name} >= {wanted[name]:g}", never=never)
        if place.blocked and place.blocked != "start_false":
            return Miss("unavailable", place.blocked)
        if not self.expressions.slot_accepts("MY.Requirements", ad):
            if self.expressions.changing and self.expressions.slot_accepts("MY.Requirements", _emptied(place)):
                return Miss("busy", "its START expression")
            return Miss("start", self._refusing_clause(ad))
        return Miss("unavailable", place.blocked) if place.blocked else None

    def _refusing_clause(self, ad: Attributes, source: str = "Requirements", depth: int = 0) -> str:
        name = source.lower().removeprefix("my.")
        if depth < 10 and (inner := expression(ad.get(name))):
            failing = (clause for clause in clauses_of(inner) if not self.expressions.slot_accepts(clause, ad))
            return self._refusing_clause(ad, next(failing, inner), depth + 1)
        return "false" if name in ("requirements", "start") else source

    def _cost(self, place: Place, ad: Attributes, wanted: Amounts) -> Amounts | None:
        """None if a consumption policy gives no amount."""
        if not place.partitionable:
            return wanted
        cost = dict(wanted)
        for name in RESOURCES:
            if f"consumption{name}" in ad:
                if (amount := number(self.expressions.of_slot(f"MY.consumption{name}", ad))) is None or amount < 0:
                    return None
                cost[name] = amount
            elif name in self._steps:
                asked = max(1, math.ceil(wanted.get(name, 0)))
                rounded = rounded_up(asked, self._steps[name])
                if name == "disk" and version_in(version_of(ad)) < _EXACT_DISK_SINCE:
                    rounded += _DISK_STEP_KIB
                cost[name] = max(asked, min(rounded, number(ad.get(name)) or 0))
        return cost

    def _short(self, place: Place, ad: Attributes, wanted: Amounts, cost: Amounts) -> Miss | None:
        for name in cost:
            needs, left = max(cost[name], wanted.get(name, 0)), number(ad.get(name))
            if name == "gpus":
                continue
            if left is None and name in REASONS:
                raise CannotEvaluate(f"its ad does not say how much {REASONS[name]} is left")
            if (left or 0) < needs:
                reason = REASONS.get(name, "busy")
                detail = name if name in REASONS else f"TARGET.{name} >= {needs:g}"
                return Miss(reason, detail, has=max(0, left or 0), needs=needs, never=place.total(name) < needs)
        return None

    def _refused_by_own_slot(self, ad: Attributes, cost: Amounts, units: list[Unit]) -> Miss | None:
        """The dynamic slot, which has only what the job was given, must take it too. The job is not asked again."""
        own = ad | cost | {f"totalslot{name}": amount for name, amount in cost.items()}
        own |= {"slottype": "Dynamic", "dynamicslot": True, "partitionableslot": None, "numdynamicslots": None}
        own["availablegpus"] = [unit.properties for unit in units]
        if not self.expressions.slot_accepts("MY.Requirements", own):
            return Miss("start", self._refusing_clause(own), "dynamic")
        return None


def matcher_for(kind: Kind, now: float, settings: Settings) -> Matcher:
    """Adds to `kind.unknown` what will not be evaluated."""
    kind.unknown |= too_costly(kind.ad)
    if kind.count > 1:
        kind.unknown["procid"] = "the answer depends on ProcId, which differs from job to job"
    job, unknown = dict(kind.ad), dict(kind.unknown)
    # These two are split into clauses and never looked up by name, so their one clause leads to the cause.
    for name in unknown.keys() & {"requirements", "requiregpus"}:
        job[name], job[f"{name}_"], unknown[f"{name}_"] = f"/Expr({name}_)/", True, unknown[name]
    expressions = Expressions(job, unknown, now, hide_names=settings.hide_names)
    return Matcher(expressions, settings.htcondor.memory_quantum_mb)


def _emptied(place: Place) -> Attributes:
    empty: Attributes = {name: place.total(name) for name in REASONS}
    empty |= {
        "gpus": len(place.units),
        "numdynamicslots": 0,
        "availablegpus": [unit.properties for unit in place.units],
    }
    return place.ad | empty
