"""Finds the waiting jobs whose own requirements no machine meets."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import tee

from gputally.demand import WaitingJob
from gputally_ingest_htcondor.classads.attributes import Attributes
from gputally_ingest_htcondor.matching.matcher import matcher_for
from gputally_ingest_htcondor.matching.places import Place
from gputally_ingest_htcondor.matching.reasons import Wording
from gputally_ingest_htcondor.submit.job_ads import Kind
from gputally_runtime.settings import Settings

MOST_AT_ONCE = 100
"""Each one that is hopeless is tried on every slot."""


def to_check(jobs: Iterable[WaitingJob], ads: Mapping[str, Attributes]) -> dict[str, Attributes]:
    """The ads of those that have waited longest, by id."""
    oldest_first = sorted(jobs, key=lambda job: job.since.timestamp() if job.since else 0)
    return dict([(job.id, ads[job.id]) for job in oldest_first if "requirements" in ads.get(job.id, ())][:MOST_AT_ONCE])


def causes(
    jobs: Mapping[str, Attributes], places: Iterator[Place], now: float, settings: Settings
) -> dict[str, str | None]:
    """Why each can never start, or None. Most jobs suit one of the first slots, so `places` is read only as needed."""
    [shared] = tee(places, 1)
    return {job_id: _cause(ad, copy(shared), now, settings) for job_id, ad in jobs.items()}


def marked(jobs: Iterable[WaitingJob], found: Mapping[str, str | None]) -> list[WaitingJob]:
    return [job.model_copy(update={"never": found[job.id]}) if found.get(job.id) else job for job in jobs]


def _cause(job: Attributes, places: Iterator[Place], now: float, settings: Settings) -> str | None:
    matcher, misses = matcher_for(Kind(job, 1), now, settings), []
    for place in places:
        if not (miss := matcher.never_on(place)):
            return None
        misses.append((place, miss))
    # Too few GPUs everywhere shows in the job's shape, and is reported from that.
    if all(miss.reason == "too_small" for _, miss in misses):
        return None
    nearest = Wording(job, settings.hide_names, own_job=False).why_not(misses)[0].message
    return f"no machine can ever take it. {nearest}"
