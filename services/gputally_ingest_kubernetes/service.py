"""Follows one cluster for ever, and tells its publisher."""

import asyncio
import gc
import threading
import time

from gputally.errors import UnreachableError
from gputally.inventory import SourceReport
from gputally_ingest.dumps.following import follow_dumps
from gputally_ingest.publisher import Publisher
from gputally_ingest.service import Follower
from gputally_ingest_kubernetes.api.client import connect
from gputally_ingest_kubernetes.api.freshness import Freshness, OptionalFreshness
from gputally_ingest_kubernetes.api.identity import Identity
from gputally_ingest_kubernetes.api.update_queue import Batch, UpdateQueue
from gputally_ingest_kubernetes.api.watching import Changed, Confirmed, Discovery, Failed, Listed, Update, Watcher
from gputally_ingest_kubernetes.facts.observation import ClusterObserver
from gputally_ingest_kubernetes.judging.judge import ClusterJudge
from gputally_ingest_kubernetes.reading import open_source
from gputally_ingest_kubernetes.records.kinds import NODE
from gputally_ingest_kubernetes.records.optional_kinds import OPTIONAL
from gputally_runtime.logs import log
from gputally_runtime.settings import Settings, SourceSpec


def follower(spec: SourceSpec, settings: Settings) -> Follower:
    if spec.files:
        return follow_dumps(spec, settings, lambda: open_source(spec, settings))
    return _ClusterFollower(spec, settings).follow


class _ClusterFollower:
    def __init__(self, spec: SourceSpec, settings: Settings) -> None:
        self._spec = spec
        self._settings = settings
        self._fingerprint: str | None = None

    async def follow(self, publisher: Publisher) -> None:
        settings = self._settings.kubernetes
        observer = ClusterObserver(self._spec.name, self._settings, judging=True)
        api = await asyncio.to_thread(connect, self._spec, settings.timeout_seconds)
        updates, stopped = UpdateQueue(), threading.Event()
        discovery = Discovery(api, updates.put)
        try:
            for kind in observer.kinds.by_name.values():
                watcher = Watcher(api, kind, discovery, settings, updates.put, stopped)
                threading.Thread(target=watcher.run, name=f"{self._spec.name} {kind.plural}", daemon=True).start()
            forwarder = _Forwarder(observer, publisher, settings.limit_seconds, self._fingerprint)
            judge = ClusterJudge(observer, self._settings, beside_changes=True)
            while True:
                forwarder.forward(await updates.take())
                self._fingerprint = forwarder.published_fingerprint
                if not publisher.judge and forwarder.can_judge:
                    publisher.judge = judge
        finally:
            publisher.judge = None
            stopped.set()
            api.close()


class _Forwarder:
    """Applies the watchers' updates to the observer, and publishes what follows from it."""

    def __init__(self, observer: ClusterObserver, publisher: Publisher, limit: float, fingerprint: str | None) -> None:
        self._observer = observer
        self._publisher = publisher
        self._limit = limit
        self._freshness = Freshness([kind for kind in observer.kinds.by_name if kind not in OPTIONAL], limit)
        self._optional = OptionalFreshness(list(OPTIONAL), limit)
        self._began = time.monotonic()
        self._started = False
        self._report: SourceReport | None = None
        self._known_until = 0.0
        self.published_fingerprint = fingerprint

    @property
    def can_judge(self) -> bool:
        """Not before the quotas have been listed, unless that takes too long."""
        return self._started and (self._optional.all_tried() or time.monotonic() - self._began > self._limit)

    def forward(self, batch: Batch) -> None:
        only_changes = True
        for update in batch.updates:
            if isinstance(update, Changed):
                self._observer.cluster.put(*update)
            else:
                only_changes = False
                self._note(update)
        if only_changes:
            if self._started:
                self._send_changes(with_pod_ends=batch.pod_ends_due)
            return
        self._mark_unreadable()
        known_until = self._freshness.known_until()
        if self._started:
            self._send_changes()
        elif known_until is not None:
            self._start()
        if known_until is not None:
            self._heartbeat(known_until)

    def _note(self, update: Update) -> None:
        now = time.monotonic()
        optional = isinstance(update, Listed | Confirmed | Failed) and update.kind in OPTIONAL
        freshness = self._optional if optional else self._freshness
        if isinstance(update, Listed):
            self._observer.cluster.replace(update.kind, update.records)
            freshness.confirm(update.kind, update.at, now)
        elif isinstance(update, Confirmed):
            freshness.confirm(update.kind, update.at, now)
        elif isinstance(update, Failed):
            freshness.fail(update.kind, update.message, update.forbidden, now)
            if update.kind == NODE:
                self._publisher.failed(update.message)
        elif isinstance(update, Identity):
            known = self._observer.identity.fingerprint
            if known and update.fingerprint and known != update.fingerprint:
                raise UnreachableError("another cluster now answers at its address")
            self._observer.identify(update)
        elif isinstance(update, Exception):
            raise update

    def _mark_unreadable(self) -> None:
        cluster, given_up = self._observer.cluster, self._freshness.given_up()
        for kind in given_up.keys() | cluster.unreadable.keys():
            if kind not in cluster.unreadable:
                log.warning("cannot read", source=self._publisher.source, kind=kind, cause=given_up[kind])
            cluster.set_unreadable(kind, given_up.get(kind))
        for kind, cause in self._optional.causes(time.monotonic()).items():
            cluster.set_unreadable(kind, cause)

    def _start(self) -> None:
        observation = self._observer.first_observation()
        fingerprint = observation.report.fingerprint
        if self.published_fingerprint and fingerprint not in (None, self.published_fingerprint):
            # Said first, so that the new cluster's nodes never pass for changes to the old one.
            self._publisher.heartbeat(observation.report, 1e-6)
        self._publisher.replace(observation.nodes, observation.waiting)
        self._started, self.published_fingerprint = True, fingerprint or self.published_fingerprint
        del observation
        # Otherwise each full collection would walk every pod, and hold up the changes that arrive meanwhile.
        gc.freeze()

    def _send_changes(self, *, with_pod_ends: bool = True) -> None:
        for name, facts in self._observer.changed_nodes(with_pod_ends=with_pod_ends):
            if facts is None:
                self._publisher.remove_node(name)
            else:
                self._publisher.put_node(facts)
        for job_id, job in self._observer.changed_waiting():
            if job is None:
                self._publisher.remove_waiting(job_id)
            else:
                self._publisher.put_waiting(job)

    def _heartbeat(self, known_until: float) -> None:
        """The limit runs from the kind that was confirmed longest ago, not from now."""
        report, left = self._observer.report(), min(self._limit, known_until + self._limit - time.monotonic())
        if left > 0 and (report != self._report or known_until > self._known_until + self._limit / 120):
            self._report, self._known_until = report, known_until
            self._publisher.heartbeat(report, left)
