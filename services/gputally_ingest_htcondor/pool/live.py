"""Reads a live pool once."""

import asyncio
from typing import NamedTuple

from gputally.inventory import Observation
from gputally.stopping import stop
from gputally_ingest_htcondor.matching.judge import PoolJudge
from gputally_ingest_htcondor.pool.collector import Collector
from gputally_ingest_htcondor.pool.lookups import LivePool
from gputally_ingest_htcondor.pool.schedds import Schedds
from gputally_runtime.settings import Settings, SourceSpec
from gputally_runtime.tasks import start_task
from gputally_schedulers.judging import JobQuestion, Judgement, OpenSource


def open_live(spec: SourceSpec, settings: Settings) -> OpenSource:
    pool = poll_once(spec, settings)
    observation = Observation(
        source=spec.name,
        type="htcondor",
        report=pool.schedds.amended(pool.poll.report),
        nodes=[pool.poll.nodes[name] for name in sorted(pool.poll.nodes)],
        waiting=list(pool.waiting.values()),
    )
    return OpenSource(observation, _OneOffJudge(PoolJudge(spec.name, pool, settings), pool))


class _OneOffJudge(NamedTuple):
    """It leaves no worker behind, since each question may come on an event loop of its own."""

    inner: PoolJudge
    pool: LivePool

    async def judge(self, question: JobQuestion) -> Judgement:
        try:
            return await self.inner.judge(question)
        finally:
            await self.pool.close()


def poll_once(spec: SourceSpec, settings: Settings) -> LivePool:
    async def both() -> LivePool:
        collector, schedds = Collector(spec, settings), Schedds(spec, settings)
        pool, queues = LivePool(spec, settings, schedds), start_task(schedds.poll())
        try:
            pool.poll = await collector.poll()
            await queues
            await pool.find_hopeless()
            return pool
        finally:
            await stop(queues)
            for each in (collector, schedds, pool):
                await each.close()

    return asyncio.run(both())
