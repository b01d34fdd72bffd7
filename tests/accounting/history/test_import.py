import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gputally.errors import InputError
from gputally.facts import Device, NodeFacts, Slot
from gputally.periods import SECOND, micros, zone_named
from gputally_accounting.history.importing import import_samples, intervals
from gputally_accounting.history.importing.polls import usual_intervals
from gputally_accounting.history.rollups import thin
from gputally_accounting.store import Database, Recorder
from gputally_accounting.store.database import FILE_NAME
from gputally_core.states.tally import tally
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of
from tests.accounting.history.asking import FAR_AHEAD, hours
from tests.accounting.history.sampled_files import Machine, poll_of, write

START = datetime(2026, 3, 2, tzinfo=UTC)
SHARED, OWNED = Machine("shared1"), Machine("owned1", "Physics, Chemistry", "NVIDIA L40S", 45589)
CHICAGO = ZoneInfo("America/Chicago")


def at(minutes):
    return START + timedelta(minutes=minutes)


def polls(minutes, uses=("ann",), machine=SHARED, **changed):
    return [row for minute in minutes for row in poll_of(machine, at(minute), uses, **changed)]


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def load(tmp_path, data):
    def load(*files, zone=UTC, **settings):
        paths = [
            write(tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet", file) if isinstance(file, list) else file
            for file in files
        ]
        return import_samples(Settings(data_dir=data, **settings), "pool", paths, zone=zone)

    return load


@pytest.mark.parametrize("name", ["samples.parquet", "samples.db"])
def test_a_gpu_counts_once_and_backfill_counts_on_both_tiers(tmp_path, data, load, name):
    uses = ["ann", "~bob", None, "cy~bob"]
    load(write(tmp_path / name, polls(range(0, 60, 5), uses) + polls(range(0, 60, 5), uses, OWNED)))
    assert hours(data, "tier", "model", "memory_gb", "state") == {
        ("shared", "A100", 80, "allocated"): 2,
        ("shared", "A100", 80, "backfill"): 1,
        ("shared", "A100", 80, "free"): 1,
        ("prioritized", "L40S", 48, "allocated"): 2,
        ("prioritized", "L40S", 48, "backfill"): 1,
        ("prioritized", "L40S", 48, "reserved"): 1,
    }
    assert hours(data, "user", "state") == {("ann", "allocated"): 2, ("cy", "allocated"): 2, ("bob", "backfill"): 4}
    assert hours(data, "tier", measure="offered_us") == {"shared": 1, "prioritized": 1}


def test_random_samples_give_the_hours_of_their_truth(tmp_path, data, load, monkeypatch):
    monkeypatch.setattr(intervals, "_ROWS_A_STEP", 1500)
    rng, rows, states, users = random.Random(4), [], Counter(), Counter()
    times = [at(5 * n) + timedelta(seconds=rng.uniform(1, 20)) for n in range(330) if rng.random() > 0.1]
    uses = {machine: [None] * 3 for machine in (SHARED, OWNED)}
    for time, after in zip(times, [*times[1:], None], strict=True):
        gap = (after - time).total_seconds() if after else 300
        stands = gap if gap < 450 else 300
        for machine, held in uses.items():
            held[rng.randrange(3)] = rng.choice([None, "ann", "bob", "~cy"])
            rows += poll_of(machine, time, held)
            for use in held:
                idle = "reserved" if machine.owners else "free"
                states[machine.name, "backfill" if use == "~cy" else "allocated" if use else idle] += stands / 3600
                states[machine.name, "unknown"] += (gap - stands) / 3600
                users[use and use.strip("~")] += stands / 3600
    del users[None]
    middle = rows[len(rows) // 2]["timestamp"]
    early = write(tmp_path / "early.db", [row for row in rows if row["timestamp"] < middle], without=["Disk"])
    late = [row for row in rows if row["timestamp"] >= middle]
    rng.shuffle(late)
    for files in ([late], [early], [early, late], [late]):
        load(*files)
        if files == [early] or len(files) == 2:
            assert hours(data, "node", "state") == pytest.approx(states, abs=1e-5)
    assert hours(data, "node", "state") == pytest.approx(states, abs=1e-5)
    assert hours(data, "user") == pytest.approx(users, abs=1e-5)


@pytest.mark.parametrize(
    ("minutes", "held", "unknown"),
    [
        ([0, 5, 10, 30, 35], 25, 15),
        ([0, 5, 10, 20, 25], 25, 5),
        ([0, 15, 30, 90, 105], 75, 45),
        ([0, 5, 30], 15, 20),
        ([0], 5, 0),
        ([*range(0, 120, 15), *range(120, 180, 5), *range(190, 200, 5)], 190, 10),
        ([*range(0, 60, 5), *range(60, 180, 15)], 180, 0),
    ],
)
def test_a_sample_stands_until_the_next_poll_or_for_one_usual_interval(data, load, minutes, held, unknown):
    load(polls(minutes))
    expected = {"allocated": held / 60, "unknown": unknown / 60}
    assert hours(data, "state") == pytest.approx({state: h for state, h in expected.items() if h}, abs=1e-5)


def test_every_other_poll_missed_for_an_hour_is_not_a_new_interval():
    minutes = [*range(0, 60, 5), *range(60, 130, 10), *range(130, 200, 5)]
    assert set(usual_intervals([minute * 60 * SECOND for minute in minutes])) == {300 * SECOND}


def test_each_file_has_its_own_interval(data, load):
    load(polls([0, 15, 30, 45]), polls([60, 65, 70, 85]))
    assert hours(data, "state") == pytest.approx({"allocated": 80 / 60, "unknown": 10 / 60}, abs=1e-5)


@pytest.mark.parametrize("day", [datetime(2026, 3, 8, 5, tzinfo=UTC), datetime(2026, 11, 1, 4, tzinfo=UTC)])
@pytest.mark.parametrize("order", ["as collected", "by machine", "with jitter", "by time"])
def test_daylight_saving_neither_loses_nor_repeats_an_hour(data, load, day, order):
    """In autumn the job starts as the second 01:00 does."""
    late = timedelta(seconds=order == "with jitter")
    rows = [
        row
        for n in range(24)
        for machine in (SHARED, OWNED)
        for clock in [(day + timedelta(minutes=15 * n) + late * (n == 13)).astimezone(CHICAGO)]
        for row in poll_of(machine, clock, ["ann" if n >= 12 or order == "by time" else None, None])
    ]
    if order.startswith("by"):
        rows.sort(key=lambda row: row["Machine" if order == "by machine" else "timestamp"])
    load(rows, zone=CHICAGO)
    assert hours(data, "state", node="shared1", start=day + timedelta(hours=3)) == {"allocated": 3, "free": 3}
    assert sum(hours(data, "state").values()) == 24
    assert "unknown" not in hours(data, "state")


def test_timestamps_with_a_zone_are_taken_at_their_word(tmp_path, data, load):
    rows = [{**row, "timestamp": f"{row['timestamp']}+00:00"} for row in polls(range(0, 60, 5))]
    load(
        write(tmp_path / "a.db", rows),
        write(tmp_path / "b.parquet", rows, types={"timestamp": "TIMESTAMPTZ"}),
        zone=CHICAGO,
    )
    assert hours(data, "state", end=at(60)) == hours(data, "state") == {"allocated": 1}


def test_an_idle_gpu_needs_evidence_to_be_free(data, load):
    hour = range(0, 60, 5)
    torn = [row for row in polls(hour, ["ann", None], Machine("torn")) if row["State"] != "Claimed"]
    gone = polls([minute for minute in hour if minute not in (15, 20, 25)], [None], Machine("gone"))
    drained = polls(hour, [None], Machine("drained"), State="Drained")
    load(torn + gone + drained + polls(hour, [None], Machine("closed"), PreventJobsReason="repair"))
    assert hours(data, "node", "state", "reason") == {
        ("torn", "free", None): 1,
        ("torn", "unknown", "not_offered"): 1,
        ("gone", "free", None): 0.75,
        ("gone", "unknown", "missed_poll"): 0.25,
        ("drained", "unavailable", "draining"): 1,
        ("closed", "unavailable", "start_false"): 1,
    }


def test_a_model_that_only_a_claimed_slot_names_is_kept(data, load):
    load(polls([0, 15], [None], GPUs_DeviceName=None, GPUs_GlobalMemoryMb=None) + polls([30, 45]))
    assert hours(data, "model", "memory_gb") == {("A100", 80): 1}


def test_older_files_lack_later_columns(tmp_path, data, load):
    later = ["AvailableGPUs", "GPUsAverageUsage", "RemoteOwner", "GlobalJobId", "PreventJobsReason", "Disk"]
    done = load(write(tmp_path / "old [1].parquet", polls(range(0, 60, 15), ["ann", None]), without=later))
    assert hours(data, "state") == {"allocated": 1, "free": 1}
    assert hours(data, "user") == {None: 1}
    assert "no RemoteOwner" in done.warnings[0]


def test_evictions_and_idle_holders_are_counted(data, load):
    load(polls([0, 15], ["~bob", "~cy"]) + polls([30, 45], ["ann", None], GPUsAverageUsage=0.01))
    assert hours(data, "user", measure="events") == {"bob": 1}
    assert hours(data, "user", measure="idle_us") == {"ann": 0.5}
    assert hours(data, "user", measure="busy_us") == {"ann": 0.005, "bob": 0.25, "cy": 0.25}


def test_an_import_replaces_only_its_own_period(data, load):
    day = 24 * 60
    load(polls(range(day, day + 180, 15), ["bob"]))
    load(polls(range(0, 60, 15)), polls(range(2 * day, 2 * day + 60, 15)))
    load(polls(range(day + 60, day + 120, 15), ["cy"]))
    assert hours(data, "user") == {"ann": 2, "bob": 2, "cy": 1}
    assert hours(data, "state") == {"allocated": 5, "unknown": 44}


def test_live_observations_outrank_an_import_whichever_came_first(data, load):
    def observe(first, last):
        facts = NodeFacts(name="shared1", devices=[Device(id="GPU-0")], slots=[Slot(name="slot1")])
        with Database.open(data, Settings()) as database, database.cursor() as cursor:
            recorder = Recorder(database)
            recorder.node(tally("pool", traits_of("htcondor"), facts, Settings().rules, at(first)), at(first))
            recorder.vouch("pool", at(first), at(last))
            recorder.flush(cursor)

    load(polls(range(0, 240, 15)))
    observe(60, 90)
    assert hours(data, "state", now=at(300)) == {"allocated": 3.5, "free": 0.5, "unknown": 1}
    observe(120, 150)
    assert "60 min of this period was observed live" in load(polls(range(0, 240, 15))).warnings[0]
    assert hours(data, "state", now=at(300)) == {"allocated": 3, "free": 1, "unknown": 1}
    assert hours(data, "user", now=at(300)) == {"ann": 3}


def test_an_import_can_replace_days_that_retention_has_thinned(data, load):
    days = range(0, 5 * 24 * 60, 15)
    load(polls(days))
    with Database.open(data, Settings()) as database, database.cursor() as cursor:
        assert thin(database, cursor, micros(FAR_AHEAD), 2) == 3
    load(polls(days, ["bob"]))
    assert hours(data, "user") == {"bob": 120}


def test_site_rules_and_hidden_names_apply(data, load):
    machines = [
        {"pattern": "owned*", "reason": "a test bed", "exclude": True},
        {"pattern": "shared*", "reason": "bought centrally", "owner_class": "campus"},
    ]
    load(polls([0, 15]) + polls([0, 15], machine=OWNED), rules={"machines": machines}, hide_names=True)
    assert hours(data, "node", "owner_class", "user") == {("shared1", "campus", "(hidden)"): 0.5}


def _cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


def _scrambled(path):
    body = path.read_bytes()
    path.write_bytes(body[:4] + bytes(600) + body[604:])
    return path


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda folder, rows: write(folder / "bad.parquet", rows, without=["State"]), "lacks the column State"),
        (lambda folder, rows: write(folder / "bad.db", rows, without=["timestamp"]), "lacks the column timestamp"),
        (lambda folder, rows: _cut_short(write(folder / "bad.parquet", rows)), "corrupt"),
        (lambda folder, rows: _scrambled(write(folder / "bad.parquet", rows)), "corrupt"),
        (lambda folder, rows: _cut_short(write(folder / "bad.db", rows)), "corrupt"),
        (lambda folder, rows: write(folder / "bad.db", [{**rows[0], "timestamp": "noon"}]), "row 1 is not a time"),
        (lambda folder, rows: folder / "bad.parquet", "No such file"),
        (lambda folder, rows: (folder / "bad.csv").write_text("a,b") and folder / "bad.csv", "neither Parquet nor"),
    ],
)
def test_a_bad_file_is_named_and_nothing_changes(tmp_path, data, load, make, complaint):
    data.mkdir()
    Database.open(data, Settings()).close()
    before = (data / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match=complaint) as refusal:
        load(polls([0, 5]), make(tmp_path, polls(range(0, 600, 5))))
    assert "bad." in str(refusal.value)
    assert (data / FILE_NAME).read_bytes() == before


def test_an_unknown_zone_is_refused():
    with pytest.raises(InputError, match="not a time zone"):
        zone_named("../etc/passwd")
