"""Compares the stored history with the truth, second by second."""

import math
import time
from bisect import bisect_right
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import pytest

from tests.faults.site import Site
from tests.faults.workload import GPUS, LIMIT_SECONDS, SOURCES, TICKS_A_SECOND

ROUNDING = 0.011


class Second(NamedTuple):
    source: str
    time: int
    true_allocated: float
    true_free: float
    allocated: float
    free: float
    unknown: float
    watched: bool
    """An ingest's heartbeats came often enough all through it."""

    @property
    def invented(self) -> float:
        """GPU-seconds that history has in a state beyond those that truly were in it."""
        return max(0, self.allocated - self.true_allocated) + max(0, self.free - self.true_free)

    @property
    def wrong(self) -> bool:
        vanished = (
            not self.unknown and abs(self.allocated + self.free - self.true_allocated - self.true_free) > ROUNDING
        )
        return self.invented > ROUNDING or vanished


def next_second() -> int:
    """Each fault gets whole seconds of its own, so that a cost is never laid at the wrong door."""
    time.sleep((second := math.ceil(time.time())) - time.time() + 0.01)
    return second


def stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat()


def audit(site: Site, start: int, end: int, of: str = "query") -> list[Second]:
    """The truth is the workload at each tick at which an ingest looked."""
    witness = [line.split(" ", 2) for line in (site.directory / "witness").read_text().splitlines()]
    found = []
    for source in SOURCES:
        looked = sorted({int(tick) for tick, _, name in witness if name == source})
        beats = sorted(int(tick) / TICKS_A_SECOND for tick, beat, name in witness if name == source and beat == "1")
        gaps = [(before, after) for before, after in pairwise(beats) if after - before >= LIMIT_SECONDS]
        for second, stored in _stored(site, source, start, end, of):
            ticks = range(second * TICKS_A_SECOND, (second + 1) * TICKS_A_SECOND)
            states = [site.workload.held(source, looked[bisect_right(looked, tick) - 1]) for tick in ticks]
            allocated = sum(gpus for state in states for _, gpus in state.values()) / TICKS_A_SECOND
            free = sum(GPUS * len(state) for state in states) / TICKS_A_SECOND - allocated
            watched = not any(before < second + 1 and second < after for before, after in gaps)
            found.append(Second(source, second, allocated, free, *stored, watched))
    for second in found:
        assert second.allocated + second.free + second.unknown <= GPUS * site.workload.nodes + ROUNDING, second
        assert second.allocated + second.free + second.unknown >= GPUS * (site.workload.nodes - 1) - ROUNDING, second
    usage = site.get("/v1/usage", of, start=stamp(start), end=stamp(end), by="state").raise_for_status().json()
    assert usage["complete"]
    hours = {row["state"]: row["gpu_hours"] for row in usage["rows"]}
    for state in ("allocated", "free", "unknown"):
        total = sum(getattr(second, state) for second in found)
        assert hours.get(state, 0) * 3600 == pytest.approx(total, abs=0.5 + ROUNDING * len(found) ** 0.5)
    return found


def _stored(site: Site, source: str, start: int, end: int, of: str):
    for first in range(start, end, 1000):
        last = min(first + 1000, end)
        answer = site.get("/v1/history", of, source=source, start=stamp(first), end=stamp(last), step=1)
        assert answer.status_code == 200, answer.text
        [series] = answer.json()["series"]
        means = zip(*(series["states"][state] for state in ("allocated", "free", "unknown")), strict=True)
        yield from zip(range(first, last), ([mean or 0 for mean in row] for row in means), strict=True)
