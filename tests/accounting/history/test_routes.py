"""The HTTP routes, through a real NATS to the real responder."""

import asyncio
import csv
import io
import os
import random
from contextlib import asynccontextmanager

import pytest

from gputally.periods import micros
from gputally.stopping import stop
from gputally_accounting.history.questions import answers, responder
from gputally_accounting.history.rollups import thin
from gputally_accounting.history.service import run_history
from gputally_accounting.store import Database, Recorder
from gputally_query.history import responses, routes
from gputally_query.history.scope import HistoryQuery
from gputally_runtime.messaging import bus
from gputally_runtime.settings import Settings
from tests.accounting.history.sites import HOSTILE, HOSTILE_IN_CSV, Past, at, job, node, recording
from tests.harness import eventually, flushed
from tests.query.rig import Announcer, running_query

DAYS = {"start": "2026-03-07", "end": "2026-03-10"}
ROUNDS = int(os.environ.get("LAB_HISTORY_ROUNDS", "5"))


@asynccontextmanager
async def accounting(nats, data_dir, catching_up=list, **settings):
    settings = Settings(nats={"url": nats.url}, **settings)
    with Database.open(data_dir, settings) as database:
        connection = await bus.connect(settings, "accounting")
        task = asyncio.create_task(run_history(database, connection, settings, catching_up))
        try:
            await asyncio.sleep(0)
            await flushed(connection)
            yield database
        finally:
            await stop(task)
            await bus.disconnect(connection)


@asynccontextmanager
async def asking(nats, **settings):
    async with Announcer(nats.url), running_query(nats.url, **settings) as query:
        yield query


async def answering(query, *sources):
    async def all_there():
        usage = await query.http.get("/v1/usage", params={"by": "source"})
        return usage.is_success and {row["source"] for row in usage.json()["rows"]} == {*sources}

    await eventually(all_there, f"the history of {sources}")


@pytest.fixture
async def query(nats, prod):
    async with accounting(nats, prod), asking(nats) as query:
        await answering(query, "prod")
        yield query


async def hours(query, by, **parameters):
    rows = (await query.get("/v1/usage", **{**DAYS, "kind": "whole", "by": by, **parameters}))["rows"]
    return {"/".join(str(row[name]) for name in by.split(",")): row["gpu_hours"] for row in rows}


async def test_usage_is_exact_by_every_dimension(query):
    assert await hours(query, "state") == {
        "free": 504, "reserved": 252, "stranded": 144, "allocated": 360, "backfill": 12,
        "unavailable": 48, "unknown": 120
    }  # fmt: skip
    assert await hours(query, "source,vendor,model,memory_gb,memory_band,tier,owner_class,profile,month") == {
        "prod/nvidia/A100/80/49-80/shared/None/None/2026-03": 1152,
        "prod/nvidia/L40S/48/33-48/prioritized/None/None/2026-03": 288,
    }
    assert await hours(query, "node,reason", state="unavailable") == {"b/cordoned": 48}
    assert await hours(query, "user,project,state") == {
        f"{HOSTILE}/None/allocated": 48, "ann/vision/allocated": 216 + 108, "bob/None/backfill": 12
    }  # fmt: skip
    assert await hours(query, "node", user=HOSTILE) == {"b": 48}
    assert await hours(query, "node", model="NVIDIA a100-sxm4-80GB") == {"a": 576, "b": 576}
    assert await hours(query, "node", node="a' OR 1=1 --") == {}

    chicago = {"timezone": "America/Chicago", "start": "2026-03-07", "end": "2026-03-09"}
    assert await hours(query, "day", **chicago) == {"2026-03-07": 20 * 24, "2026-03-08": 20 * 23}
    assert await hours(query, "kind", start="2026-03-07T01:00:00+01:00", end="2026-03-07T00:00:09Z") == {"whole": 0.05}

    usage = await query.get("/v1/usage")
    assert usage["start"] == "2026-03-07T00:00:00Z"
    assert usage["rows"][0] == {"kind": "whole", "tier": "prioritized", "state": "reserved", "gpu_hours": 252}
    whole, partitions = usage["totals"]
    assert whole["coverage"] == {"percent": pytest.approx(100 * 1320 / 1440), "of": "total_hours", "of_hours": 1440}
    assert whole["allocated"] == {"percent": pytest.approx(100 * 360 / 1320), "of": "known_hours", "of_hours": 1320}
    assert (partitions["kind"], partitions["total_hours"]) == ("partition", 7 * 72)


