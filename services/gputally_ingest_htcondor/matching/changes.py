"""Jobs that are one change away from a job that cannot start. They are only candidates: each is matched in turn."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gputally_ingest_htcondor.classads.attributes import Attributes, number, words
from gputally_ingest_htcondor.classads.syntax import parts_of, source_of
from gputally_ingest_htcondor.matching.matcher import Matcher
from gputally_ingest_htcondor.matching.reasons import Missed, names_in, nearest
from gputally_ingest_htcondor.submit.job_ads import OWN_REQUIREMENTS

_MOST_TRIES = 4
_UNITS = {"cpus": "", "memory": "MB", "disk": "KB"}
_WHO_THE_USER_IS = ("owner", "user", "acct", "accounting", "x509", "auth", "request")


class Change(NamedTuple):
    advice: str
    attributes: Attributes


def changes(matcher: Matcher, misses: Missed, copies: int, *, hide_names: bool) -> list[list[Change]]:
    """For each sort of change, the choices to try, nearest first."""
    missed = nearest(misses)
    sorts = [_less(resource, missed, copies) for resource in _UNITS]
    sorts += [_fewer_gpus(matcher.job, missed), _other_gpus(missed)]
    sorts += [] if hide_names else [_fewer_requirements(matcher, missed), _attribute_for_start(missed)]
    return [list({each.advice: each for each in choices}.values())[:_MOST_TRIES] for choices in sorts]


def _less(resource: str, missed: Missed, copies: int) -> Iterator[Change]:
    most = max((miss.has for _, miss in missed if miss.detail == resource), default=0)
    for share in sorted({1, 2, copies}):
        if (left := math.floor(most / share)) >= 1:
            step = {"cpus": 1, "memory": 1024, "disk": 2**20}[resource]
            written = f"{left}{_UNITS[resource]}"
            if left >= step > 1:
                left, written = left // step * step, f"{left // step}GB"
            yield Change(f"Write request_{resource} = {written}", {f"request{resource}": left})


def _fewer_gpus(job: Attributes, missed: Missed) -> Iterator[Change]:
    wanted = int(number(job.get("requestgpus")) or 0)
    counts = {min(wanted - 1, len(place.idle)) for place, _ in missed} | {wanted // 2, min(wanted - 1, 1)}
    for count in sorted((count for count in counts if count > 0), reverse=True):
        yield Change(f"Write request_gpus = {count}", {"requestgpus": count})


def _other_gpus(missed: Missed) -> Iterator[Change]:
    if any(miss.where == "gpu" for _, miss in missed):
        yield Change(
            "Take another model, by leaving out require_gpus and the gpus_minimum commands", {"requiregpus": None}
        )


def _fewer_requirements(matcher: Matcher, missed: Missed) -> Iterator[Change]:
    for clause in dict.fromkeys(miss.detail for _, miss in missed if miss.detail in matcher.clauses):
        if len(clause) < 200 and clause in str(matcher.job.get(OWN_REQUIREMENTS, clause)):
            rest = " && ".join(f"({each})" for each in matcher.clauses if each != clause) or "true"
            yield Change(f"Leave out the requirement {clause}", {"requirements": f"/Expr({rest})/"})


def _attribute_for_start(missed: Missed) -> Iterator[Change]:
    """It never suggests that the user pass for someone else, or join a project."""
    refusals = {miss.detail: place for place, miss in missed if miss.reason == "start" and not place.backfill}
    for clause, place in list(refusals.items())[:_MOST_TRIES]:
        for name in names_in(clause):
            if name.lower() not in place.ad and not name.lower().startswith((*_WHO_THE_USER_IS, "project")):
                values: list[object] = [word for string in parts_of(clause).strings for word in words(string)]
                for value in values[:_MOST_TRIES] or [True]:
                    yield Change(f"If it is true of the job, write +{name} = {source_of(value)}", {name.lower(): value})
