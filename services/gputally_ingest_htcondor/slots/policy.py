"""Which jobs a slot takes, by its whole `Requirements`, and what its consumption policy charges for one."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from gputally_ingest_htcondor.classads.attributes import Attributes, expression, number, text, words
from gputally_ingest_htcondor.classads.expressions import Evaluation
from gputally_ingest_htcondor.classads.library import CannotEvaluate
from gputally_ingest_htcondor.classads.outcomes import Conditions
from gputally_ingest_htcondor.classads.syntax import parts_of, source_of
from gputally_ingest_htcondor.slots.ordinary_job import ordinary_job
from gputally_runtime.settings import Settings

RESOURCES = ("cpus", "memory", "disk", "gpus")
CONSUMPTION = tuple(f"consumption{resource}" for resource in RESOURCES)
_LIMITS = "withinresourcelimits"
_RESOURCE = re.compile(r"(?<![\w.])(?:MY\.)?(?:Cpus|Memory|Disk|GPUs)\b", re.IGNORECASE)
_USUAL_REQUIREMENTS = re.compile(r"[( ]*START[) ]*&&[( ]*WithinResourceLimits[) ]*", re.IGNORECASE)
_ROUNDING = re.compile(r"quantize\(target\.Request\w+, *\{ *\d+ *\}\)", re.IGNORECASE)
_MOST_PROJECTS = 200
_MOST_JOBS = 256
_MOST_REMEMBERED = 20_000


class Amounts(NamedTuple):
    """In the ads' own units: cores, MiB and KiB."""

    cpus: float
    memory: float
    disk: float
    gpus: float


class Policy(NamedTuple):
    takes: Literal["ordinary", "some", "none", "unknown"] = "ordinary"
    """The ordinary job; only other jobs; no job; or it could not be evaluated."""
    cause: str = ""
    """Why it is unknown."""
    projects: tuple[str, ...] = ()
    """Where it takes only some jobs: the projects whose ordinary job is one of them."""
    missing: tuple[str, ...] = ()
    """Where it takes only some jobs: what START asks for without saying whether of the machine or of the job."""
    condition: str | None = None
    """The expression by which another job may fare differently from the ordinary one."""
    cost: Amounts = Amounts(0, 0, 0, 0)
    """What the ordinary job takes from the slot."""
    consumes: bool = False
    """A consumption policy sets that cost."""
    jobs: int | None = None
    """How many ordinary jobs it takes, where the expression itself limits that."""
    names: frozenset[str] = frozenset()
    """The slot's attributes that all this depends on."""
    timed: bool = False


class Policies:
    """Most slots share their expressions and the values in them, so each such combination is evaluated once."""

    def __init__(self, settings: Settings) -> None:
        site = settings.htcondor
        self._job = ordinary_job(settings)
        self._backfill_job = self._job | {site.backfill_job_attribute.lower(): True}
        self._project = site.job_project_attribute.lower()
        self._prevent = site.prevent_jobs_attribute.lower()
        self._machines_own = {self._prevent, site.owners_attribute.lower(), site.backfill_attribute.lower(), "start"}
        self._known: dict[tuple[str, bool, bool, int], Policy] = {}

    def of(self, ad: Attributes, now: float, *, backfill: bool, partitionable: bool) -> Policy:
        job = self._backfill_job if backfill else self._job
        slot = with_room(ad)
        roots = ["requirements", *(name for name in CONSUMPTION if partitionable and name in slot)]
        try:
            reached = Evaluation(",".join(roots), slot, job)
            inputs = reached.my
            if not inputs.keys().isdisjoint((*RESOURCES, "numdynamicslots")):
                inputs["gpus"] = ad.get("gpus")
            key = repr(inputs), backfill, partitionable, int(now) * reached.timed
            if (policy := self._known.get(key)) is None:
                if len(self._known) > _MOST_REMEMBERED:
                    self._known.clear()
                policy = self._judge(inputs, job, now, partitionable)
                policy = self._known[key] = policy._replace(names=frozenset(inputs), timed=reached.timed)
        except CannotEvaluate as error:
            return Policy("unknown", str(error))
        # Where the site has closed a machine, the jobs that it still takes are the admins' own.
        heeded = policy.takes == "some" and self._prevent in reached.my
        if text(ad.get(self._prevent)) and (heeded or ad.keys().isdisjoint(("requirements", "start"))):
            return policy._replace(takes="none")
        return policy

    def _judge(self, slot: Attributes, job: Attributes, now: float, partitionable: bool) -> Policy:
        of_start = Evaluation("start", slot, {}).missing - self._machines_own
        any_job = Conditions(slot, None, now, of_start)
        outcomes = Conditions(slot, job, now).outcomes("MY.Requirements")
        if True in outcomes and len(outcomes) > 1:
            Evaluation("requirements", slot, job).value(now)  # Raises, with the cause.
        if True not in outcomes and True not in any_job.outcomes("MY.Requirements"):
            return Policy("none")
        if (cost := _cost(slot, job, now)) is None:
            return Policy("none")
        policy = Policy(cost=cost, consumes=CONSUMPTION[0] in slot, condition=_condition(slot, any_job))

        def starts(job: Attributes) -> bool:
            ads = (slot, _dynamic_slot(slot, cost)) if partitionable else (slot,)
            return all(Conditions(ad, job, now).outcomes("MY.Requirements") == {True} for ad in ads)

        if starts(job):
            return policy._replace(jobs=_jobs_in_turn(slot, job, now) if partitionable and "gpus" in slot else None)
        projects = [project for project in _words_in(slot)[:_MOST_PROJECTS] if starts(job | {self._project: project})]
        missing = () if projects else tuple(sorted(of_start - self._backfill_job.keys()))
        return policy._replace(takes="some", projects=tuple(projects), missing=missing)


