"""A background task that dies stops its service."""

import ast
import asyncio
import sys

import pytest

from gputally_runtime.tasks import start_task, supervised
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


def test_services_start_tasks_in_one_way():
    files = [*ROOT.glob("services/**/*.py"), *ROOT.glob("libs/gputally_*/**/*.py")]
    starting = {
        file.name
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and ast.unparse(node) in ("asyncio.create_task", "asyncio.ensure_future")
    }
    assert starting == {"tasks.py"}
