"""The real ingest runtime and the real accounting service on a real NATS, inside the test's event loop."""

import asyncio
import json

from gputally import jetstream, subjects
from gputally.availability import SourceSnapshot
from gputally.inventory import SourceReport
from gputally.stopping import stop
from gputally_accounting.service import run_accounting
from gputally_ingest import service as ingest
from gputally_runtime.health import Readiness
from gputally_runtime.messaging import bus
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import supervised
from tests.accounting.pipeline.books import counts
from tests.harness import eventually, flushed


class Pipeline:
    def __init__(self, nats, directory):
        self.nats, self.directory, self.tasks = nats, directory, []
        self.readiness: dict[str, Readiness] = {}
        """Of the last accounting and the last ingest that were started."""
        self.heard: list[tuple[str, dict]] = []
        """What a plain subscriber got."""

    async def __aenter__(self):
        self.client = await bus.connect(self.settings(), "subscriber")
        for subject in (subjects.ALL_AVAILABILITY, subjects.ALL_FINDINGS, subjects.ALL_DEMAND):
            await self.client.subscribe(subject, cb=self._hear)
        await flushed(self.client)
        return self

    async def __aexit__(self, *_):
        await stop(*self.tasks, patience=10)
        await bus.disconnect(self.client)
        for task in self.tasks:
            assert task.cancelled() or not task.exception()

    def settings(self, database="data", nats=None, **more) -> Settings:
        return Settings(nats={"url": self.nats.url, **(nats or {})}, data_dir=self.directory / database, **more)

    async def accounting(self, **settings) -> asyncio.Task:
        """Returns once it is ready, or raises why it will not start."""
        readiness = self.readiness["accounting"] = Readiness()
        task = asyncio.create_task(supervised(run_accounting(self.settings(**settings), readiness)))
        await eventually(lambda: task.result() if task.done() else not readiness.obstacle(), "accounting")
        self.tasks.append(task)
        return task

    def ingest(self, followers, **settings) -> asyncio.Task:
        readiness = self.readiness["ingest"] = Readiness()
        work = ingest.ingest("ingest-kubernetes", "kubernetes", followers, self.settings(**settings), readiness)
        self.tasks.append(task := asyncio.create_task(supervised(work)))
        return task

    async def publisher(self, *nodes, source="prod", **settings):
        """One that has told of these nodes, and that the test goes on driving."""
        given = asyncio.get_running_loop().create_future()

        async def follow(publisher):
            publisher.replace(nodes)
            publisher.heartbeat(SourceReport(), 600)
            given.set_result(publisher)
            await asyncio.Event().wait()

        self.ingest({source: follow}, **settings)
        return await given

    def latest(self, subject) -> dict | None:
        return next((body for heard, body in reversed(self.heard) if heard == subject), None)

    async def wait_for(self, source="prod", **wanted) -> SourceSnapshot:
        def agrees():
            snapshot = SourceSnapshot.model_validate(self.latest(subjects.source(source)))
            if counts(snapshot) != wanted:
                raise ValueError(counts(snapshot))
            return snapshot

        return await eventually(agrees, f"{source} to have {wanted}", ignoring=ValueError)

    async def last_value(self, subject, satisfying=lambda body: True) -> dict:
        async def stored():
            last = await jetstream.stored(self.client, subjects.AVAILABILITY_STREAM, last_by_subj=subject)
            return last and satisfying(body := json.loads(last.body)) and body

        return await eventually(stored, f"a last value on {subject}", ignoring=bus.TROUBLE)

    async def _hear(self, message):
        self.heard.append((message.subject, json.loads(message.data)))
