"""Recorded waits reach the answers about jobs and the report, through a real NATS and database."""

from datetime import timedelta

import pytest

from gputally.base import utc_now
from gputally.demand import WaitingJob
from gputally.fit import JobShape
from tests.accounting.history.sites import HOSTILE, START, at, node, recording
from tests.accounting.history.test_routes import accounting, answering
from tests.query.rig import Announcer, facts, running_query

FIRST_HOUR = (utc_now() - timedelta(days=3) - START) // timedelta(hours=1)


@pytest.fixture
async def query(nats, tmp_path):
    """Forty jobs waited 1 to 40 minutes for two H100, and thirty backfill jobs an hour each for two of any model."""
    with recording(tmp_path, "prod") as past:
        past.see(FIRST_HOUR, node("a"))
        past.vouch(FIRST_HOUR, FIRST_HOUR + 48)
        for number in range(40):
            began, shape = at(FIRST_HOUR + number), JobShape(gpus=2, model=("h100", "NVIDIA H100")[number % 2])
            past.recorder.waiting("prod", WaitingJob(id=f"w{number}", shape=shape, since=began, project="nlp"), began)
            past.recorder.waiting_ended("prod", f"w{number}", began + timedelta(minutes=number + 1))
        array = WaitingJob(id="array", shape=JobShape(gpus=2, backfill=True), jobs=30, project=HOSTILE)
        past.recorder.waiting("prod", array, at(FIRST_HOUR + 41))
        past.recorder.waiting_ended("prod", "array", at(FIRST_HOUR + 42))
    async with accounting(nats, tmp_path), Announcer(nats.url) as prod, running_query(nats.url) as query:
        await prod.show(facts("a", held=7))
        await query.reaches(1)
        await answering(query, "prod")
        yield query


async def test_a_no_that_waiting_can_end_has_an_estimate(query):
    async def wait(**shape):
        found = (await query.get("/v1/fit", **shape))["wait"]
        return found and (found["p50_seconds"], found["p90_seconds"], found["samples"])

    assert await wait(gpus=2, model="H100") == (1200, 2300, 40)
    assert await wait(gpus=2, backfill=True) == (3600, 3600, 30)
    assert await wait(gpus=1) is None, "it can start now"
    assert await wait(gpus=4) is None, "no job of this size has waited"
    assert await wait(gpus=2, model="A100") is None, "no node has that model"


async def test_the_report_has_demand_and_waits_by_model_and_project(query):
    sections = (await query.get("/v1/report"))["sections"]
    columns = ("name", "gpu_hours", "jobs_left", "median_seconds", "p90_seconds")
    array, others = (60, 30, 3600, 3600), (pytest.approx(2 * 820 / 60), 40, 1200, 2200)
    for by, names in (("model", (None, "H100")), ("project", (HOSTILE, "nlp"))):
        rows = [tuple(row[name] for name in columns) for row in sections[f"demand_by_{by}"]]
        assert rows == [(names[0], *array), (names[1], *others)]
    page = (await query.http.get("/v1/report", params={"format": "html"})).text
    assert "Demand by model" in page and "Demand by project" in page and "<script>x" not in page
