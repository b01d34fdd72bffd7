"""Measured hours: from an ingest's sums, through the stream, to the routes."""

import duckdb
import msgspec
import pytest

from gputally import subjects
from gputally.jetstream import request, stored, stream_info
from gputally.periods import DAY, HOUR, micros
from gputally_accounting.history.export import Selection, export
from gputally_accounting.history.measurements import merge_days, record
from gputally_accounting.store import Database
from gputally_ingest.telemetry.hours import HourCounter
from gputally_ingest.telemetry.jobs import RunningJobs
from gputally_ingest.telemetry.readings import Readings
from gputally_runtime.messaging import bus
from gputally_runtime.settings import Settings
from tests.accounting.history.sites import at, job, node, recording
from tests.accounting.history.test_routes import DAYS, accounting, answering, asking
from tests.harness import eventually

FACTS = node("a", job("ann", 4, project="vision"), job("bob", 2, project="vision"), job("cy", 1, project="nlp"))


def sums(hours=4, **settings):
    """Polled each quarter hour: ann is at 60%, bob at 50% for an hour and then at 0, and cy has no samples."""
    settings = Settings(telemetry={"poll_seconds": 900}, **settings)
    counter = HourCounter("lab", {"a": FACTS}, settings)
    jobs, parts = RunningJobs(settings.telemetry, counter.settle), []
    jobs.put(FACTS)
    for minute in range(0, 60 * hours + 1, 15):
        now, use = at(minute / 60).timestamp(), {"ann-job": 4 * 0.6, "bob-job": 2 * 0.5 * (minute <= 60)}
        jobs.judge(Readings(now, use, {"ann-job": 4, "bob-job": 2}))
        parts += counter.count(jobs.by_name, now)
    return parts


@pytest.fixture
def lab(tmp_path):
    with recording(tmp_path, "lab") as past:
        past.see(0, FACTS)
        past.see(4, node("a"))
        past.vouch(0, 72)
        past.vouch(72, 72)
    return tmp_path


def store(folder, bodies, merge_at=None):
    with Database.open(folder, Settings()) as database, database.cursor() as cursor:
        for body in bodies:
            record(cursor, "lab", body if isinstance(body, bytes) else msgspec.json.encode(body))
        if merge_at:
            merge_days(cursor, merge_at)
        return cursor.execute("SELECT count(*), sum(measured_us) / ? FROM measured_hours", [HOUR]).fetchone()


def lines(found):
    names = ("held_hours", "measured_hours", "mean_percent", "idle_hours")
    return {line["name"]: tuple(round(line[name], 6) for name in names) for line in found}


@pytest.mark.parametrize("merged", [False, True])
async def test_use_idle_hours_and_their_cost_by_user_and_project(nats, lab, merged):
    assert store(lab, sums(), micros(at(48)) * merged) == (2 if merged else 32, 24)
    async with accounting(nats, lab), asking(nats, prices={"rates": [{"per_hour": 2}]}) as query:
        await answering(query, "lab")
        use = await query.get("/v1/history/utilisation", **DAYS)
        assert lines(use["by_user"]) == {"bob": (8, 8, 12.5, 6), "ann": (16, 16, 60, 0)}
        assert [*lines(use["by_project"])] == ["vision"]
        assert lines(use["totals"]) == {None: (28, 24, 44.166667, 6)}
        sections = (await query.get("/v1/report", **DAYS, project="vision"))["sections"]
        assert sections["measured_use"]["by_user"] == use["by_user"]
        assert (sections["cost"]["held"]["cost"], sections["cost"]["held"]["idle_cost"]) == (48, 12)
        after = await query.get("/v1/history/utilisation", start=at(4).isoformat(), end=at(9).isoformat())
        assert after["totals"] == []


def test_a_repeated_overlapping_or_malformed_message_adds_nothing(lab):
    first, second = sums(1)[:2]
    ahead = msgspec.structs.replace(first, started=2**62, ended=2**62 + 1)
    overlapping = msgspec.structs.replace(second, started=second.started - 1)
    more = msgspec.structs.replace(second, part=1)
    bodies = [b"{", ahead, first, first, overlapping, second, more, more, second, first]
    assert store(lab, bodies) == (6, 3 * 6 / 4)


def test_no_span_crosses_midnight_and_a_large_source_sends_less_often():
    settings, nodes = Settings(), {f"n{n}": node(f"n{n}", job(f"user{n}")) for n in range(4000)}
    counter = HourCounter("lab", nodes, settings)
    jobs = RunningJobs(settings.telemetry, counter.settle)
    for facts in nodes.values():
        jobs.put(facts)
    ones, start = dict.fromkeys(jobs.by_name, 1), at(24).timestamp() - 430
    jobs.judge(Readings(start, ones, ones))
    parts = [part for minute in range(13) for part in counter.count(jobs.by_name, start + 60 * minute)]
    spans = [(part.started - micros(at(24)), part.ended - micros(at(24))) for part in parts if not part.part]
    assert [(first / 1e6, last / 1e6) for first, last in spans] == [(-430, -130), (-130, 0), (0, 290)]
    assert sum(row[1] for part in parts for row in part.rows) == 4000 * 720 * 10**6


def test_hidden_names_never_leave_the_ingest():
    assert b"ann" not in msgspec.json.encode(sums(1, hide_names=True))


def test_export_has_them(lab, tmp_path_factory):
    store(lab, sums())
    folder = tmp_path_factory.mktemp("export")
    export(Settings(data_dir=lab), folder, "parquet", Selection(micros(at(0)), micros(at(0)) + DAY))
    table = duckdb.read_parquet(str(folder / "measured_hours.parquet"))
    assert table.aggregate("sum(measured_hours), sum(idle_hours)").fetchall() == [(24, 6)]


async def test_what_was_sent_while_accounting_was_down_is_recorded_once_and_leaves_the_stream(nats, lab):
    connection, parts = await bus.connect(Settings(nats={"url": nats.url}), "ingest-kubernetes"), sums(1)

    async with accounting(nats, lab):
        await connection.publish(subjects.measurements("elsewhere"), b"{}")
        await eventually(lambda: stream_info(connection, subjects.MEASUREMENTS_STREAM), "the stream")
    for part in [*parts, parts[-1]]:
        await request(connection, subjects.measurements("lab"), msgspec.to_builtins(part))

    async def taken():
        await connection.publish(subjects.measurements("elsewhere"), b"{}")
        return not await stored(connection, subjects.MEASUREMENTS_STREAM, last_by_subj=subjects.measurements("lab"))

    async with accounting(nats, lab):
        await eventually(taken, interval=0.2)
    await connection.close()
    _, hours = store(lab, [])  # The rows may have been merged already, if their day was rolled up.
    assert hours == 6