async def test_long_answers_are_paged_and_csv_holds_no_formula(query, monkeypatch):
    whole = await query.get("/v1/usage", by="node,state,day")
    monkeypatch.setattr(responder, "_PAGE_BYTES", 200)
    monkeypatch.setattr(responses, "_ROWS_IN_A_PART", 3)
    pages = [await query.get("/v1/usage", by="node,state,day", limit=10)]
    while pages[-1]["next"]:
        pages.append(await query.get("/v1/usage", by="node,state,day", limit=10, after=pages[-1]["next"]))
    assert len(pages) > 2
    assert [row for page in pages for row in page["rows"]] == whole["rows"]

    table = await query.http.get("/v1/usage", params={"by": "user", "kind": "whole", "format": "csv"})
    assert list(csv.reader(io.StringIO(table.text)))[:2] == [
        ["kind", "user", "gpu_hours"],
        ["whole", HOSTILE_IN_CSV, "48.0"],
    ]


async def test_a_series_tells_gaps_from_zeros(query):
    history = await query.get("/v1/history", start="2026-03-06T18:00:00Z", end="2026-03-10", step="6h")
    whole, partitions = history["series"]
    assert (len(history["times"]), history["times"][1], partitions["kind"]) == (13, "2026-03-07T00:00:00Z", "partition")
    assert whole["states"]["allocated"] == [None, 6, 6, 14, 6, 6, 6, 8, 8, 0, 0, 0, 0]
    assert whole["states"]["unknown"] == [None, *[0] * 10, 20, 0]
    assert whole["backfill"]["prioritized"]["used"] == [None, 0, 0, 2, *[0] * 7, None, 0]
    assert whole["backfill"]["prioritized"]["offered"][:5] == [None, 4, 4, 2, 4]
    assert whole["waiting"] == [None, 0, pytest.approx(8 / 3), *[0] * 8, None, 0]
    assert (await query.get("/v1/history", **DAYS))["step_seconds"] == 900

    table = await query.http.get("/v1/history", params={**DAYS, "step": "1d", "format": "csv"})
    assert [row["unavailable"] for row in csv.DictReader(io.StringIO(table.text))][:2] == ["2.0", "0.0"]

    first = await query.get("/v1/history/heatmap", **DAYS, step="1d", limit=1)
    [second] = (await query.get("/v1/history/heatmap", step="1d", limit=1, after=first["next"]))["nodes"]
    assert (first["total"], second["node"]) == (4, "b")
    assert second["states"] == {
        "free": [4, 8, 6],
        "allocated": [2, 0, 0],
        "unavailable": [2, 0, 0],
        "unknown": [0, 0, 2],
    }


async def test_a_timeline_and_a_shape_follow_the_exact_changes(query):
    timeline = await query.get("/v1/history/timeline", **DAYS, source="prod", node="c")
    assert [(span["start"][8:13], span["states"]) for span in timeline["spans"]] == [
        ("07T00", {"reserved": 4}),
        ("07T12", {"reserved": 2, "backfill": 2}),
        ("07T18", {"reserved": 4}),
        ("09T12", {"unknown": 4}),
        ("09T18", {"reserved": 4}),
    ]
    assert [(h["user"], h["units"], h["end"][8:13], h["evicted"]) for h in timeline["holders"]] == [
        ("bob", 2, "07T18", True)
    ]

    shape = await query.get("/v1/history/shape", **DAYS, gpus=4, min_gpu_memory=80)
    assert (shape["available_hours"], shape["observed_hours"], shape["longest_wait_hours"]) == (54, 66, 12)
    assert shape["by_weekday"] == [1, None, None, None, None, 0.5, 1]
    assert (shape["by_hour"][3], shape["by_hour"][13]) == (1, 0.5)
    assert shape["summary"].startswith("4 GPUs of at least 80 GB on one node were free for 82%")
    for asked, available in (({}, 0), ({"project": "Physics"}, 60)):
        assert (await query.get("/v1/history/shape", **DAYS, gpus=4, model="l40s", **asked))[
            "available_hours"
        ] == available


async def test_a_report_has_every_section(query):
    async def sections(start, end):
        return (await query.get("/v1/report", start=start, end=end, kind="whole"))["sections"]

    def entries(ranking):
        return [(entry["name"], entry["gpu_hours"], entry["detail"]) for entry in ranking["entries"]]

    first = await sections("2026-03-07", "2026-03-08")
    assert [(use["name"], use["shared_hours"], use["hours"]["backfill"]) for use in first["by_model"]] == [
        ("A100 80 GB", 192, 0), ("L40S 48 GB", 0, 12)
    ]  # fmt: skip
    assert entries(first["users"]) == [("ann", 144, ""), (HOSTILE, 48, "")]
    assert entries(first["backfill_users"]) == [("bob", 12, "")]
    assert entries(first["unavailable_by_node"]) == [("b", 48, "cordoned")]
    assert entries(first["held_but_idle"]) == [("ann", 144, "")]
    assert first["evictions"] == {"count": 1, "before": None, "by_user": {"bob": 1}}
    assert [(w["gpu_hours"], w["jobs_left"], w["median_seconds"]) for w in first["waiting"]] == [(16, 2, 10800)]

    second = await sections("2026-03-08", "2026-03-09")
    assert (second["before_start"], second["overall"][0]["before"]["hours"]["allocated"]) == (
        "2026-03-07T00:00:00Z",
        192,
    )
    assert [(entry["gpu_hours"], entry["before_hours"]) for entry in second["users"]["entries"]] == [(180, 144)]
    assert entries(second["inactive_nodes"]) == [("b", 192, "A100"), ("c", 96, "L40S")]
    assert ("double_booked", 12, ["a"]) in [(f["code"], f["hours"], f["examples"]) for f in second["findings"]]
    assert entries((await sections("2026-03-09", "2026-03-10"))["stranded_by_node"]) == [("a", 144, "cpu")]


