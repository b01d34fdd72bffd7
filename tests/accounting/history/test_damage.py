"""A damaged file is named and never changed, and the remedy that the message gives works."""

import os
import re
import shlex
import shutil
import signal
import subprocess

import duckdb
import httpx
import pytest

from gputally.errors import InputError
from gputally.stopping import stop
from gputally_accounting.history.backups import back_up, restore
from gputally_accounting.service import run_accounting
from gputally_accounting.store import Database, Recorder
from gputally_accounting.store.database import FILE_NAME
from gputally_accounting.store.faults import DamagedError, log_of
from gputally_cli.doctor.database import check_database
from gputally_runtime.health import Readiness
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import start_task
from tests.accounting.history.asking import hours
from tests.accounting.history.sites import Past, node
from tests.harness import ROOT, Stack, eventually, gputally


def overwrite(file, position, length=64):
    """Through another process, since closing a file drops every lock that this one has on it."""
    command = ["dd", f"of={file}", "bs=1", f"seek={position}", "conv=notrunc", "status=none"]
    subprocess.run(command, input=b"\xa5" * length, check=True)


def damage_old_block(data):
    """One that opening the database does not read."""
    with duckdb.connect(data / FILE_NAME, read_only=True) as cursor:
        [(block,)] = cursor.sql("SELECT max(block_id) FROM pragma_storage_info('daily_totals')").fetchall()
    overwrite(data / FILE_NAME, 12288 + block * 2**18 + 500)


def damage_every_block(path):
    for position in range(12288 + 500, path.stat().st_size, 2**18):
        overwrite(path, position)


def add_unread_blocks(data):
    """Which accounting does not need in order to start, and so does not hold in memory."""
    with Database.open(data, Settings()) as database, database.cursor() as cursor:
        cursor.execute(
            """INSERT INTO state_intervals SELECT s.* REPLACE (md5(range::VARCHAR) AS node)
            FROM (FROM state_intervals ORDER BY started LIMIT 1) s, range(50000)"""
        )


def files(data):
    return {file.name: file.read_bytes() for file in data.glob("*.duckdb*")}


def follow(remedy):
    subprocess.run(shlex.split(re.search(r"`(mv .*?)`", remedy)[1]), check=True)


@pytest.fixture
def crashed(prod, tmp_path):
    """With ten commits in its log, each of one hour of the source `late`."""
    with Database.open(prod, Settings()) as database, database.cursor() as cursor:
        past = Past(Recorder(database), "late")
        past.see(80, node("a", gpus=1))
        for hour in range(80, 90):
            past.vouch(hour, hour + 1)
            past.recorder.flush(cursor)
        return shutil.copytree(prod, tmp_path / "it's crashed")


def test_a_log_that_is_damaged_anywhere_is_named_and_the_rest_of_the_history_is_kept(crashed):
    log = log_of(crashed / FILE_NAME)
    sound = log.read_bytes()
    for position in range(0, len(sound) - 64, 173):
        log.write_bytes(sound)
        overwrite(log, position)
        before = files(crashed)
        with pytest.raises(DamagedError, match=r"duckdb\.wal is corrupt.*last minute") as refusal:
            Database.open(crashed, Settings())
        assert files(crashed) == before
    [check] = check_database(Settings(data_dir=crashed))
    assert (check.ok, check.detail) == (False, refusal.value.cause)
    follow(check.remedy)
    assert hours(crashed, "source", kind="whole", state="free").keys() == {"prod"}
    assert before[log.name] in files(crashed).values()


@pytest.mark.parametrize("cut", [3, 20])
def test_a_log_that_a_crash_has_cut_short_is_not_damaged(crashed, cut):
    log = log_of(crashed / FILE_NAME)
    log.write_bytes(log.read_bytes()[:-cut])
    assert hours(crashed, "source", state="free")["late"] == 9


