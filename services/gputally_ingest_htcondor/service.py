"""Follows a pool for ever."""

import asyncio
import time
from functools import partial
from typing import NoReturn

from gputally.errors import UnreachableError
from gputally.facts import NodeFacts
from gputally_ingest.dumps.following import follow_dumps
from gputally_ingest.publisher import Publisher
from gputally_ingest.service import Follower
from gputally_ingest_htcondor.matching.judge import PoolJudge
from gputally_ingest_htcondor.pool.collector import Collector
from gputally_ingest_htcondor.pool.lookups import LivePool
from gputally_ingest_htcondor.pool.schedds import Schedds
from gputally_ingest_htcondor.reading import open_source
from gputally_runtime.backoff import Backoff
from gputally_runtime.metrics import LATENCY
from gputally_runtime.settings import Settings, SourceSpec
from gputally_runtime.tasks import together

_LONGEST_BACKOFF_SECONDS = 15


def follower(spec: SourceSpec, settings: Settings) -> Follower:
    if spec.files:
        return follow_dumps(spec, settings, partial(open_source, spec, settings))
    return partial(_follow, spec, settings)


async def _follow(spec: SourceSpec, settings: Settings, publisher: Publisher) -> None:
    collector, schedds = Collector(spec, settings), Schedds(spec, settings)
    pool = LivePool(spec, settings, schedds)
    publisher.judge = PoolJudge(spec.name, pool, settings)
    try:
        await together(
            _follow_slots(collector, schedds, pool, settings, publisher), _follow_queues(schedds, pool, settings)
        )
    finally:
        await pool.close()
        await collector.close()
        await schedds.close()


async def _follow_slots(
    collector: Collector, schedds: Schedds, pool: LivePool, settings: Settings, publisher: Publisher
) -> NoReturn:
    interval = settings.htcondor.poll_seconds
    limit = max(settings.htcondor.stale_seconds, 3 * interval)
    backoff = Backoff(min(1, interval), _LONGEST_BACKOFF_SECONDS)
    published: dict[str, NodeFacts] | None = None
    waiting: set[str] = set()
    while True:
        began = time.monotonic()
        try:
            poll = await collector.poll()
        except UnreachableError as error:
            publisher.failed(str(error))
            await backoff.wait()
            continue
        backoff.reset()
        pool.poll = poll
        if published is None:
            publisher.replace(poll.nodes.values())
        else:
            publish_changes(publisher, published, poll.nodes)
        published, jobs = poll.nodes, pool.waiting
        for ended in waiting - jobs.keys():
            publisher.remove_waiting(ended)
        for job in jobs.values():
            publisher.put_waiting(job)
        waiting = set(jobs)
        publisher.heartbeat(schedds.amended(poll.report), limit)
        LATENCY.labels("poll").observe(took := time.monotonic() - began)
        await asyncio.sleep(max(interval - took, min(interval, took)))


def publish_changes(publisher: Publisher, before: dict[str, NodeFacts], now: dict[str, NodeFacts]) -> None:
    """A machine that has left the collector is removed. Accounting remembers it as missing."""
    for name in before.keys() - now.keys():
        publisher.remove_node(name)
    for name, facts in now.items():
        if facts is not before.get(name):
            publisher.put_node(facts)


async def _follow_queues(schedds: Schedds, pool: LivePool, settings: Settings) -> NoReturn:
    while True:
        await schedds.poll()
        await pool.find_hopeless()
        await asyncio.sleep(settings.htcondor.queue_poll_seconds)
