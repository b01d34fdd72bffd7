"""Under `run`, a dump is read again when it changes, and holds only while it is recent."""

import json
import os
import time

import pytest

from tests.harness import eventually
from tests.ingest_htcondor.builders import slot
from tests.ingest_htcondor.watching import watching

QUICK = {"dumps": {"check_seconds": 0.01}}


def save(path, *hosts, age=0):
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps([slot(host=host) for host in hosts]))
    os.utime(draft, (time.time() - age,) * 2)
    draft.rename(path)
    return str(path)


async def test_a_changed_dump_is_read_again(tmp_path):
    async with watching(QUICK, files=[save(tmp_path / "ads", "a")]) as told:
        await eventually(lambda: list(told.nodes) == ["a"])
        save(tmp_path / "ads", "b", "c")
        await eventually(lambda: list(told.nodes) == ["b", "c"])
        assert not told.failures


async def test_the_figures_hold_until_the_oldest_file_is_fifteen_minutes_old(tmp_path):
    async with watching(QUICK, files=[save(tmp_path / "new", "a"), save(tmp_path / "old", "b", age=600)]) as told:
        await eventually(lambda: told.beats)
        assert told.beats[0][1] == pytest.approx(270, abs=30)


async def test_a_restart_does_not_revive_an_old_dump(tmp_path):
    async with watching(QUICK, files=[save(tmp_path / "ads", "a", age=1000)]) as told:
        await eventually(lambda: told.failures)
        assert "has not changed since" in told.failures[0]
        assert list(told.nodes) == ["a"]
        assert all(limit < 0.001 for _, limit in told.beats)
        os.utime(tmp_path / "ads")
        await eventually(lambda: told.beats[-1][1] > 800)


async def test_a_dump_that_turns_old_while_watched_stops_holding(tmp_path):
    async with watching(QUICK, files=[save(tmp_path / "ads", "a")]) as told:
        await eventually(lambda: told.beats)
        os.utime(tmp_path / "ads", (time.time() - 1000,) * 2)
        await eventually(lambda: told.beats[-1][1] < 0.001)


@pytest.mark.parametrize("damage", [lambda path: path.write_text('[{"MyType": '), os.unlink])
async def test_a_broken_file_loses_nothing_says_why_and_earns_no_more_time(tmp_path, damage):
    async with watching(QUICK, files=[save(tmp_path / "ads", "a", age=600)]) as told:
        await eventually(lambda: told.beats)
        damage(tmp_path / "ads")
        await eventually(lambda: told.findings == ["unreadable_dump"])
        report, limit = told.beats[-1]
        assert report.degraded
        assert str(tmp_path / "ads") in report.findings[0].message
        assert limit <= 300
        assert list(told.nodes) == ["a"]
        save(tmp_path / "ads", "b")
        await eventually(lambda: told.findings == [] and list(told.nodes) == ["b"])


async def test_a_file_that_is_not_there_yet_is_waited_for(tmp_path):
    async with watching(QUICK, files=[str(tmp_path / "ads")]) as told:
        await eventually(lambda: told.failures)
        assert not told.beats
        save(tmp_path / "ads", "a")
        await eventually(lambda: told.beats and list(told.nodes) == ["a"])