@pytest.mark.parametrize(
    ("fault", "evidence"), [("half", "cut short"), ("empty", "does not begin"), ("block", "fails its checksum")]
)
def test_a_damaged_database_is_refused_by_all_and_both_remedies_work(crashed, tmp_path, fault, evidence):
    path, backup = crashed / FILE_NAME, tmp_path / "backup"
    back_up(crashed, Settings(), backup)
    if fault == "block":
        damage_old_block(crashed)
    else:
        os.truncate(path, path.stat().st_size // 2 if fault == "half" else 0)
    before = files(crashed)
    for use in (lambda: Database.open(crashed, Settings()), lambda: back_up(crashed, Settings(), tmp_path / "new")):
        with pytest.raises(DamagedError, match=rf"gputally\.duckdb is corrupt.*{evidence}.*is lost"):
            use()
    [check] = check_database(Settings(data_dir=crashed))
    assert (check.ok, evidence in check.detail, files(crashed)) == (False, True, before)

    restored = shutil.copytree(crashed, tmp_path / "restored")
    restore(restored, Settings(), backup)
    assert hours(restored, "source", state="free")["late"] == 10
    follow(check.remedy)
    assert hours(crashed, "source") == {}
    for data in (crashed, restored):
        assert set(before.values()) <= set(files(data).values())


def test_a_database_that_a_restore_kept_comes_back_with_its_log(recorded_prod, crashed):
    kept = restore(crashed, Settings(), recorded_prod / FILE_NAME)
    assert "late" not in hours(crashed, "source")
    restore(crashed, Settings(), kept)
    assert hours(crashed, "source", state="free")["late"] == 10


def test_a_backup_with_one_bad_block_is_not_restored(prod, tmp_path):
    damage_old_block(prod)
    with pytest.raises(InputError, match=f"nothing was changed: {re.escape(str(prod / FILE_NAME))} is corrupt"):
        restore(tmp_path / "data", Settings(), prod / FILE_NAME)
    assert list(tmp_path.iterdir()) == [prod]


async def test_accounting_stops_writing_when_it_meets_damage_and_goes_on_after_a_restore(prod, nats, tmp_path):
    settings, readiness = Settings(data_dir=prod, nats={"url": nats.url}), Readiness()
    back_up(prod, settings, tmp_path / "backup")
    add_unread_blocks(prod)
    accounting = start_task(run_accounting(settings, readiness))
    try:
        await eventually(lambda: not readiness.obstacle(), "it was ready")
        damage_every_block(prod / FILE_NAME)
        damaged = (prod / FILE_NAME).read_bytes()
        (prod / "copies/asked").mkdir(parents=True)
        (prod / "copies/asked/wanted").touch()
        await eventually(lambda: "gputally restore" in (readiness.obstacle() or ""), "it named the damage")
        assert restore(prod, settings, tmp_path / "backup").read_bytes() == damaged
        await eventually(lambda: not readiness.obstacle(), "it was ready again")
    finally:
        await stop(accounting)


def test_damage_under_a_running_stack_is_told_and_a_restore_heals_it(prod, tmp_path):
    back_up(prod, Settings(), tmp_path / "backup")
    path, day = prod / FILE_NAME, {"start": "2026-03-07T00:10Z", "end": "2026-03-07T00:20Z", "by": "node"}
    add_unread_blocks(prod)
    dump = shutil.copy(ROOT / "tests/cases/kubernetes/bound-running.json", tmp_path)
    with Stack("--from", dump, data_dir=prod) as stack:
        readyz = f"http://127.0.0.1:{re.search(r'accounting on port ([0-9]+)', stack.output)[1]}/readyz"
        stack.wait_for_counts(allocated=3)
        assert "no damage" in next(check_database(Settings(data_dir=prod))).detail
        damage_every_block(path)
        [check] = check_database(Settings(data_dir=prod))
        assert (check.ok, check.detail.startswith(f"{path} is corrupt")) == (False, True)

        def refusal():
            stack.http.get("/v1/usage", params=day)
            answer = httpx.get(readyz, trust_env=False)
            return answer.status_code == 503 and "gputally restore" in answer.text

        stack.wait_until(refusal, "accounting named the damage")
        stack.stop()
        before = files(prod)
        with pytest.raises(ChildProcessError, match=r"(?s)exited 2.*is corrupt.*gputally restore") as failure:
            stack.start()
        assert files(prod) == before

        remedy = shlex.split(re.search(r"`gputally (restore .*?) BACKUP`", str(failure.value))[1])
        assert gputally(*remedy, tmp_path / "backup").returncode == 0
        stack.start().wait_for_counts(allocated=3)
        assert stack.get("/v1/usage", **day, kind="whole")["rows"]
        stack.stop(signal.SIGKILL)

        os.truncate(path, path.stat().st_size // 2)
        with pytest.raises(ChildProcessError, match=r"(?s)exited 2.*cut short") as failure:
            stack.start()
        follow(str(failure.value))
        stack.start().wait_for_counts(allocated=3)
