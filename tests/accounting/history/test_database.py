import lzma
import sys

import duckdb
import pytest

from gputally.errors import InputError
from gputally.periods import micros
from gputally_accounting.history import upkeep
from gputally_accounting.history.backups import back_up, restore
from gputally_accounting.history.rollups import thin
from gputally_accounting.store import Database, Recorder, journal, schema
from gputally_accounting.store.database import FILE_NAME, identify, transaction
from gputally_runtime.settings import Settings
from tests.accounting.history.asking import hours
from tests.accounting.history.released_schemas import saved
from tests.accounting.history.sites import Past, at, job, node, record_prod, recording
from tests.harness import Process, wait_until

COLUMNS = "SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal ORDER BY 1, column_index"


def columns_of(data_dir):
    with Database.open(data_dir, Settings()) as database, database.cursor() as cursor:
        return cursor.execute(COLUMNS).fetchall()


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
def test_a_database_of_each_released_version_is_upgraded_and_keeps_its_hours(tmp_path, version):
    (tmp_path / FILE_NAME).write_bytes(lzma.decompress(saved(version).read_bytes()))
    assert columns_of(tmp_path) == columns_of(tmp_path / "new"), "change the schema by a new migration"
    assert hours(tmp_path, "source", kind="whole", now=at(72)) == {"prod": 1440, "pool": 4, "open": 16}
    with recording(tmp_path, "open") as past:
        past.see(71, node("running", job("cy", 8)))
        past.vouch(71, 72)
    assert hours(tmp_path, "state", source="open", now=at(73)) == {"free": 8, "allocated": 8, "unknown": 8}


def test_a_migration_runs_once_and_wholly_or_not_at_all(tmp_path):
    with Database.open(tmp_path, Settings()) as database:
        first = identify_open(database)
    schema.MIGRATIONS.append("ALTER TABLE imports ADD note VARCHAR; SELECT error('power cut')")
    try:
        with pytest.raises(InputError, match="power cut"):
            Database.open(tmp_path, Settings())
        schema.MIGRATIONS[-1] = "ALTER TABLE imports ADD note VARCHAR"
        for _ in range(2):
            with Database.open(tmp_path, Settings()) as database:
                assert identify_open(database) == (first[0] + 1, first[1])
    finally:
        schema.MIGRATIONS.pop()
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match=f"schema version {first[0] + 1}.*untouched"):
        Database.open(tmp_path, Settings())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def identify_open(database):
    with database.cursor() as cursor:
        return cursor.execute("SELECT schema_version, id FROM meta").fetchone()


def test_a_corrupt_or_foreign_file_is_named_and_left_alone(tmp_path):
    path = tmp_path / FILE_NAME
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE theirs (x INT)")
    with pytest.raises(InputError, match="not a gputally database"):
        Database.open(tmp_path, Settings())
    path.write_bytes(b"junk" * 5000)
    with pytest.raises(InputError, match=r"gputally.duckdb is corrupt.*gputally restore"):
        Database.open(tmp_path, Settings())
    assert path.read_bytes() == b"junk" * 5000


def test_a_locked_database_names_its_holder(tmp_path):
    hold = "import duckdb, sys, time; held = duckdb.connect(sys.argv[1]); print('held', flush=True); time.sleep(300)"
    with Process([sys.executable, "-c", hold, tmp_path / FILE_NAME]) as holder:
        holder.wait_until(lambda: "held" in holder.output, "it held the file")
        with pytest.raises(InputError, match=f"locked by another process .PID {holder.pid}"):
            Database.open(tmp_path, Settings())


@pytest.mark.parametrize("demo", [True, False])
def test_simulated_and_real_hours_never_share_a_database(tmp_path, demo):
    Database.open(tmp_path, Settings(demo=demo)).close()
    with pytest.raises(InputError, match="another --data-dir"):
        Database.open(tmp_path, Settings(demo=not demo))


