"""Starts and ends real pods and jobs without pause, and notes how many GPUs they truly hold."""

import threading
import time
from bisect import bisect_right
from itertools import cycle

import httpx

from tests.harness import Cluster, Pool, node, pod


class Load(threading.Thread):
    """The GPUs in use rise one by one to all but one, and fall again, so that an old count is seldom right."""

    gpus: int

    def __init__(self):
        super().__init__(daemon=True)
        self._truth = [(0.0, 0, 0)]
        """From each moment on, the fewest and the most that can be in use. They differ while a change is under way."""
        self._stopping = threading.Event()
        self._failure = None

    def between(self, start: float, end: float) -> tuple[int, int]:
        """The fewest and the most GPUs in use at any moment of that time."""
        first, last = (bisect_right(self._truth, moment, key=lambda step: step[0]) for moment in (start, end))
        steps = self._truth[first - 1 : max(first, last)]
        return min(fewest for _, fewest, _ in steps), max(most for _, _, most in steps)

    @property
    def changes(self) -> int:
        return len(self._truth) // 2

    def run(self):
        held = 0
        try:
            for wanted in cycle([*range(1, self.gpus), *range(self.gpus - 2, -1, -1)]):
                self._truth.append((time.time(), *sorted((held, wanted))))
                self._begin(held, wanted)
                while not self._reached(held, wanted):
                    if self._stopping.wait(0.4):
                        return
                self._truth.append((time.time(), held := wanted, wanted))
                if self._stopping.wait(0.7):
                    return
        except Exception as error:
            self._failure = error

    def _begin(self, held: int, wanted: int) -> None:
        pass

    def _reached(self, held: int, wanted: int) -> bool:
        raise NotImplementedError

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()
        if self._failure:
            raise self._failure


class Pods(Load):
    gpus = 64

    def __init__(self, cluster: Cluster):
        super().__init__()
        self._api = cluster.api
        cluster.create(*(node(f"node-{number}") for number in range(self.gpus // 8)))

    def _reached(self, held, wanted):
        """A request that got no answer may have been carried out, so "exists" and "not found" mean done."""
        number, pods = min(held, wanted), "/api/v1/namespaces/default/pods"
        try:
            if wanted > held:
                made = pod(f"job-{number}", node=f"node-{number // 8}")
                return self._api.post(pods, json=made).status_code in (201, 409)
            return self._api.delete(f"{pods}/job-{number}?gracePeriodSeconds=0").status_code in (200, 404)
        except httpx.TransportError:
            return False


class Jobs(Load):
    """A change is under way until the collector shows it, since no reader can know sooner."""

    gpus = 6

    def __init__(self, pool: Pool):
        super().__init__()
        self._pool, self._jobs = pool, []

    def _begin(self, held, wanted):
        if wanted > held:
            self._jobs.append(self._pool.submit(project="projA"))
        else:
            self._pool.remove(self._jobs.pop())

    def _reached(self, held, wanted):
        try:
            slots = [slot for slot in self._pool.slots() if not slot["Name"].startswith("backfill")]
        except RuntimeError:
            return False
        idle = sum(slot["GPUs"] for slot in slots if slot["SlotType"] == "Partitionable")
        busy = [slot["Activity"] for slot in slots if slot["SlotType"] == "Dynamic"]
        return (idle, busy) == (self.gpus - wanted, ["Busy"] * wanted)
