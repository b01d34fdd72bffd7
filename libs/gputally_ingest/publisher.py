"""What an ingest tells about one source. It becomes ordered events, with the digests that prove none was lost."""

import json
import random
import time
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from gputally import subjects
from gputally.base import SourceType, utc_now
from gputally.demand import WaitingJob
from gputally.digests import DigestSet, digest_of
from gputally.facts import NodeFacts
from gputally.hosts import without_credentials
from gputally.inventory import LONGEST_LIMIT_SECONDS, ResendRequested, SourceReport
from gputally_core.views.jobs import name_of
from gputally_core.views.privacy import hidden_id, hide_in_facts, hide_in_job, hide_in_report
from gputally_ingest.outbox import Outbox
from gputally_runtime.logs import log
from gputally_runtime.messaging.sizes import MOST_FACTS_BYTES, cut_facts, cut_job, cut_report
from gputally_runtime.metrics import ERRORS
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import Judge

_REPEAT_FAILURE_SECONDS = 30


def node_key(name: str) -> str:
    """A node's name in a heartbeat's digest."""
    return f"node/{name}"


def job_key(job_id: str) -> str:
    """A waiting job's name in a heartbeat's digest."""
    return f"job/{job_id}"


class _Beat(NamedTuple):
    at: datetime
    report: SourceReport
    limit_seconds: float


