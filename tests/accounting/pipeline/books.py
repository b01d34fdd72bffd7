"""An account on a real database, fed by hand and with a clock that the test sets."""

from datetime import UTC, datetime, timedelta

from gputally.digests import DigestSet, digest_of
from gputally.facts import Device, Holder, NodeFacts, Slot
from gputally.inventory import (
    ContactFailed,
    Heartbeat,
    ListingStarted,
    NodeObserved,
    NodeRemoved,
    SourceReport,
    WaitingEnded,
    WaitingObserved,
)
from gputally_accounting.messaging.consumer import Delivery
from gputally_accounting.sources.saved_state import SavedState
from gputally_accounting.sources.tracker import SourceTracker
from gputally_accounting.store import Database, Recorder
from gputally_accounting.store.database import transaction
from gputally_accounting.store.journal import fold
from gputally_ingest.publisher import job_key, node_key
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings

START = datetime(2026, 3, 1, tzinfo=UTC)
LIMIT = 60


def at(second: float) -> datetime:
    return START + timedelta(seconds=second)


def node(name="a", held=0, model="H100", **fields) -> NodeFacts:
    holder = Holder(id="job", workload="team/secret-training", user="ada", units={"gpu": held})
    devices = [Device(id="gpu", count=8, vendor="nvidia", model=model, resource="nvidia.com/gpu")]
    return NodeFacts(name=name, devices=devices, holders=[holder] if held else [], slots=[Slot(name=name)], **fields)


class Ingest:
    """Writes events as the contract describes them, independently of the real publisher."""

    def __init__(self, epoch=1000, source_type="kubernetes", **report):
        self.epoch, self.sequence, self.type = epoch, 0, source_type
        self.report, self.digests = SourceReport(**report), DigestSet()

    def event(self, kind, second, **fields):
        self.sequence += 1
        envelope = {"source": "prod", "source_type": self.type, "epoch": self.epoch, "sequence": self.sequence}
        return kind(**envelope, at=at(second), **fields)

    def listing(self, second, *nodes):
        self.digests = DigestSet()
        identity = {"fingerprint": self.report.fingerprint, "simulated": self.report.simulated}
        started = self.event(ListingStarted, second, **identity)
        return [started, *(self.put(second, facts) for facts in nodes), self.beat(second)]

    def put(self, second, facts):
        self.digests.put(node_key(facts.name), digest := digest_of(facts.model_dump_json()))
        return self.event(NodeObserved, second, digest=digest, facts=facts)

    def remove(self, second, name):
        self.digests.discard(node_key(name))
        return self.event(NodeRemoved, second, node=name)

    def wait(self, second, job):
        self.digests.put(job_key(job.id), digest := digest_of(job.model_dump_json()))
        return self.event(WaitingObserved, second, digest=digest, job=job)

    def start(self, second, job_id):
        self.digests.discard(job_key(job_id))
        return self.event(WaitingEnded, second, id=job_id)

    def beat(self, second):
        return self.event(Heartbeat, second, digest=self.digests.combined, limit_seconds=LIMIT, report=self.report)

    def fail(self, second, message):
        return self.event(ContactFailed, second, message=message)


class Books:
    def __init__(self, directory, source_type="kubernetes"):
        self._type, self.now = source_type, START
        self.database = Database.open(directory, Settings())
        self.cursor = self.database.cursor()
        self.restart()

    def restart(self, **settings):
        settings, saved = Settings(**settings), SavedState("prod")
        self.recorder = Recorder(self.database)
        entries = saved.load(self.cursor)
        self.tracker = SourceTracker(
            "prod", self._type, self.recorder, saved, settings, load_catalogue(settings), self.now
        )
        if entries:
            self.tracker.restore(entries, self.now)

    def receive(self, *events, arriving=None):
        """Each arrives at its own date, unless `arriving` gives the true time."""
        for event in events:
            raw = isinstance(event, bytes)
            self.now = at(arriving) if arriving is not None else self.now if raw else max(self.now, event.at)
            body = event if raw else event.model_dump_json().encode()
            self.tracker.receive(Delivery("subject", body, 1, self.now.timestamp()), self.now)
        return self.snapshot()

    def snapshot(self, second=None):
        self.now = self.now if second is None else at(second)
        self.tracker.review(self.now)
        with transaction(self.cursor):
            page = self.tracker.save()
            self.recorder.take([page] if page else []).write(self.cursor)
        return self.tracker.snapshot(self.now)

    def covered(self) -> list[tuple[float, float]]:
        """The stretches of history that are not unknown, in seconds."""
        fold(self.database, self.cursor)
        rows = self.cursor.execute("SELECT started, ended FROM coverage WHERE ended > started ORDER BY 1").fetchall()
        return [tuple(time / 1e6 - START.timestamp() for time in row) for row in rows]

    def finding_changes(self) -> list[tuple[str, str]]:
        changes, self.tracker.inventory.changed_findings = self.tracker.inventory.changed_findings, []
        return [(change.code, change.change) for change in changes]


def counts(snapshot) -> dict[str, int]:
    names = ("free", "allocated", "unavailable", "unknown")
    return {name: total for name in names if (total := sum(getattr(group, name) for group in snapshot.groups))}


def finding(snapshot, code):
    return next((found for found in snapshot.findings if found.code == code), None)
