"""Garbage collection in short steps, for a service that holds thousands of nodes and must not pause."""

import asyncio
import gc
import sys

_STEP_SECONDS = 0.25
_STEPS_A_CHECK = 40
_GROWTH = 1.5
_NEVER = 2**30


async def collect_garbage() -> None:
    """Runs for ever.

    Python collects when the number of objects has grown. A node that replaces another adds none, so by then all
    nodes may be new, and walking them takes a third of a second. Here each object is walked once, soon after it is
    made. All are walked again only if memory has grown by half.
    """
    gc.set_threshold(50_000, _NEVER, _NEVER)
    limit = 0.0
    while True:
        for _ in range(_STEPS_A_CHECK):
            await asyncio.sleep(_STEP_SECONDS)
            gc.collect(0)
        if not limit:
            limit = _GROWTH * sys.getallocatedblocks()
        elif sys.getallocatedblocks() > limit:
            gc.collect()
            limit = _GROWTH * sys.getallocatedblocks()
