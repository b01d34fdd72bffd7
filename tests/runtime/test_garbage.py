import asyncio
import gc
import sys
import weakref

import pytest

from gputally.stopping import stop
from gputally_runtime import garbage


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
async def steps(monkeypatch):
    """`await steps(n)` lets the collector take that many."""
    monkeypatch.setattr(garbage, "_STEP_SECONDS", 0)
    thresholds, collecting = gc.get_threshold(), asyncio.ensure_future(garbage.collect_garbage())

    async def take(count):
        for _ in range(count):
            await asyncio.sleep(0)

    await take(50)
    yield take
    await stop(collecting)
    gc.set_threshold(*thresholds)


async def test_a_new_cycle_goes_at_the_next_step(steps):
    cycle = weakref.ref(Cycle())
    assert cycle()
    await steps(2)
    assert not cycle()


async def test_old_objects_are_walked_only_once_memory_has_grown(steps, monkeypatch):
    held = Cycle()
    cycle = weakref.ref(held)
    await steps(2)
    del held
    await steps(100)
    assert cycle()
    blocks = sys.getallocatedblocks()
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: 2 * blocks)
    await steps(50)
    assert not cycle()
