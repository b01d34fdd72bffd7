"""Follows a cluster for ever."""

import asyncio
import time
from functools import partial
from typing import NoReturn

from gputally.errors import GputallyError
from gputally_ingest.dumps.following import follow_dumps
from gputally_ingest.publisher import Publisher
from gputally_ingest.service import Follower
from gputally_ingest_slurm.live.polling import poller
from gputally_ingest_slurm.reading import open_source, opened
from gputally_runtime.backoff import Backoff
from gputally_runtime.metrics import LATENCY
from gputally_runtime.settings import Settings, SourceSpec

_LONGEST_BACKOFF_SECONDS = 15


def follower(spec: SourceSpec, settings: Settings) -> Follower:
    if spec.files:
        return follow_dumps(spec, settings, partial(open_source, spec, settings))
    return partial(_follow, spec, settings)


async def _follow(spec: SourceSpec, settings: Settings, publisher: Publisher) -> NoReturn:
    interval = settings.slurm.poll_seconds
    limit = max(settings.slurm.stale_seconds, 3 * interval)
    # A slurmctld that fails is often overloaded, so it is never asked sooner than usual.
    backoff, cluster = Backoff(interval, max(interval, _LONGEST_BACKOFF_SECONDS)), poller(spec, settings)
    while True:
        began = time.monotonic()
        try:
            snapshot = await cluster.poll()
        except GputallyError as error:
            publisher.failed(str(error))
            await backoff.wait()
            continue
        backoff.reset()
        observation, publisher.judge = await asyncio.to_thread(opened, spec.name, snapshot, settings)
        publisher.replace(observation.nodes, observation.waiting)
        took = time.monotonic() - began
        publisher.heartbeat(observation.report, limit)
        LATENCY.labels("poll").observe(took)
        await asyncio.sleep(max(interval - took, min(interval, took)))