class Publisher:
    """Call it from the event loop; nothing blocks. Nodes and jobs are first sent with the first heartbeat."""

    def __init__(self, source: str, source_type: SourceType, settings: Settings) -> None:
        self.source = source
        self.outbox = Outbox(source, compress=settings.nats.compress_events)
        self.judge: Judge | None = None
        """The follower sets it, once it has read the source."""
        self.waiting: dict[str, WaitingJob] = {}
        self.hidden_names: dict[str, str] = {}
        """With `hide_names`, each waiting job's real name, by the id that outsiders see."""
        self._settings = settings
        self._envelope = f'{{"source":{json.dumps(source)},"source_type":"{source_type}"'
        self._subject = subjects.inventory(source, "")
        self._epoch, self._sequence = time.time_ns() // 10**6, 0
        self._nodes: dict[str, bytes] = {}
        self._jobs: dict[str, bytes] = {}
        self._digests = DigestSet()
        self._listed = False
        self._room = settings.nats.buffer_bytes
        self._beat: _Beat | None = None
        self._failure: str | None = None
        self._beat_at = self._failed_at = 0.0

    @property
    def in_touch(self) -> bool:
        """Whether its last heartbeat still holds."""
        return self._beat is not None and time.monotonic() - self._beat_at <= self._beat.limit_seconds

    def replace(self, nodes: Iterable[NodeFacts], waiting: Iterable[WaitingJob] = ()) -> None:
        """The whole source. Only what has changed is sent, removals first: a node never overlaps its successor."""
        bodies = dict(map(self._encoded, nodes))
        for name in self._nodes.keys() - bodies.keys():
            self.remove_node(name)
        for name, body in bodies.items():
            self._put_node(name, body)
        ids = {self._put_job(job) for job in waiting}
        for job_id in self._jobs.keys() - ids:
            self._remove_job(job_id)

    def put_node(self, facts: NodeFacts) -> None:
        self._put_node(*self._encoded(facts))

    def remove_node(self, name: str) -> None:
        if self._nodes.pop(name, None):
            self._digests.discard(node_key(name))
            self._change("node_removed", f'"node":{json.dumps(name)}'.encode())

    def put_waiting(self, job: WaitingJob) -> None:
        self._put_job(job)

    def remove_waiting(self, job_id: str) -> None:
        self._remove_job(hidden_id(job_id) if self._settings.hide_names else job_id)

    def heartbeat(self, report: SourceReport, limit_seconds: float) -> None:
        """Vouches that all that was put so far is true now, and may be believed for `limit_seconds`."""
        report = cut_report(hide_in_report(report) if self._settings.hide_names else report)
        if self._failure or not self._beat:
            log.info("in touch with the source", source=self.source, nodes=len(self._nodes))
        if self._beat and (known := self._beat.report.fingerprint) and report.fingerprint not in (None, known):
            # The name now leads to another cluster, whose nodes may have gone out already as the old one's.
            self._send_heartbeat(self._beat, digest="")
            self._begin_epoch(self._epoch + 1)
        self._beat, self._failure = _Beat(utc_now(), report, min(limit_seconds, LONGEST_LIMIT_SECONDS)), None
        self._beat_at = time.monotonic()
        if self._listed and self._has_room():
            self._send_heartbeat(self._beat, self._digests.combined)
        else:
            self._list(self._beat)

    def failed(self, message: str) -> None:
        """Says why there is no heartbeat. Call it at every failure; repeats are thinned out."""
        message = without_credentials(message)[:2000]
        ERRORS.labels("source").inc()
        if message != self._failure or time.monotonic() - self._failed_at > _REPEAT_FAILURE_SECONDS:
            if message != self._failure:
                log.warning("out of touch with the source", source=self.source, cause=message)
            self._failure, self._failed_at = message, time.monotonic()
            self._send_failure()

    def resend(self, request: ResendRequested) -> None:
        """Lists everything again. The heartbeat keeps its own time, so that this vouches for nothing new."""
        if self._epoch < request.min_epoch:
            if self._failure or not self.in_touch:
                return  # Only an ingest that is in touch may take the source over.
            self._begin_epoch(request.min_epoch)
        elif len(self.outbox) > len(self._nodes) + len(self._jobs) + 2:
            return  # What is missed is most likely still on its way.
        if self._beat:
            log.info("listing again", source=self.source, reason=request.reason[:200])
            self._list(self._beat)
        self._send_failure()

    def _begin_epoch(self, at_least: int) -> None:
        # Several ingests may hear the same request, and must not share an epoch.
        self._epoch = max(at_least, time.time_ns() // 10**6) + random.randrange(500)
        self._sequence, self._listed = 0, False

    def _encoded(self, facts: NodeFacts) -> tuple[str, bytes]:
        facts = hide_in_facts(facts) if self._settings.hide_names else facts
        if len(body := _json(facts)) > MOST_FACTS_BYTES:
            facts = cut_facts(facts, len(body))
            body = _json(facts)
        return facts.name, body

    def _put_node(self, name: str, body: bytes) -> None:
        if fields := self._changed(node_key(name), b"facts", body):
            self._nodes[name] = fields
            self._change("node_observed", fields)

    def _put_job(self, job: WaitingJob) -> str:
        if self._settings.hide_names:
            self.hidden_names[hidden_id(job.id)] = name_of(job)
        job = cut_job(hide_in_job(job) if self._settings.hide_names else job)
        if fields := self._changed(job_key(job.id), b"job", _json(job)):
            self._jobs[job.id], self.waiting[job.id] = fields, job
            self._change("waiting_observed", fields)
        return job.id

    def _remove_job(self, job_id: str) -> None:
        if self._jobs.pop(job_id, None):
            del self.waiting[job_id]
            self.hidden_names.pop(job_id, None)
            self._digests.discard(job_key(job_id))
            self._change("waiting_ended", f'"id":{json.dumps(job_id)}'.encode())

    def _changed(self, key: str, field: bytes, body: bytes) -> bytes | None:
        digest = digest_of(body)
        if digest == self._digests.get(key):
            return None
        self._digests.put(key, digest)
        return b'"digest":"%b","%b":%b' % (digest.encode(), field, body)

    def _change(self, event_type: str, fields: bytes) -> None:
        if self._listed and self._has_room():
            self._send(event_type, fields)

    def _has_room(self) -> bool:
        """Once the buffer is full, events stop. The oldest are kept, and a listing follows when they have left."""
        if self.outbox.size > self._room and self._listed:
            log.warning("the buffer is full; history will have a gap", source=self.source)
            ERRORS.labels("buffer_full").inc()
            self._listed = False
            self._sequence += 1  # The hole tells accounting that changes were lost.
        return self.outbox.size <= self._room

    def _list(self, beat: _Beat) -> None:
        if not self._has_room():
            return
        before = self.outbox.size
        identity = {"fingerprint": beat.report.fingerprint, "simulated": beat.report.simulated}
        self._send("listing_started", json.dumps(identity)[1:-1].encode())
        for fields in self._nodes.values():
            self._send("node_observed", fields)
        for fields in self._jobs.values():
            self._send("waiting_observed", fields)
        self._send_heartbeat(beat, self._digests.combined)
        self._listed, self._room = True, self._settings.nats.buffer_bytes + self.outbox.size - before

    def _send_heartbeat(self, beat: _Beat, digest: str) -> None:
        fields = f'"digest":"{digest}","limit_seconds":{beat.limit_seconds},"report":'
        self._send("heartbeat", fields.encode() + _json(beat.report), beat.at)

    def _send_failure(self) -> None:
        if self._failure and self._has_room():
            self._send("contact_failed", f'"message":{json.dumps(self._failure)}'.encode())

    def _send(self, event_type: str, fields: bytes, at: datetime | None = None) -> None:
        # Written by hand so that facts are serialised once, for both their digest and every later listing.
        self._sequence += 1
        time_text = (at or utc_now()).isoformat().replace("+00:00", "Z")
        head = f',"epoch":{self._epoch},"sequence":{self._sequence},"at":"{time_text}","type":"{event_type}",'
        self.outbox.put(self._subject + event_type, b"%b%b}" % ((self._envelope + head).encode(), fields))


def _json(message: NodeFacts | WaitingJob | SourceReport) -> bytes:
    return message.__pydantic_serializer__.to_json(message, exclude_defaults=True)
