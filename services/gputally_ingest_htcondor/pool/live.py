"""Reads a live pool once."""

import asyncio

from gputally.inventory import Observation
from gputally_ingest_htcondor.pool.collector import Collector, Poll
from gputally_ingest_htcondor.pool.schedds import Schedds
from gputally_runtime.settings import Settings, SourceSpec
from gputally_runtime.tasks import start_task


def observe_live(spec: SourceSpec, settings: Settings) -> Observation:
    poll, schedds = poll_once(spec, settings)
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
