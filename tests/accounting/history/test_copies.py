"""Backup, export, restore and import on bad disks, with odd names, and when they are stopped."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gputally.errors import GputallyError
from gputally.periods import micros
from gputally_accounting.history import copies
from gputally_accounting.history.backups import back_up, restore
from gputally_accounting.history.export import Selection, export
from gputally_accounting.history.upkeep import Upkeep
from gputally_accounting.store import Database
from gputally_accounting.store.database import FILE_NAME
from gputally_runtime.settings import Settings
from tests.accounting.history.asking import FAR_AHEAD, hours
from tests.accounting.history.sampled_files import Machine, poll_of, write
from tests.accounting.history.sites import at
from tests.harness import GPUTALLY, ROOT, Process, environment, wait_until
from tests.harness.disks import small_disk

EVERYTHING = Selection(0, micros(FAR_AHEAD))
PROD = {"prod": 1440}

WRITER = """
import itertools, sys, time
from pathlib import Path
from gputally_accounting.history.upkeep import Upkeep
from gputally_accounting.store import Database, Recorder
from gputally_runtime.settings import Settings
from tests.accounting.history.sites import Past, job, node

database = Database.open(Path(sys.argv[1]), Settings())
cursor, past = database.cursor(), Past(Recorder(database), "late")
Upkeep(database, Settings()).start()
for hour in itertools.count(80):
    past.see(hour, node("a", job(f"user{hour}"), gpus=1))
    past.vouch(hour, hour + 1)
    past.recorder.flush(cursor)
    print("committed", flush=True)
    time.sleep(float(sys.argv[2]))
    if hour % 10 == 0:
        with database.upkeep:
            cursor.execute("CHECKPOINT")
"""


@contextmanager
def running(data, pause=3600):
    """Another process holds the database, and commits one more hour of the source `late` after each pause."""
    with Process([sys.executable, "-c", WRITER, data, pause], cwd=ROOT) as writer:
        writer.wait_for_output("committed")
        yield writer


def hours_in(backup, *by, **filters):
    restore(data := backup.with_name(f"restored-{backup.name}"), Settings(), backup)
    return hours(data, *by, **filters)


@pytest.fixture
def disk(tmp_path):
    """A file system of 16 MB."""
    with small_disk(tmp_path / "disk", "size=16m,nr_inodes=64") as folder:
        yield folder


def fill(disk):
    """Until neither a byte nor a name fits."""
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (disk / "filler").write_bytes(bytes(17 * 2**20))
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        for number in range(64):
            (disk / str(number)).touch()


def copy_out(data, folder):
    back_up(data, Settings(), folder / "backup")
    assert export(Settings(data_dir=data), folder / "tables", "csv", EVERYTHING)[folder / "tables/state_intervals.csv"]
    assert not list(folder.rglob(".*"))
    return hours_in(folder / "backup", "source", kind="whole", now=at(81), start=at(0))


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_history_is_copied_off_a_disk_that_cannot_be_written(recorded_prod, disk, tmp_path, fault):
    data = shutil.copytree(recorded_prod, disk / "data")
    if fault == "full":
        fill(disk)
    else:
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    assert copy_out(data, tmp_path) == PROD


def test_a_running_database_is_copied_off_a_full_disk_even_if_its_process_hangs(recorded_prod, disk, tmp_path):
    data = shutil.copytree(recorded_prod, disk / "data")
    with running(data) as writer:
        writer.signal(signal.SIGSTOP)
        fill(disk)
        assert copy_out(data, tmp_path) == {**PROD, "late": 1}


@pytest.mark.parametrize("room", [0, 2**19])
def test_a_copy_onto_a_full_disk_says_so_and_leaves_nothing(prod, disk, room):
    (disk / "filler").write_bytes(bytes(16 * 2**20 - room))
    for copy in (
        lambda: back_up(prod, Settings(), disk / "backup"),
        lambda: export(Settings(data_dir=prod), disk / "tables", "csv", EVERYTHING),
        lambda: restore(disk / "data", Settings(), prod / FILE_NAME),
    ):
        with pytest.raises(GputallyError, match=r"(?i)no space left"):
            copy()
        assert [file.name for file in disk.iterdir()] == ["filler"]


@pytest.mark.parametrize("tries", [3, 0], ids=["from its files", "by asking"])
def test_a_backup_amid_commits_and_checkpoints_has_every_earlier_commit(prod, tmp_path, monkeypatch, tries):
    monkeypatch.setattr(copies, "_TRIES", tries)
    with running(prod, pause=0.01) as writer:
        for number in range(3):
            committed = writer.output.count("committed")
            back_up(prod, Settings(), backup := tmp_path / str(number))
            users = hours_in(backup, "user", source="late")
            assert users == {f"user{80 + hour}": 1 for hour in range(max(committed, len(users)))}


@pytest.mark.parametrize("name", ["backup_20261225T16:05.duckdb", ":memory:", "md:x", "a?b*.csv", "~x.parquet", "WAL"])
def test_any_name_serves_for_a_backup(prod, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    back_up(prod, Settings(), Path(name))
    restore(Path("pool:a"), Settings(), Path(name))
    assert hours(Path("pool:a"), "source", kind="whole") == PROD


def test_stray_files_among_the_copies_do_not_stop_upkeep(prod):
    (prod / "copies/lost+found").mkdir(parents=True)
    (prod / "copies/.keep").touch()
    (prod / "copies/loop").symlink_to("loop")
    with Database.open(prod, Settings()) as database:
        (upkeep := Upkeep(database, Settings())).start()
        try:
            wait_until(lambda: upkeep.sources == ["prod"], "upkeep read the sources")
        finally:
            upkeep.stop()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_an_import_that_is_stopped_leaves_no_temporary_folder(tmp_path, number):
    samples = write(tmp_path / "samples.db", poll_of(Machine("m"), at(0), ["ann"]))
    os.mkfifo(endless := tmp_path / "endless")
    (scratch := tmp_path / "tmp").mkdir()
    command = ["env", "--default-signal", GPUTALLY, "import", "--data-dir", tmp_path / "data", "--source", "pool"]
    with Process([*command, samples, endless], env=environment({"TMPDIR": scratch})) as process:
        process.wait_until(lambda: list(scratch.glob("*/*.duckdb")), "it began")
        assert (process.stop(number), process.output) == (128 + number, "")
    assert (list(scratch.iterdir()), (tmp_path / "data").exists()) == ([], False)
