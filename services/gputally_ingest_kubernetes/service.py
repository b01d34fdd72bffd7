"""Follows one cluster for ever, and tells its publisher."""

import asyncio
import gc
import threading
import time
from collections import deque
from contextlib import suppress

from gputally.errors import UnreachableError
from gputally.inventory import SourceReport
from gputally_ingest.dumps.following import follow_dumps
from gputally_ingest.publisher import Publisher
from gputally_ingest.service import Follower
from gputally_ingest_kubernetes.api.client import connect
from gputally_ingest_kubernetes.api.contact import Contact
from gputally_ingest_kubernetes.api.identity import Identity
from gputally_ingest_kubernetes.api.watching import Changed, Confirmed, Discovery, Failed, Feed, Listed, News
from gputally_ingest_kubernetes.facts.observation import Inventory
from gputally_ingest_kubernetes.reading import observe
from gputally_ingest_kubernetes.records.kinds import NODE
from gputally_runtime.logs import log
from gputally_runtime.settings import Settings, SourceSpec


def follower(spec: SourceSpec, settings: Settings) -> Follower:
    if spec.files:
        return follow_dumps(spec, settings, lambda: observe(spec, settings))
    return _ClusterFollower(spec, settings).follow


class _Inbox:
    """From the feeds' threads to the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._news: deque[News] = deque()
        self._arrived = asyncio.Event()

    def tell(self, news: News) -> None:
        self._news.append(news)
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._arrived.set)

    async def take(self) -> list[News]:
        """One at a time while it is quiet; under load, a node that changed twice is sent once."""
        await self._arrived.wait()
        self._arrived.clear()
        return [self._news.popleft() for _ in range(len(self._news))]


class _ClusterFollower:
    def __init__(self, spec: SourceSpec, settings: Settings) -> None:
        self._spec = spec
        self._settings = settings
        self._fingerprint: str | None = None

    async def follow(self, publisher: Publisher) -> None:
        settings = self._settings.kubernetes
        inventory = Inventory(self._spec.name, self._settings)
        api = await asyncio.to_thread(connect, self._spec, settings.timeout_seconds)
        inbox, stopped = _Inbox(), threading.Event()
        discovery = Discovery(api, inbox.tell)
        try:
            for kind in inventory.kinds.by_name.values():
                feed = Feed(api, kind, discovery, settings, inbox.tell, stopped)
                threading.Thread(target=feed.run, name=f"{self._spec.name} {kind.plural}", daemon=True).start()
            relay = _Relay(inventory, publisher, settings.limit_seconds, self._fingerprint)
            while True:
                relay.pass_on(await inbox.take())
                self._fingerprint = relay.published_fingerprint
        finally:
            stopped.set()
            api.close()


class _Relay:
    """Applies the feeds' news to the inventory, and publishes what follows from it."""

    def __init__(self, inventory: Inventory, publisher: Publisher, limit: float, fingerprint: str | None) -> None:
        self._inventory = inventory
        self._publisher = publisher
        self._limit = limit
        self._contact = Contact(list(inventory.kinds.by_name), limit)
        self._started = False
        self._report: SourceReport | None = None
        self._vouched = 0.0
        self.published_fingerprint = fingerprint

    def pass_on(self, batch: list[News]) -> None:
        only_changes = True
        for news in batch:
            if isinstance(news, Changed):
                self._inventory.cluster.put(*news)
            else:
                only_changes = False
                self._note(news)
        if only_changes:
            if self._started:
                self._send_changes()
            return
        self._mark_unreadable()
        vouched = self._contact.vouched()
        if self._started:
            self._send_changes()
        elif vouched is not None:
            self._start()
        if vouched is not None:
            self._beat(vouched)

    def _note(self, news: News) -> None:
        now = time.monotonic()
        if isinstance(news, Listed):
            self._inventory.cluster.replace(news.kind, news.records)
            self._contact.confirm(news.kind, news.at, now)
        elif isinstance(news, Confirmed):
            self._contact.confirm(news.kind, news.at, now)
        elif isinstance(news, Failed):
            self._contact.fail(news.kind, news.message, news.forbidden, now)
            if news.kind == NODE:
                self._publisher.failed(news.message)
        elif isinstance(news, Identity):
            known = self._inventory.identity.fingerprint
            if known and news.fingerprint and known != news.fingerprint:
                raise UnreachableError("another cluster now answers at its address")
            self._inventory.identify(news)
        elif isinstance(news, Exception):
            raise news

    def _mark_unreadable(self) -> None:
        cluster, given_up = self._inventory.cluster, self._contact.given_up()
        for kind in given_up.keys() | cluster.unreadable.keys():
            if kind not in cluster.unreadable:
                log.warning("cannot read", source=self._publisher.source, kind=kind, cause=given_up[kind])
            cluster.set_unreadable(kind, given_up.get(kind))

    def _start(self) -> None:
        observation = self._inventory.first_observation()
        fingerprint = observation.report.fingerprint
        if self.published_fingerprint and fingerprint not in (None, self.published_fingerprint):
            # Said first, so that the new cluster's nodes never pass for changes to the old one.
            self._publisher.heartbeat(observation.report, 1e-6)
        self._publisher.replace(observation.nodes, observation.waiting)
        self._started, self.published_fingerprint = True, fingerprint or self.published_fingerprint
        del observation
        # Otherwise each full collection would walk every pod, and hold up the changes that arrive meanwhile.
        gc.freeze()

    def _send_changes(self) -> None:
        for name, facts in self._inventory.changed_nodes():
            if facts is None:
                self._publisher.remove_node(name)
            else:
                self._publisher.put_node(facts)
        for job_id, job in self._inventory.changed_waiting():
            if job is None:
                self._publisher.remove_waiting(job_id)
            else:
                self._publisher.put_waiting(job)

    def _beat(self, vouched: float) -> None:
        """The limit runs from the feed that was confirmed longest ago, not from now."""
        report, left = self._inventory.report(), min(self._limit, vouched + self._limit - time.monotonic())
        if left > 0 and (report != self._report or vouched > self._vouched + self._limit / 120):
            self._report, self._vouched = report, vouched
            self._publisher.heartbeat(report, left)
