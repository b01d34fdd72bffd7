"""A commit that is only in the commit log survives a crash, once, and is in a backup."""

import shutil

import duckdb
import pytest

from gputally_accounting.history.backups import back_up, restore
from gputally_accounting.sources.saved_state import SavedState
from gputally_accounting.store import Database, Recorder
from gputally_accounting.store.database import FILE_NAME
from gputally_accounting.store.faults import commit_logs_of, log_of
from gputally_accounting.store.journal import fold
from gputally_runtime.settings import Settings
from tests.accounting.history.sites import Past, node


class Writer:
    """Commit n changes the one node to n GPUs, and saves that number."""

    def __init__(self, folder):
        self.folder, self.database = folder, Database.open(folder, Settings())
        self._past, self._saved, self._count = Past(Recorder(self.database), "prod"), SavedState("prod"), 0

    def commit(self, times, *, drain=False):
        for _ in range(times):
            self._count += 1
            self._past.see(self._count, node("a", gpus=self._count))
            self._saved.put(("count", ""), b"%d" % self._count)
            batch = self._past.recorder.take([self._saved.take()])
            self.database.commits.append(batch.changes, batch.pages)
        if drain:
            self.database.commits.drain()

    def crash(self):
        return shutil.copytree(self.folder, self.folder.with_name("crashed"))


@pytest.fixture
def writer(tmp_path):
    writer = Writer(tmp_path / "data")
    yield writer
    writer.database.close()


def commits_in(folder):
    """History and the saved state must agree on it."""
    with Database.open(folder, Settings()) as database, database.cursor() as cursor:
        count = SavedState("prod").load(cursor).get(("count", ""), 0)
        fold(database, cursor)
        units = cursor.sql("SELECT units FROM state_intervals UNION ALL SELECT units FROM open_state ORDER BY 1")
        assert [units for (units,) in units.fetchall()] == list(range(1, count + 1))
    return count


@pytest.mark.parametrize("drained", [[], [3], [3, 3], [9, 1, 4]])
@pytest.mark.parametrize("waiting", [0, 2])
def test_each_commit_survives_a_crash_once(writer, drained, waiting):
    for times in drained:
        writer.commit(times, drain=True)
    writer.commit(waiting)
    crashed = writer.crash()
    assert [commits_in(crashed), commits_in(crashed)] == [sum(drained) + waiting] * 2
    assert [file.name for file in crashed.iterdir()] == [FILE_NAME]


def test_a_record_that_a_crash_cut_short_is_left_out(writer):
    writer.commit(3)
    log = commit_logs_of((crashed := writer.crash()) / FILE_NAME)[0]
    log.write_bytes(log.read_bytes()[:-5])
    assert commits_in(crashed) == 2


def test_commits_that_do_not_follow_the_database_are_left_out(writer):
    for _ in range(3):
        writer.commit(2, drain=True)
    log_of((crashed := writer.crash()) / FILE_NAME).unlink()
    assert commits_in(crashed) == 0


def test_a_backup_and_the_database_that_a_restore_keeps_have_the_last_commits(writer, tmp_path):
    writer.commit(2, drain=True)
    writer.commit(3)
    back_up(crashed := writer.crash(), Settings(), tmp_path / "backup")
    kept = restore(crashed, Settings(), tmp_path / "backup")
    restore(tmp_path / "undone", Settings(), kept)
    assert [commits_in(crashed), commits_in(tmp_path / "undone")] == [5, 5]


def test_once_duckdb_has_refused_commits_no_more_are_taken_and_none_is_lost(writer):
    writer.commit(2)
    with writer.database.cursor() as cursor:
        cursor.execute("ALTER TABLE journal RENAME TO away")
        with pytest.raises(duckdb.CatalogException):
            writer.database.commits.drain()
        cursor.execute("ALTER TABLE away RENAME TO journal")
    with pytest.raises(duckdb.CatalogException):
        writer.commit(1)
    writer.database.close()
    assert commits_in(writer.folder) == 2