def with_room(ad: Attributes) -> Attributes:
    """The slot as if it had room: a lack of that strands GPUs, which is counted apart. Trimmed ads are completed."""
    requirements = ad.get("requirements", "/Expr(START)/" if "start" in ad else True)
    if isinstance(ad.get("start"), bool) and _USUAL_REQUIREMENTS.fullmatch(expression(requirements) or ""):
        # So that the commonest slot can be judged where there is no ClassAd library.
        requirements = ad["start"] and (_is_only_room(expression(ad.get(_LIMITS)) or "") or requirements)
    limits = ad.get(_LIMITS, True)
    return ad | {"requirements": requirements, _LIMITS: _roomy(limits) if isinstance(limits, str) else limits}


@lru_cache(maxsize=256)
def _is_only_room(limits: str) -> bool:
    """Whether it is the WithinResourceLimits that a startd writes by itself."""
    try:
        parts = parts_of(limits)
    except CannotEvaluate:
        return False
    own = {name for scope, name in parts.references if scope == "my"}
    others = {name for scope, name in parts.references if scope != "my"}
    usual = ("request", "_condor_request", "catalog", "mappingmethod")
    constants = parts.numbers <= {"0", "1"} and "false" not in limits.lower()
    return own == set(RESOURCES) and constants and all(name.startswith(usual) for name in others)


@lru_cache(maxsize=256)
def _roomy(limits: str) -> str:
    """A site's own figures, such as memory to keep back, must meet the slot's real amounts."""
    if _is_only_room(expression(limits) or ""):
        return "/Expr(true)/"
    return limits if re.search(r"\b(?![01]\b)\d", limits) else _RESOURCE.sub(str(2**50), limits)


def _cost(slot: Attributes, job: Attributes, now: float) -> Amounts | None:
    """None if the consumption policy gives no amount, and so matches no job."""
    amounts = []
    for resource, name in zip(RESOURCES, CONSUMPTION, strict=True):
        amount = number(Evaluation(name, slot, job).value(now) if name in slot else job[f"request{resource}"])
        if amount is None or amount < 0:
            return None
        amounts.append(amount)
    return Amounts(*amounts)


def _dynamic_slot(slot: Attributes, cost: Amounts) -> Attributes:
    """The slot that is made for a job. It must take the job too, and has only what the job was given."""
    own = {"slottype": "Dynamic", "dynamicslot": True, "partitionableslot": None, "numdynamicslots": None}
    return slot | own | dict(zip(RESOURCES, cost, strict=True))


def _condition(slot: Attributes, any_job: Conditions) -> str | None:
    # The counts already say whether a job has room, unless the site has its own rule for that.
    limits = {} if _RESOURCE.search(source_of(slot.get(_LIMITS))) else {_LIMITS: True}
    if Conditions(slot | limits, None, any_job.now, any_job.job_names).outcomes("MY.Requirements") != {True}:
        return text(expression(slot.get("start")) or expression(slot["requirements"]))
    sources = (source_of(slot[name]) for name in CONSUMPTION[:2] if name in slot)
    return next((text(source) for source in sources if not _ROUNDING.fullmatch(source)), None)


def _jobs_in_turn(slot: Attributes, job: Attributes, now: float) -> int | None:
    """Each job that starts changes the slot's ad, and an expression that reads its amounts may then say no."""
    for started in range(1, min(int(number(slot["gpus"]) or 0), _MOST_JOBS)):
        if (cost := _cost(slot, job, now)) is None:
            return started - 1
        changes = zip((*RESOURCES, "numdynamicslots"), (*cost, -1), strict=True)
        slot = slot | {name: left - taken for name, taken in changes if (left := number(slot.get(name))) is not None}
        # A policy that takes all that is left would charge the next job nothing.
        used_up = any(name in slot and (number(slot[name]) or 0) <= 0 for name in RESOURCES)
        if used_up or Conditions(slot, job, now).outcomes("MY.Requirements") != {True}:
            return started
    return None


def _words_in(slot: Attributes) -> list[str]:
    strings = [string for name in slot if name != _LIMITS for string in parts_of(source_of(slot[name])).strings]
    found = [word for string in strings for word in (*words(string), *re.findall(r"[\w.-]+", string))]
    return list(dict.fromkeys(word for word in found if re.fullmatch(r"[\w.:/@+-]{1,200}", word)))