def test_only_changes_are_written_and_only_if_their_transaction_commits(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_ROWS_AN_ENTRY", 2)
    monkeypatch.setattr(journal, "_BYTES_A_FOLD", 300)
    with Database.open(tmp_path, Settings()) as database, database.cursor() as cursor:
        past = Past(Recorder(database), "s")
        past.vouch(0, 9)
        for hour in range(3):
            past.see(hour, node("a\0'\"", job("ann", hour + 1)), node("vast", gpus=2**70, model="X"))
        batch = past.recorder.take()
        with pytest.raises(ZeroDivisionError), transaction(cursor):
            batch.write(cursor)
            raise ZeroDivisionError
        batch.write(cursor)
        past = Past(Recorder(database), "s")
        past.see(4, node("a\0'\"", job("ann", 3)))
        assert not past.recorder.take()
    assert hours(tmp_path, "node", "user", now=at(5)) == {("a\0'\"", "ann"): 1 + 2 + 3 * 3}


def test_a_small_log_is_emptied_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "_FOLD_SECONDS", 0)
    monkeypatch.setattr(upkeep, "_CHECKPOINT_SECONDS", 1)
    with Database.open(tmp_path, Settings()) as database, database.cursor() as cursor:
        past = Past(Recorder(database), "s")
        past.see(0, node("a", gpus=1))
        past.vouch(0, 2)
        past.recorder.flush(cursor)
        assert database.log_bytes()
        (thread := upkeep.Upkeep(database, Settings())).start()
        try:
            wait_until(lambda: not database.log_bytes(), "a checkpoint")
        finally:
            thread.stop()
    assert hours(tmp_path, "node", now=at(2)) == {"a": 2}


def test_time_never_runs_backwards(tmp_path):
    with recording(tmp_path, "s") as past:
        past.see(0, node("a", gpus=1))
        past.vouch(0, 9)
        past.vouch(2, 9)
        past.see(1, node("a", job("ann"), gpus=1))
        past.see(5, node("a", gpus=1))
        past.see(3, node("a", gpus=1, blocked="cordoned"))
    assert hours(tmp_path, "state", now=at(10)) == {"free": 2, "allocated": 3, "unavailable": 4, "unknown": 1}


def test_a_backfill_job_that_loses_its_gpu_was_evicted_and_one_that_ends_was_not(tmp_path):
    with recording(tmp_path, "s") as past:
        past.vouch(0, 9)
        past.see(0, *(node(name, job(name, backfill=True), gpus=1) for name in ("lost", "ended")))
        past.see(1, node("lost", job("ann"), gpus=1), node("ended", gpus=1))
    assert hours(tmp_path, "user", measure="events") == {"lost": 1}


def test_retention_deletes_old_intervals_and_keeps_their_hours(tmp_path):
    record_prod(tmp_path)
    before = hours(tmp_path, "node", "state"), hours(tmp_path, "user")
    with Database.open(tmp_path, Settings()) as database, database.cursor() as cursor:
        assert thin(database, cursor, micros(at(4 * 24)), keep_days=2) == 2
        assert cursor.execute("SELECT min(started) FROM state_intervals").fetchall() == [(micros(at(48)),)]
    assert (hours(tmp_path, "node", "state"), hours(tmp_path, "user")) == before
    assert hours(tmp_path, "state", kind="whole", start=at(18), end=at(24))["unavailable"] == 48


def test_a_restore_keeps_the_old_database_and_refuses_a_damaged_backup(tmp_path):
    data, backup = tmp_path / "it's data", tmp_path / "backup"
    record_prod(data)
    before = (data / FILE_NAME).read_bytes()
    back_up(data, Settings(), backup)
    assert (data / FILE_NAME).read_bytes() == before
    expected, identity = hours(data, "node", "state"), identify(data / FILE_NAME)
    with pytest.raises(InputError, match="exists already"):
        back_up(data, Settings(), backup)

    body = backup.read_bytes()
    (tmp_path / "damaged").write_bytes(body[:12288] + bytes(len(body) - 12288))
    (data / FILE_NAME).write_bytes(b"ruined")
    with pytest.raises(InputError, match=r"cannot restore .*damaged, so nothing was changed"):
        restore(data, Settings(), tmp_path / "damaged")

    assert restore(data, Settings(), backup).read_bytes() == b"ruined"
    assert (hours(data, "node", "state"), identify(data / FILE_NAME)) == (expected, identity)