async def test_a_bad_question_is_refused_with_its_reason(query, monkeypatch):
    monkeypatch.setattr(answers, "MOST_ROWS", 20)
    for path, status, reason in [
        ("usage?start=2026-03-09&end=2026-03-07", 400, "must be before end"),
        ("usage?start=2999-01-01", 400, "must be before end"),
        ("usage?by=modle", 400, "did you mean model?"),
        ("usage?by=state;DROP TABLE meta", 400, "is not a dimension"),
        ("usage?model=A100,H100", 400, "give one model"),
        ("usage?start=soon", 400, "is not a time"),
        ("usage?start=0001-01-01", 400, "between the years"),
        ("usage?timezone=Mars/Olympus", 400, "is not a time zone"),
        ("usage?by=day&start=1970-01-01", 400, "too large"),
        ("usage?by=node,state,day", 400, "over 20 rows"),
        ("usage?after=1_2", 400, "the `next` of the page before"),
        ("usage?source=staging", 404, "with history are prod"),
        ("history?start=2026-01-01&step=1s", 400, "give a longer step"),
        ("history?step=0", 400, "not a length of time"),
        ("history/shape?gpus=0", 400, "gpus"),
    ]:
        refusal = await query.http.get(f"/v1/{path}")
        assert (refusal.status_code, reason in refusal.json()["message"]) == (status, True), (path, refusal.text)


@pytest.mark.parametrize("hider", ["accounting", "query"])
async def test_hiding_names_hides_those_stored_earlier(nats, prod, hider):
    async with (
        accounting(nats, prod, hide_names=hider == "accounting"),
        asking(nats, hide_names=hider == "query") as query,
    ):
        await answering(query, "prod")
        assert await hours(query, "user") == {"(hidden)": 384}
        for path in ("report?start=2026-03-07", "history/timeline?source=prod&node=a&start=2026-03-07&end=2026-03-09"):
            text = (await query.http.get(f"/v1/{path}")).text
            assert "(hidden)" in text
            assert "ann" not in text
        assert (await query.http.get("/v1/usage?user=ann")).status_code == 400


async def test_databases_are_merged_and_one_that_is_missing_is_named(nats, prod, tmp_path):
    with recording(tmp_path / "lab", "lab") as past:
        past.see(0, node("a", job("ann", 8)))
        past.see(12, node("a"))
        past.vouch(0, 72)
    async with asking(nats) as query:
        async with accounting(nats, prod):
            async with accounting(nats, tmp_path / "lab"):
                await answering(query, "prod", "lab")
                assert (await hours(query, "user"))["ann"] == 324 + 96
                assert (await query.get("/v1/history/shape", **DAYS, gpus=4))["share"] == 1
                await eventually(lambda: all(h.sources for _, h in query.app.state.history_databases._heard.values()))
            usage = await query.get("/v1/usage", by="source")
            assert (usage["complete"], usage["missing_sources"]) == (False, ["lab"])
            assert usage["notes"] == ["The history of lab is missing: accounting does not answer."]
        assert (await query.http.get("/v1/usage")).status_code == 503
        assert (await query.http.get("/v1/availability")).status_code == 200


async def test_a_slow_question_is_stopped_and_never_holds_up_the_writer(nats, prod, monkeypatch):
    async with accounting(nats, prod, history={"deadline_seconds": 3}) as database, asking(nats) as query:
        await answering(query, "prod")
        past, began = Past(Recorder(database), "new"), []

        def endless(view, question):
            began.append(True)
            view._cursor.execute("SELECT sum(hash(range)) FROM range(1000000000000)")

        with monkeypatch.context() as patched, database.cursor() as cursor:
            patched.setattr(answers.View, "_sums", endless)
            slow = asyncio.create_task(query.http.get("/v1/usage", params=DAYS))
            await eventually(lambda: began)
            past.see(0, node("a"))
            past.vouch(0, 1)
            past.recorder.flush(cursor)
            refusal = await slow
        assert (refusal.status_code, "history.deadline_seconds" in refusal.text) == (503, True)
        await answering(query, "prod", "new")


