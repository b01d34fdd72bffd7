"""Carries updates from the watchers' threads to the event loop, and decides when to wake it.

Every service handles several changes together for little more than it takes to wake for one.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from gputally_ingest_kubernetes.api.watching import Changed, Update
from gputally_ingest_kubernetes.records.kinds import POD

_GATHER_SECONDS = 0.003
_POD_ENDS_GATHER_SECONDS = 0.05
"""A pod's end only gives room back, so no count is too high while it waits."""


class Batch(NamedTuple):
    updates: list[Update]
    pod_ends_due: bool
    """It is time to publish the nodes that pods have left, in this batch and in earlier ones."""


class UpdateQueue:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._updates: deque[Update] = deque()
        self._arrived = asyncio.Event()
        self._woken = self._pod_ends_wait = self._has_pod_ends = False
        self._taken_at = 0.0

    def put(self, update: Update) -> None:
        """For any thread."""
        self._updates.append(update)
        if not self._woken and not (self._pod_ends_wait and _ends_a_pod(update)):
            self._woken = True
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._arrived.set)

    async def take(self) -> Batch:
        """At once while it is quiet. Under load a few at a time, always in the order in which they were put."""
        await self._arrived.wait()
        if (pause := self._taken_at + _GATHER_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        self._arrived.clear()
        self._woken, self._taken_at = False, time.monotonic()
        batch = Batch([self._updates.popleft() for _ in range(len(self._updates))], not self._pod_ends_wait)
        self._has_pod_ends |= any(map(_ends_a_pod, batch.updates))
        if batch.pod_ends_due and self._has_pod_ends:
            self._pod_ends_wait, self._has_pod_ends = True, False
            self._loop.call_later(_POD_ENDS_GATHER_SECONDS, self._release_pod_ends)
        return batch

    def _release_pod_ends(self) -> None:
        self._pod_ends_wait = False
        self._arrived.set()


def _ends_a_pod(update: Update) -> bool:
    return isinstance(update, Changed) and update.kind == POD and update.record is None
