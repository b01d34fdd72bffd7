"""Wait estimates."""

from datetime import UTC, datetime

from benchmarks.wait_estimates import CATALOGUE, LEAST_COVERED, backtest, demo_waits
from gputally.fit import JobShape
from gputally_core.views.waits import Likeness, PastWaits


def like(source="prod", **shape):
    return Likeness.of(source, JobShape(**shape), CATALOGUE)


def figures(past, **shape):
    found = past.estimate(like(**shape))
    return found and (found.p50_seconds, found.p90_seconds, found.samples)


def test_the_bound_is_the_90th_percentile_and_one_standard_error():
    past = PastWaits((like(), 60 * minutes, 1) for minutes in range(1, 101))
    assert figures(past) == (50 * 60, 93 * 60, 100)


def test_too_few_samples_give_no_estimate_and_jobs_that_did_not_wait_are_no_samples():
    assert figures(PastWaits([(like(), 600, 29), (like(), 2, 5000)])) is None
    assert figures(PastWaits([(like(), 600, 30), (like(), 2, 5000)])) == (600, 600, 30)


def test_the_most_alike_jobs_count_but_never_those_of_another_source_kind_or_size():
    h100, l40 = like(gpus=4, model="NVIDIA-H100-80GB-HBM3"), like(gpus=3, model="l40")
    past = PastWaits([(h100, 9000, 40), (l40, 60, 50), (like(gpus=4, backfill=True), 500, 30)])
    assert figures(past, gpus=4, model="h100") == (9000, 9000, 40)
    assert figures(past, gpus=4, backfill=True) == (500, 500, 30)
    assert figures(past, gpus=4, model="A100") == (60, 9000, 90)
    assert figures(past, gpus=4, priority=7) == (500, 9000, 120)
    assert [figures(past, **other) for other in ({"gpus": 5}, {"gpus": 4, "kind": "partition"})] == [None, None]
    assert past.estimate(like("other", gpus=4)) is None


def test_out_of_sample_the_bound_holds_on_the_demos_history():
    score = backtest(list(demo_waits(datetime(2026, 6, 1, tzinfo=UTC), 20)))
    assert score.estimated > 50
    assert score.covered >= LEAST_COVERED
