"""How long a job may wait, from the recorded waits of similar jobs. docs/waits.md has the method and its test."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple

from gputally.fit import JobShape, WaitEstimate
from gputally_core.catalogue.models import Catalogue
from gputally_core.wording import duration

DAYS = 30
SHORTEST_SECONDS = 30
"""A job that left the queue sooner did not have to wait, and says nothing about one that must."""
FEWEST_SAMPLES = 30
ENDS_BY_WAITING = frozenset(
    {"busy", "fragmented", "cpu", "memory", "disk", "job_slots", "held_by_backfill", "promised", "quota", "queue"}
)
"""The reasons that pass as other jobs end."""


class Likeness(NamedTuple):
    """Similar jobs agree in all of these fields. If there are too few such jobs, the last fields are ignored."""

    source: str
    kind: str
    size: int
    standing: tuple[bool, int]
    """Whether it is backfill, and its priority."""
    models: str

    @classmethod
    def of(cls, source: str, shape: JobShape, catalogue: Catalogue) -> "Likeness":
        standing = shape.backfill, shape.priority
        return cls(source, shape.kind, size_of(shape.gpus), standing, models_named(shape.model, catalogue))


_LEAST_ALIKE = 3


def size_of(gpus: int) -> int:
    """0 for one GPU, 1 for two, 2 for up to four, and so on."""
    return (gpus - 1).bit_length()


def models_named(spelling: str | None, catalogue: Catalogue) -> str:
    """One spelling for what a job asked for. It is empty for any model."""
    return ",".join(sorted({catalogue.identify(name).model for name in catalogue.split(spelling)})) if spelling else ""


def quantile(waits: Mapping[float, int], share: float) -> float:
    """The wait that this share of the jobs did not exceed."""
    ordered = sorted(waits)
    below = list(accumulate(map(waits.__getitem__, ordered)))
    return ordered[min(bisect_left(below, share * below[-1]), len(ordered) - 1)]


class PastWaits:
    def __init__(self, waits: Iterable[tuple[Likeness, float, int]] = ()) -> None:
        """Each sample is a sort of job, the seconds that it waited, and how many jobs did."""
        groups: dict[tuple[object, ...], Counter[float]] = defaultdict(Counter)
        for likeness, seconds, jobs in waits:
            for length in range(_LEAST_ALIKE, len(likeness) + 1) if seconds >= SHORTEST_SECONDS else ():
                groups[likeness[:length]][seconds] += jobs
        self._estimates = {
            key: _estimate(group, len(key)) for key, group in groups.items() if group.total() >= FEWEST_SAMPLES
        }

    def estimate(self, job: Likeness) -> WaitEstimate | None:
        closest_first = (job[:length] for length in range(len(job), _LEAST_ALIKE - 1, -1))
        return next((self._estimates[key] for key in closest_first if key in self._estimates), None)


def _estimate(waits: Counter[float], alike: int) -> WaitEstimate:
    samples = waits.total()
    # One standard error is added, since the 90th percentile of a few samples is often too low.
    median, bound = quantile(waits, 0.5), quantile(waits, 0.9 + math.sqrt(0.9 * 0.1 / samples))
    jobs = "similar jobs" if alike == len(Likeness._fields) else "jobs of this size"
    message = (
        f"Of {samples:,} {jobs} that had to wait in the last {DAYS} days, half waited up to {duration(median)} "
        f"in all, and 9 in 10 up to {duration(bound)}"
    )
    return WaitEstimate(p50_seconds=median, p90_seconds=bound, samples=samples, message=message)
