"""Puts into plain words why slots do not take a job."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from gputally.fit import WhyNot
from gputally_core.wording import counted, listed, size, unavailable_because
from gputally_ingest_htcondor.classads.attributes import Attributes, expression, lowered
from gputally_ingest_htcondor.classads.syntax import parts_of, source_of
from gputally_ingest_htcondor.matching.matcher import Miss
from gputally_ingest_htcondor.matching.places import Place
from gputally_ingest_htcondor.submit.job_ads import SUBMITTERS_ARCH
from gputally_schedulers.verdicts import stop

# The nearest miss first.
_ORDER = (
    "unknown",
    "held_by_backfill",
    "cpu",
    "memory",
    "disk",
    "busy",
    "unavailable",
    "start",
    "too_small",
    "requirements",
)
_MOST_REASONS = 10
_LONGEST_CLAUSE = 200
_BYTES = {"memory": 2**20, "disk": 2**10}

Missed = list[tuple[Place, Miss]]


def amount(resource: str, value: float) -> str:
    return size(int(value * _BYTES[resource])) if resource in _BYTES else f"{value:g}"


def nearest(misses: Missed) -> Missed:
    """Each machine's nearest miss, nearest first. A backfill slot that refuses the job is not meant for it."""

    def distance(pair: tuple[Place, Miss]) -> tuple[bool, float]:
        place, miss = pair
        # A slot that could never hold the job is a worse choice than one that is only busy.
        rank = max(_ORDER.index(miss.reason), _ORDER.index("busy") + 0.5 if miss.never else 0)
        return place.backfill and miss.reason in ("start", "unavailable"), rank

    best: dict[str, tuple[Place, Miss]] = {}
    for place, miss in sorted(misses, key=distance):
        best.setdefault(place.machine, (place, miss))
    return list(best.values())


