"""Runs the follower in the background, and keeps what it has told its publisher."""

import asyncio
import threading
import time
from contextlib import suppress

from gputally.inventory import Observation
from gputally_ingest.publisher import Publisher
from gputally_ingest_kubernetes.service import follower
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.judging import JobQuestion
from tests.harness import wait_until
from tests.ingest_kubernetes.builders import Counted


class Following(Publisher):
    def __init__(self, kubeconfig, limit_seconds=6, **kubernetes):
        self.settings = Settings(kubernetes={"limit_seconds": limit_seconds, **kubernetes})
        super().__init__("lab", "kubernetes", self.settings)
        self._follow = follower(SourceSpec(name="lab", type="kubernetes", kubeconfig=str(kubeconfig)), self.settings)
        self.facts, self.told, self.failures = {}, [], []
        self.beats = []
        """When each heartbeat came, and when it was to expire."""
        self.report = None

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._follow(self))
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[asyncio.wait([self._task])])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()
        with suppress(asyncio.CancelledError):
            self._task.result()

    def replace(self, nodes, waiting=()):
        self.facts = {facts.name: facts for facts in nodes}
        self.told += nodes
        super().replace(nodes, waiting)

    def put_node(self, facts):
        self.facts = self.facts | {facts.name: facts}
        self.told.append(facts)
        super().put_node(facts)

    def remove_node(self, name):
        self.facts = {key: facts for key, facts in self.facts.items() if key != name}
        super().remove_node(name)

    @property
    def jobs(self):
        """A copy, since the follower's thread changes them."""
        return list(self.waiting.values())

    def heartbeat(self, report, limit_seconds):
        self.report = report
        self.beats.append((time.monotonic(), time.monotonic() + limit_seconds))
        super().heartbeat(report, limit_seconds)

    def failed(self, message):
        self.failures.append(message)
        super().failed(message)

    @property
    def is_fresh(self):
        return bool(self.beats) and time.monotonic() < self.beats[-1][1]

    @property
    def has_ended(self):
        return self._task.done()

    def counted(self):
        nodes = list(self.facts.values())
        return Counted(Observation(source="lab", type="kubernetes", nodes=nodes, report=self.report), self.settings)

    def wait_for(self, **states):
        """Until these are the only states, and a heartbeat vouches for them."""

        def agree():
            assert not self.has_ended, self._task.exception()
            if (seen := self.is_fresh and self.counted().states()) != states:
                raise ValueError(seen, self.failures[-1:])
            return True

        wait_until(agree, f"the states {states}", ignoring=ValueError)

    def ask(self, **question):
        judging = wait_until(lambda: self.judge, "the judge").judge(JobQuestion(**question))
        return asyncio.run_coroutine_threadsafe(judging, self._loop).result().answer

    def wait_for_staleness(self):
        wait_until(lambda: not self.is_fresh, "the figures to expire")
