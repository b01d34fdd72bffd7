"""A simulated site, of two Kubernetes clusters, an HTCondor pool and a Slurm cluster, that feeds the real readers."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from gputally.base import SourceType, utc_now
from gputally.inventory import Observation
from gputally_demo.simulation import SOURCES, SimulatedSource
from gputally_demo.workload import during
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import OpenSource

if TYPE_CHECKING:
    from gputally_ingest.publisher import Publisher
    from gputally_ingest.service import Follower

PAST_STEP = timedelta(hours=1)
# Reading is most of a first start, so the older past is read only every few steps. Five hours do not divide a day,
# which keeps averages by hour of the day smooth.
_RECENT, _STEPS_PER_OLD_LOOK = timedelta(days=3), 5
_LOOK_SECONDS, _LIMIT_SECONDS = 2, 30


def readers(settings: Settings, judging: bool) -> dict[str, Callable[[], Observation | OpenSource]]:
    read = SimulatedSource.open if judging else SimulatedSource.observe
    return {name: partial(read, SimulatedSource(name, settings), utc_now()) for name in SOURCES}


def followers(source_type: SourceType, settings: Settings) -> dict[str, "Follower"]:
    return {name: partial(_follow, SimulatedSource(name, settings)) for name in SOURCES if SOURCES[name] == source_type}


def past(settings: Settings, start: datetime, end: datetime) -> Iterator[tuple[datetime, Observation]]:
    """Each source every `PAST_STEP`, but for a few outages. A node that has not changed is the same object again."""
    sources = {name: SimulatedSource(name, settings, past=True) for name in SOURCES}
    seen: dict[str, Observation] = {}
    for step in range(-((start - end) // PAST_STEP)):
        now = start + step * PAST_STEP
        if end - now < _RECENT or step % _STEPS_PER_OLD_LOOK == 0:
            seen = {name: source.observe(now) for name, source in sources.items()}
        for name, observation in seen.items():
            if not during(f"outage of {name}", now.timestamp(), 23, 7):
                yield now, observation


async def _follow(source: SimulatedSource, publisher: "Publisher") -> None:
    publisher.judge = source
    while True:
        seen = source.observe(utc_now())
        publisher.replace(seen.nodes, seen.waiting)
        publisher.heartbeat(seen.report, _LIMIT_SECONDS)
        await asyncio.sleep(_LOOK_SECONDS)