@dataclass(frozen=True)
class Wording:
    job: Attributes
    hide_names: bool
    own_job: bool
    """The asker wrote the job, so its text is no secret from them."""
    macros: Collection[str] = ()

    def why_not(self, misses: Missed) -> list[WhyNot]:
        groups: dict[tuple[str, str, str, bool], Missed] = defaultdict(list)
        for place, miss in nearest(misses):
            detail = "" if self.hide_names and miss.reason == "start" else miss.detail
            groups[miss.reason, detail, miss.where, miss.never].append((place, miss))
        reasons = [
            WhyNot(
                reason=key[0],
                nodes=len(alike),
                message=self._message(alike),
                examples=[p.machine for p, _ in alike[:3]],
            )
            for key, alike in list(groups.items())[:_MOST_REASONS]
        ]
        if reasons and reasons[0].reason == "too_small":
            most = counted(int(max(miss.has for _, miss in misses if miss.reason == "too_small")), "GPU")
            among = " that meets the job's requirements" if len(reasons) > 1 else ""
            message = f"No machine{among} gives one job more than {most}. Lower request_gpus"
            reasons[0] = reasons[0].model_copy(update={"reason": "too_large", "message": message})
        return reasons or [stop("no_nodes", "No GPU machine is known")]

    def _message(self, alike: Missed) -> str:
        miss, one = alike[0][1], len(alike) == 1
        machines, has, s = counted(len(alike), "machine"), "has" if one else "have", "s" if one else ""
        are = "is" if one else "are"
        gpus = counted(int(miss.needs), "suitable GPU" if "requiregpus" in self.job else "GPU")
        match miss.reason:
            case "unknown":
                return f"{machines} might take the job, but {miss.detail}"
            case "held_by_backfill":
                return f"{machines} would have {gpus} if backfill work were evicted"
            case "cpu" | "memory" | "disk":
                most = max(place.total(miss.detail) if miss.never else each.has for place, each in alike)
                noun = "CPU" if miss.reason == "cpu" else f"of {miss.reason}"
                when = "even when empty" if miss.never else "left"
                left = f"at most {amount(miss.detail, most)} {noun}" if most else f"no {noun.removeprefix('of ')}"
                return (
                    f"The job takes {amount(miss.detail, miss.needs)} {noun} (request_{miss.detail}). "
                    f"{machines} {has} {'' if miss.never else 'GPUs idle, but '}{left} {when}"
                )
            case "busy" if miss.detail:
                return f"{machines} {are} too busy to meet {self._clause(miss.detail)}"
            case "busy":
                return f"{machines} {are} busy, without {gpus} idle"
            case "unavailable":
                return f"{machines} {has} GPUs unavailable: {unavailable_because(miss.detail)}"
            case "too_small":
                return f"{machines} {has} fewer than {gpus} in one slot"
            case "start":
                return f"{machines} refuse{s} the job{self._about_start(alike)}"
        return self._about_requirements(alike, f"{machines} fail{s}")

    def _about_start(self, alike: Missed) -> str:
        place, miss = alike[0]
        if miss.detail == "false":
            return ": START is false"
        if self.hide_names:
            return " by START, which is not shown because names are hidden"
        if miss.detail.startswith("its "):
            return f" by {miss.detail}"
        facts = []
        for name in names_in(miss.detail):
            if (key := name.lower()) in place.ad and f"target.{key}" not in miss.detail.lower():
                facts.append(f"{name} on {place.machine} is {_shown(place.ad[key])}")
            elif key in self.job:
                facts.append(f"the job's {name} is {_shown(self.job[key])}")
            else:
                facts.append(
                    f"the job has no {name}" + (f" (write +{name}, with the plus)" if key in self.macros else "")
                )
        facts = ["the job's own slot would not meet that"] if miss.where else facts
        return f": START needs {_cut(miss.detail)}" + (f", and {listed(facts)}" if facts else "")

    def _about_requirements(self, alike: Missed, fail: str) -> str:
        miss = alike[0][1]
        message = f"{fail} the job's {'GPU ' * (miss.where == 'gpu')}requirement {self._clause(miss.detail)}"
        ads = (
            [lowered(u.properties or {}) for p, _ in alike for u in p.units[:1]]
            if miss.where
            else [p.ad for p, _ in alike]
        )
        if self.hide_names and not miss.where:
            return message
        for name in [name for name in names_in(miss.detail) if name.lower() not in self.job][:2]:
            values = list(dict.fromkeys(_shown(ad[name.lower()]) for ad in ads if ad.get(name.lower()) is not None))
            if close := _close(parts_of(miss.detail).strings, values):
                return f"{message}. Did you mean {close}?"
            message += f". {name} there is {listed(sorted(values))}" if values else f". {name} is not defined there"
        return message

    def _clause(self, clause: str) -> str:
        """With the limits that the file gave by other commands written in."""
        if self.hide_names and not self.own_job and not clause.startswith("its "):
            return "(hidden)"
        limits = rf"\b(?:GPUsM(?:in|ax)\w+|MY\.{SUBMITTERS_ARCH})"
        return _cut(
            re.sub(limits, lambda name: _shown(self.job.get(name[0].lower().removeprefix("my."))), clause, flags=re.I)
        )


def names_in(clause: str) -> list[str]:
    """The first few, as they are spelt there."""
    spellings = {word.lower(): word for word in reversed(re.findall(r"\w+", clause))}
    names = list(dict.fromkeys(name for _, name in parts_of(clause).references))
    return [spellings.get(name, name)[:60] for name in names[:4]]


def _close(wanted: Iterable[str], values: list[str]) -> str | None:
    for word in (word.lower() for word in list(wanted)[:3] if 1 < len(word) < 100):
        known = {value.lower(): value for value in values[:200] if value.lower() != f'"{word}"'}
        if close := [key for key in known if word in key] or get_close_matches(f'"{word}"', known, 1, 0.8):
            return known[close[0]]
    return None


def _shown(value: object) -> str:
    return _cut(expression(value) or source_of(value), 60)


def _cut(text: str, longest: int = _LONGEST_CLAUSE) -> str:
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
