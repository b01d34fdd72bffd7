"""History says how much of a period it recorded, and never shows the rest as zero."""

import pytest

from gputally.demand import WaitingJob
from gputally.fit import JobShape
from gputally.report import Report
from gputally_query.reporting.text import as_text
from tests.accounting.history.sites import at, job, node, recording
from tests.accounting.history.test_routes import accounting, answering, asking

DAY = 24


def waits(past, name, start, end, since=None, **shape):
    waiting = WaitingJob(id=name, shape=JobShape(**shape), since=at(start if since is None else since))
    past.recorder.waiting(past.source, waiting, at(start))
    past.recorder.waiting_ended(past.source, name, at(end))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """From March 7 until May 1. Nothing is recorded of `prod` from hour 2 to hour 4, nor of `lab` from 4 to 6."""
    folder = tmp_path_factory.mktemp("gaps")
    with recording(folder, "prod") as past:
        past.see(0, node("a", job("ann", 4), model="H100"), node("idle"))
        past.vouch(0, 2)
        waits(past, "selector", 0, 1, model="H100-80GB")
        waits(past, "classad", 0, 1, model="NVIDIA H100 80GB HBM3", gpus=2)
        waits(past, "either", 0, 1, model="A100-40GB,h100", gpus=4)
        waits(past, "any", 0, 1, gpus=8)
        waits(past, "returns", 1, 2, model="T4")
        past.vouch(4, 55 * DAY)
        waits(past, "returns", 4, 5, since=1, model="T4")
        for name in ("a", "idle"):
            past.recorder.node_gone("prod", name, at(55 * DAY))
        past.vouch(55 * DAY, 55 * DAY)
    with recording(folder, "lab") as past:
        past.see(0, node("b", model="L4", memory_gb=24))
        past.vouch(0, 4)
        past.vouch(6, DAY)
        past.recorder.node_gone("lab", "b", at(DAY))
    return folder


@pytest.fixture
async def query(nats, data):
    async with accounting(nats, data), asking(nats) as query:
        await answering(query, "prod", "lab")
        yield query


async def report(query, **asked):
    answer = Report.model_validate(await query.get("/v1/report", **asked))
    return answer, " ".join(as_text(answer, None).split())


async def test_a_waiting_job_counts_for_its_model_however_it_was_spelled(query):
    for model, gpu_hours in {"H100": 7, "h100-80gb": 7, "A100": 4, "A100-40GB": 4, "A100-80GB": 0, "L4": 0}.items():
        # A whole day comes from the rollups, and a part of an hour from the intervals.
        for end, share in (("2026-03-08", 1), ("2026-03-07T00:30", 0.5)):
            answer, _ = await report(query, start="2026-03-07", end=end, model=model)
            assert sum(waiting.gpu_hours for waiting in answer.sections.waiting) == gpu_hours * share, model
    history = await query.get("/v1/history", start="2026-03-07", end="2026-03-07T02:00", step="1h", model="H100")
    assert history["series"][0]["waiting"] == [7, 0]


async def test_an_outage_is_a_gap_in_the_queue_and_a_job_that_spans_it_is_one_job(query):
    hours = {"start": "2026-03-07", "end": "2026-03-07T08:00"}
    history = await query.get("/v1/history", **hours, step="1h")
    assert history["series"][0]["waiting"] == [15, 1, None, None, 1, None, 0, 0]
    assert history["waiting_partial"] == [False, False, True, True, True, True, False, False]
    coarse = await query.get("/v1/history", **hours, step="4h", source="prod")
    assert coarse["series"][0]["waiting"][0] == 16 / 2

    answer, text = await report(query, **hours, model="T4")
    assert [(waiting.jobs_left, waiting.longest_seconds) for waiting in answer.sections.waiting] == [(1, 4 * 3600)]
    assert "more jobs may have waited" in text
    timeline = await query.get("/v1/history/timeline", **hours, source="prod", node="a")
    assert [(span["start"][11:13], span["end"][11:13]) for span in timeline["holders"]] == [("00", "08")]
    assert timeline["total_holders"] == 1


async def test_a_new_install_says_how_little_it_recorded_and_calls_no_node_inactive(query):
    week = {"start": "2026-02-28T00:00:27", "end": "2026-03-07T00:00:27"}
    answer, text = await report(query, **week)
    assert "The period was recorded for only 27 s of 7 days (<0.1%)" in text
    assert "NODES WITH NO ACTIVITY Too little of the period was recorded to tell." in text
    assert answer.sections.inactive_nodes.entries == []
    assert (await query.get("/v1/usage", **week))["recorded"]["percent"] == pytest.approx(100 * 27 / (7 * 86400))
    history = await query.get("/v1/history", start="2026-03-06T12:00", end="2026-03-07T01:00", step="7h")
    assert history["series"][0]["states"]["allocated"][-2:] == [None, 4]


async def test_only_periods_that_were_both_recorded_are_compared(query):
    march, text = await report(query, start="2026-03", end="2026-04")
    assert march.recorded.percent == pytest.approx(100 * 25 / 31)
    assert "The source lab was recorded for only 22 h of 31 days" in text
    assert "idle" in [entry.name for entry in march.sections.inactive_nodes.entries]

    april, text = await report(query, start="2026-04", end="2026-05")
    assert (april.sections.compared, april.sections.overall[0].before) == (False, None)
    assert april.sections.users.entries[0].before_hours is None
    assert "No change is shown" in text
    assert "Change" not in text

    week, text = await report(query, start="2026-04-08", end="2026-04-15")
    assert (week.sections.compared, week.sections.users.entries[0].before_hours) == (True, 4 * 7 * DAY)
    assert "ann 672 100.0% +0%" in text


async def test_the_page_says_that_it_is_filtered_and_draws_gaps(query):
    asked = {"start": "2026-03-06", "end": "2026-03-08", "model": "h100", "tier": "shared", "format": "html"}
    page = await query.http.get("/v1/report", params=asked)
    assert page.headers["content-type"].startswith("text/html")
    assert "style-src 'unsafe-inline'" in page.headers["content-security-policy"]
    assert "This report is filtered. It covers only model H100, tier shared." in page.text
    assert page.text.count("&nbsp;not recorded") == 2


async def test_csv_files_are_named_for_their_table_and_local_dates(query):
    asked = {"start": "2026-03-08", "end": "2026-03-09", "timezone": "Asia/Tokyo", "by": "user,state", "format": "csv"}
    answer = await query.http.get("/v1/usage", params=asked)
    assert "gputally-usage-by-user-state-20260308-20260309.csv" in answer.headers["content-disposition"]


@pytest.mark.parametrize("behind", [["lab"], None], ids=["catching up", "starting"])
async def test_an_answer_is_incomplete_while_accounting_catches_up(nats, data, behind):
    async with accounting(nats, data, lambda: behind), asking(nats) as query:
        await answering(query, "prod", "lab")
        usage = await query.get("/v1/usage", start="2026-03-07", end="2026-03-09")
        assert (usage["complete"], usage["missing_sources"]) == (False, ["lab"])
        assert "still catching up on lab" in usage["notes"][0]
        assert (await query.get("/v1/usage", start="2026-03-07", end="2026-03-08"))["complete"]
        assert (await query.get("/v1/usage", source="prod", end="2026-03-09"))["complete"]
