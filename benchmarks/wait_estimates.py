"""Tests the wait estimates out of sample: each day's jobs are predicted from the waits that had ended before that day.

The baseline is one median and one 90th percentile for the whole site, from the same waits. Pinball loss is the mean of
the losses at 50% and 90%, over the jobs that got an estimate.
"""

import argparse
import csv
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import gputally_demo
from benchmarks.results import report
from gputally.fit import JobShape
from gputally_core.views.waits import DAYS, SHORTEST_SECONDS, Likeness, PastWaits, quantile
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings

DAY = 86400
LEAST_COVERED = 0.85
CATALOGUE = load_catalogue(Settings())


class Wait(NamedTuple):
    job: Likeness
    began: float
    ended: float


class Score(NamedTuple):
    jobs: int
    estimated: int
    covered: float
    loss: float
    site_wide_loss: float


def demo_waits(end: datetime, days: int) -> Iterator[Wait]:
    """As accounting records them: a wait ends at the first look that no longer shows the job."""
    queues: dict[str, dict] = {}
    for at, seen in gputally_demo.past(Settings(), end - timedelta(days=days), end):
        before, queues[seen.source] = queues.get(seen.source, {}), {job.id: job for job in seen.waiting}
        for job in (job for job in before.values() if job.id not in queues[seen.source]):
            yield Wait(Likeness.of(seen.source, job.shape, CATALOGUE), job.since.timestamp(), at.timestamp())


def openb_waits(path: Path) -> Iterator[Wait]:
    """A pod that was deleted before it was scheduled counts, as a withdrawn job does in the history."""
    with path.open(encoding="utf-8") as file:
        for pod in (pod for pod in csv.DictReader(file) if int(pod["num_gpu"])):
            kind = "fractional" if int(pod["gpu_milli"]) < 1000 else "whole"
            shape = JobShape(gpus=int(pod["num_gpu"]), kind=kind, backfill=pod["qos"] == "BE")
            ended = float(pod["scheduled_time"] or pod["deletion_time"])
            yield Wait(Likeness.of("openb", shape, CATALOGUE), float(pod["creation_time"]), ended)


def pinball(waited: float, median: float, bound: float) -> float:
    return fmean(max(q * (waited - guess), (q - 1) * (waited - guess)) for q, guess in ((0.5, median), (0.9, bound)))


def backtest(every: list[Wait]) -> Score:
    waits = [wait for wait in every if wait.ended - wait.began >= SHORTEST_SECONDS]
    results = []
    for day in sorted({wait.began // DAY for wait in waits}):
        known = [(w.job, w.ended - w.began, 1) for w in waits if (day - DAYS) * DAY <= w.ended < day * DAY]
        past, site = PastWaits(known), Counter(seconds for _, seconds, _ in known)
        for wait in (wait for wait in waits if wait.began // DAY == day):
            if guess := past.estimate(wait.job):
                waited = wait.ended - wait.began
                ours = pinball(waited, guess.p50_seconds, guess.p90_seconds)
                theirs = pinball(waited, quantile(site, 0.5), quantile(site, 0.9))
                results.append((waited <= guess.p90_seconds, ours, theirs))
    return Score(len(waits), len(results), *map(fmean, zip(*results, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20 days of the demo's history")
    parser.add_argument("--openb", type=Path, help="openb_pod_list_default.csv of Alibaba's GPU trace")
    options = parser.parse_args()
    traces = {"the demo's history": demo_waits(datetime(2026, 6, 1, tzinfo=UTC), 20 if options.quick else 60)}
    traces |= {"Alibaba's trace": openb_waits(options.openb)} if options.openb else {}
    for name, waits in traces.items():
        score = backtest(list(waits))
        report(
            f"Wait estimates on {name}: {score.estimated:,} of {score.jobs:,} jobs that waited got one",
            f"one site-wide figure: pinball loss {score.site_wide_loss:,.1f} s",
            f"loss {score.loss:,.1f} s; the bound held for {score.covered:.1%}",
            f"a lower loss, and {LEAST_COVERED:.0%}",
            score.loss < score.site_wide_loss and score.covered >= LEAST_COVERED,
        )


if __name__ == "__main__":
    main()
