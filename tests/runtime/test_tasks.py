"""A background task that dies stops its service, and a service that stops leaves no task."""

import ast
import asyncio
import sys
from contextlib import suppress

import pytest

from gputally.stopping import stop
from gputally_runtime.tasks import start_task, supervised, together
from tests.harness import ROOT, Process, environment, free_port

QUERY_WITH_A_BROKEN_TIMER = """
from gputally_query.live.cache import SnapshotCache
from gputally_query.service import serve
from gputally_runtime.settings.loading import load_settings

SnapshotCache.expire = lambda self: 1 / 0
serve(load_settings())
"""


def test_query_exits_when_its_expiry_timer_dies(nats):
    variables = {"GPUTALLY_NATS_URL": nats.url, "GPUTALLY_PORT": free_port()}
    with Process([sys.executable, "-c", QUERY_WITH_A_BROKEN_TIMER], env=environment(variables)) as query:
        assert query.wait() == 1
        assert "a background task failed task=Subscription._expire_for_ever" in query.output


async def test_only_a_task_that_raises_stops_the_work():
    async def work():
        await start_task(asyncio.sleep(0))
        start_task(asyncio.Event().wait()).cancel()
        start_task(asyncio.to_thread(int, "the third task"))
        await asyncio.Event().wait()

    with pytest.raises(ValueError, match="the third task"):
        await supervised(work())


async def test_work_that_swallows_a_cancellation_ends_before_the_work_around_it():
    began, ended = asyncio.Event(), []

    async def like_nats_py():
        began.set()
        try:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            await asyncio.Event().wait()
        finally:
            ended.append("inner")

    outer = start_task(together(together(like_nats_py(), patience=0.05), patience=0.01))
    await began.wait()
    await stop(outer, patience=0.01)
    assert ended == ["inner"]
    assert outer.cancelled()


async def test_a_stop_that_is_cancelled_lets_the_work_finish_its_cleaning_up():
    cleaning, may_finish, cleaned = asyncio.Event(), asyncio.Event(), []

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await may_finish.wait()
            cleaned.append(True)

    stopping = start_task(stop(start_task(work()), patience=60))
    await cleaning.wait()
    stopping.cancel()
    await asyncio.wait([stopping], timeout=0.05)
    assert not stopping.done()
    may_finish.set()
    await asyncio.wait([stopping])
    assert cleaned
    assert stopping.cancelled()


def test_services_start_tasks_in_one_way():
    files = [*ROOT.glob("services/**/*.py"), *ROOT.glob("libs/gputally_*/**/*.py")]
    starting = {
        file.name
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and ast.unparse(node) in ("asyncio.create_task", "asyncio.ensure_future")
    }
    assert starting == {"tasks.py"}