async def test_requests_take_turns_and_one_that_waits_too_long_is_told_the_truth(nats, prod, monkeypatch):
    working, release, fetch = [], asyncio.Event(), HistoryQuery.fetch

    async def held(*arguments):
        working.append(True)
        await release.wait()
        return await fetch(*arguments)

    async with accounting(nats, prod), asking(nats, history={"deadline_seconds": 1}) as query:
        await answering(query, "prod")
        monkeypatch.setattr(HistoryQuery, "fetch", held)
        first = [asyncio.create_task(query.http.get("/v1/usage", params=DAYS)) for _ in range(2)]
        await eventually(lambda: len(working) == 2)
        refusal = await query.http.get("/v1/usage", params=DAYS)
        assert (refusal.status_code, refusal.headers["retry-after"], len(working)) == (503, "1", 2)
        assert "busy with other history requests" in refusal.text
        assert (await query.http.get("/v1/availability")).is_success
        release.set()
        assert [answer.status_code for answer in await asyncio.gather(*first)] == [200, 200]


@pytest.mark.parametrize("form", ["csv", "json"])
async def test_a_large_answer_is_the_same_from_the_worker_process_which_may_die(query, monkeypatch, form):
    async def usage():
        answer = await query.http.get("/v1/usage", params={**DAYS, "by": "node,day,state", "format": form})
        return answer.raise_for_status().text, answer.headers["content-type"]

    expected, worker = await usage(), query.app.state.history_worker
    assert worker._process is None
    monkeypatch.setattr(routes, "_LARGE_REPLY_BYTES", 0)
    for _ in range(2):
        assert await usage() == expected
        worker._process.kill()
        worker._process.wait()


async def test_an_answer_says_when_it_needed_thinned_detail(nats, prod):
    with Database.open(prod, Settings()) as database, database.cursor() as cursor:
        thin(database, cursor, micros(at(96)), keep_days=2)
    async with accounting(nats, prod), asking(nats) as query:
        await answering(query, "prod")
        assert not (await query.get("/v1/usage", **DAYS, by="day", timezone="America/Chicago"))["notes"]
        assert (
            "even share"
            in (await query.get("/v1/usage", **DAYS, by="user,day", timezone="America/Chicago"))["notes"][0]
        )
        shape = await query.get("/v1/history/shape", **DAYS)
        assert (shape["observed_hours"], "left out" in shape["notes"][0]) == (18, True)


async def test_no_odd_parameter_is_a_server_error(query):
    rng = random.Random(1)
    times = ["1900-01-02", "8999-12", "2026-03-08T02:30", "2026-03-08T08:00:00.000001Z", "now", "0d", "9999w", "-1"]
    odd = ["\0", " ", "%", "'", "é" * 400, "a", "A100-1g.5gb", "_"]
    choices = {
        **dict.fromkeys(("start", "end"), times),
        **dict.fromkeys(("node", "model", "profile", "vendor", "owner_class", "search", "project", "user"), odd),
        "timezone": ["Pacific/Kiritimati", "America/Chicago", "Australia/Lord_Howe", "America", "."],
        "step": ["7", "7m", "25h", "999999999w"],
        "by": [",", "kind", "reason,user", "day,month,node,memory_band", "profile,project,memory_gb"],
        "memory_gb": ["0", "80", "nan"],
        "after": ["0_1_0", "-9_9_9", "1_99999999999999999999_0"],
    }
    paths = (await query.get("/openapi.json"))["paths"]
    answered = 0
    for path in ["usage", "history", "history/heatmap", "history/timeline", "history/shape", "report", "cost"] * ROUNDS:
        names = sorted(choices.keys() & {parameter["name"] for parameter in paths[f"/v1/{path}"]["get"]["parameters"]})
        asked = {"source": "prod", "node": "a"} if "timeline" in path else {}
        asked |= {name: rng.choice(choices[name]) for name in rng.sample(names, 3)}
        answer = await query.http.get(f"/v1/{path}", params=asked)
        assert answer.status_code in (200, 400), (path, asked, answer.text)
        answered += answer.is_success
    assert answered > ROUNDS


async def test_a_running_service_applies_retention(nats, prod):
    async with accounting(nats, prod, history={"keep_detail_days": 2}), asking(nats) as query:
        await answering(query, "prod")

        async def thinned():
            return (await query.get("/v1/history/shape", **DAYS))["notes"]

        await eventually(thinned, "the old intervals to be deleted")
        assert (await hours(query, "user"))["ann"] == 324
