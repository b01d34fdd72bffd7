"""Runs a follower against the real publisher, and keeps what it was told."""

import asyncio
from contextlib import asynccontextmanager

from gputally_ingest.publisher import Publisher
from gputally_ingest_htcondor.service import follower
from gputally_runtime.settings import Settings, SourceSpec


class Told(Publisher):
    def __init__(self, settings):
        super().__init__("pool", "htcondor", settings)
        self.nodes, self.waiting, self.puts, self.beats, self.failures = {}, {}, [], [], []

    def replace(self, nodes, waiting=()):
        self.nodes = {node.name: node for node in nodes}
        super().replace(self.nodes.values(), waiting)

    def put_node(self, facts):
        self.nodes[facts.name] = facts
        self.puts.append(facts.name)
        super().put_node(facts)

    def remove_node(self, name):
        self.nodes.pop(name, None)
        super().remove_node(name)

    def put_waiting(self, job):
        self.waiting[job.id] = job
        super().put_waiting(job)

    def remove_waiting(self, job_id):
        self.waiting.pop(job_id, None)
        super().remove_waiting(job_id)

    def heartbeat(self, report, limit_seconds):
        self.beats.append((report, limit_seconds))
        super().heartbeat(report, limit_seconds)

    def failed(self, message):
        self.failures.append(message)
        super().failed(message)

    @property
    def findings(self):
        return [finding.code for finding in self.beats[-1][0].findings] if self.beats else None


@asynccontextmanager
async def watching(settings, **source):
    settings = Settings.model_validate(settings)
    told = Told(settings)
    task = asyncio.create_task(follower(SourceSpec(name="pool", type="htcondor", **source), settings)(told))
    try:
        yield told
    finally:
        if not task.cancel():
            task.result()
        await asyncio.wait([task])
