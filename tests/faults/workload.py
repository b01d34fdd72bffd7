"""A workload whose every moment is known: a pure function of a seed and the time, in ticks."""

import random
import time
from functools import lru_cache

from gputally.demand import WaitingJob
from gputally.facts import Device, Holder, NodeFacts, Slot
from gputally.fit import JobShape

TICKS_A_SECOND = 10
LIMIT_SECONDS = 4
HEARTBEAT_TICKS = 5
GPUS = 8
SOURCES = ("arn:aws:eks:eu/prod.1", "west")
_true_time = time.time
"""Taken before any launcher skews the clock."""


def tick_now() -> int:
    return int(_true_time() * TICKS_A_SECOND)


def seconds_to_next_tick() -> float:
    return (1 - _true_time() * TICKS_A_SECOND % 1) / TICKS_A_SECOND


class Workload:
    def __init__(self, seed: int, nodes: int = 5):
        self.seed, self.nodes = seed, nodes

    def held(self, source: str, tick: int) -> dict[str, tuple[int, int]]:
        """Each node that exists, with its job's number and that job's GPUs."""
        found = {}
        for index in range(self.nodes):
            job = (tick + 3 * index) // (7 + 2 * (index % 8))
            gpus = _gpus(self.seed, source, index, job)
            # The last node is autoscaled: it comes and goes, under a new name each time.
            if index < self.nodes - 1:
                found[f"node.{index}"] = job, gpus
            elif gpus % 3:
                found[f"spot-{job}"] = job, gpus
        return found

    def waiting(self, tick: int) -> list[WaitingJob]:
        return [WaitingJob(id=f"job-{tick // 20 + n}", shape=JobShape(gpus=n + 1)) for n in range(tick // 20 % 3)]


@lru_cache(4096)
def _gpus(seed: int, source: str, index: int, job: int) -> int:
    return random.Random(f"{seed} {source} {index} {job}").randrange(GPUS + 1)


@lru_cache(1024)
def facts(name: str, job: int, gpus: int) -> NodeFacts:
    holder = Holder(id=f"job-{job}", workload=f"train-{job}", user="ada", project="vision", units={"gpu": gpus})
    return NodeFacts(
        name=name,
        devices=[Device(id="gpu", count=GPUS, vendor="nvidia", model="H100", memory_gb=80, resource="nvidia.com/gpu")],
        holders=[holder] if gpus else [],
        slots=[Slot(name=name)],
        physical_gpus=GPUS,
    )
