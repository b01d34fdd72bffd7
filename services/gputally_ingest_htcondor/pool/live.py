"""Reads a live pool once."""

import asyncio
from typing import NamedTuple

from gputally.inventory import Observation
from gputally_ingest_htcondor.matching.judge import PoolJudge
from gputally_ingest_htcondor.pool.collector import Collector, Poll
from gputally_ingest_htcondor.pool.lookups import LivePool
from gputally_ingest_htcondor.pool.schedds import Schedds
from gputally_runtime.settings import Settings, SourceSpec
from gputally_runtime.tasks import start_task
from gputally_schedulers.judging import JobQuestion, Judgement, OpenSource


def observe_live(spec: SourceSpec, settings: Settings) -> Observation:
    return _observation(spec, *poll_once(spec, settings))


def open_live(spec: SourceSpec, settings: Settings) -> OpenSource:
    poll, schedds = poll_once(spec, settings)
    return OpenSource(_observation(spec, poll, schedds), _OneOffJudge(spec, settings, poll, schedds))


class _OneOffJudge(NamedTuple):
    """It leaves no worker behind, since each question may come on an event loop of its own."""

    spec: SourceSpec
    settings: Settings
    poll: Poll
    schedds: Schedds

    async def judge(self, question: JobQuestion) -> Judgement:
        pool = LivePool(self.spec, self.settings, self.schedds)
        pool.poll = self.poll
        try:
            return await PoolJudge(self.spec.name, pool, self.settings).judge(question)
        finally:
            await pool.close()


def _observation(spec: SourceSpec, poll: Poll, schedds: Schedds) -> Observation:
    return Observation(
        source=spec.name,
        type="htcondor",
        report=schedds.amended(poll.report),
        nodes=[poll.nodes[name] for name in sorted(poll.nodes)],
        waiting=list(schedds.waiting.values()),
    )


def poll_once(spec: SourceSpec, settings: Settings) -> tuple[Poll, Schedds]:
    async def both() -> tuple[Poll, Schedds]:
        collector, schedds = Collector(spec, settings), Schedds(spec, settings)
        queues = start_task(schedds.poll())
        try:
            poll = await collector.poll()
            await queues
            return poll, schedds
        finally:
            queues.cancel()
            await asyncio.wait([queues])
            await collector.close()
            await schedds.close()

    return asyncio.run(both())
