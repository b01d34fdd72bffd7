"""Turns snapshots into intervals, in memory. Only what changed reaches the database."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gputally.availability import NodeSnapshot
from gputally.demand import WaitingJob
from gputally.findings import Finding
from gputally.periods import micros
from gputally_accounting.store.commit_log import Page
from gputally_accounting.store.database import Cursor, Database
from gputally_accounting.store.journal import Batch, Changes, fold
from gputally_accounting.store.schema import TOPICS, column_list

Row = tuple[Any, ...]
"""The values of a topic's columns."""

_LARGEST = 2**62
_DEVICE, _STATE, _HOLDER, _EVICTING = map(list(TOPICS["holder"]).index, ("device", "state", "holder", "evicting"))
_JOBS = list(TOPICS["waiting"]).index("jobs")
_UNSPOKEN = {"gpus", "kind", "model"}


@dataclass(slots=True)
class _Subject:
    """The open intervals of one node, one waiting job, or a source's own findings: each row's id, by topic."""

    changed: int = 0
    open: dict[str, dict[Row, int]] = field(default_factory=dict)


@dataclass(slots=True)
class _Source:
    name: str
    nodes: dict[str, _Subject] = field(default_factory=dict)
    waiting: dict[str, _Subject] = field(default_factory=dict)
    own: _Subject = field(default_factory=_Subject)
    heartbeat: int = 0
    stretch: tuple[int, int, bool] | None = None
    """The latest stretch that heartbeats vouch for: started, ended, and whether the queue was known."""


class Recorder:
    """Outside the stretches given to `vouch`, whatever is recorded reads as unknown.

    Time never runs backwards: a change dated before its source's last heartbeat, or its subject's last change, is
    moved up to that. So a day that heartbeats have passed is final, and can be rolled up.
    """

    def __init__(self, database: Database) -> None:
        self._sources: dict[str, _Source] = {}
        self._changes: Changes = {}
        self._serial = 0
        with database.cursor() as cursor, database.upkeep:
            fold(database, cursor)
            self._load(cursor)

    def node(self, snapshot: NodeSnapshot, at: datetime) -> None:
        """Records a node's states, holders and findings as they are from `at` on."""
        if snapshot.gone:
            self.node_gone(snapshot.source, snapshot.node, at)
            return
        source = self._source(snapshot.source)
        subject = source.nodes.get(snapshot.node) or source.nodes.setdefault(snapshot.node, _Subject())
        when = self._when(source, subject, at)
        states, holders = _node_rows(snapshot)
        self._replace(source, subject, "state", states, when)
        if ended := self._replace(source, subject, "holder", holders, when):
            _count_evictions(ended, holders, snapshot)
        if snapshot.findings or "finding" in subject.open:
            self._findings(source, subject, snapshot.findings, snapshot.node, when)

    def node_gone(self, source_name: str, node: str, at: datetime) -> None:
        source = self._source(source_name)
        if subject := source.nodes.pop(node, None):
            when = self._when(source, subject, at)
            self._findings(source, subject, [], node, when)
            for topic in ("state", "holder"):
                self._replace(source, subject, topic, [], when)

    def node_names(self, source_name: str) -> list[str]:
        return list(self._source(source_name).nodes)

    def waiting(self, source_name: str, job: WaitingJob, at: datetime) -> None:
        source = self._source(source_name)
        subject = source.waiting.setdefault(job.id, _Subject())
        shape, jobs = job.shape, min(job.jobs, _LARGEST)
        row = (
            *(job.id, shape.kind, shape.model, shape.model_dump_json(exclude_defaults=True, exclude=_UNSPOKEN)),
            *(job.workload, job.user, job.project, job.reason, job.since and micros(job.since), shape.gpus, jobs),
        )
        for old, end in self._replace(source, subject, "waiting", [row], self._when(source, subject, at)):
            end[2] = max(0, old[_JOBS] - jobs)

    def waiting_ended(self, source_name: str, job_id: str, at: datetime) -> None:
        source = self._source(source_name)
        if subject := source.waiting.pop(job_id, None):
            for old, end in self._replace(source, subject, "waiting", [], self._when(source, subject, at)):
                end[2] = old[_JOBS]

    def waiting_ids(self, source_name: str) -> list[str]:
        return list(self._source(source_name).waiting)

    def source_findings(self, source_name: str, findings: Iterable[Finding], at: datetime) -> None:
        """Every open finding of a source that is in no node's snapshot."""
        source = self._source(source_name)
        self._findings(source, source.own, findings, None, self._when(source, source.own, at))

    def vouch(self, source_name: str, at: datetime, valid_until: datetime, demand_known: bool = True) -> None:
        """A verified heartbeat: what is recorded holds from `at` until `valid_until`."""
        source = self._source(source_name)
        when = source.heartbeat = max(micros(at), source.heartbeat)
        started = when
        if source.stretch and when <= source.stretch[1]:
            if source.stretch[2] == demand_known:
                started = source.stretch[0]
            else:
                self._cover(source, source.stretch[0], when, source.stretch[2])
        self._cover(source, started, max(when, micros(valid_until)), demand_known)

    def doubt(self, source_name: str, at: datetime) -> None:
        """Nothing holds after `at`, whatever the last heartbeat promised."""
        source = self._source(source_name)
        when = max(micros(at), source.heartbeat)
        if source.stretch and when < source.stretch[1]:
            self._cover(source, source.stretch[0], when, source.stretch[2])

    def take(self, pages: Sequence[Page] = ()) -> Batch:
        """The changes since the last call. If they are never committed, this recorder must be replaced."""
        changes, self._changes = self._changes, {}
        return Batch(changes, pages)

    def flush(self, cursor: Cursor) -> None:
        self.take().write(cursor)

    def _source(self, name: str) -> _Source:
        return self._sources.get(name) or self._sources.setdefault(name, _Source(name))

    @staticmethod
    def _when(source: _Source, subject: _Subject, at: datetime) -> int:
        subject.changed = max(micros(at), source.heartbeat, subject.changed)
        return subject.changed

    def _replace(
        self, source: _Source, subject: _Subject, topic: str, rows: list[Row], when: int
    ) -> list[tuple[Row, list[int]]]:
        """Makes `rows` the subject's open intervals. Returns those that ended, each with its end to add events to."""
        before = subject.open.pop(topic, {})
        after: dict[Row, int] = {}
        for row in rows:
            if row in after:
                continue
            if (interval := before.pop(row, None)) is None:
                interval = self._serial = self._serial + 1
                self._changes.setdefault(topic, []).append((interval, source.name, when, *row))
            after[row] = interval
        if after:
            subject.open[topic] = after
        if not before:
            return []
        ended = [(row, [interval, when, 0]) for row, interval in before.items()]
        self._changes.setdefault(f"{topic}_ended", []).extend(end for _, end in ended)
        return ended

    def _findings(
        self, source: _Source, subject: _Subject, findings: Iterable[Finding], node: str | None, when: int
    ) -> None:
        # A finding keeps its first message, so that moving figures in it do not make a row each.
        known = {row[:4]: row for row in subject.open.get("finding", ())}
        keys = {(node, finding.code, finding.about, finding.severity): finding.message for finding in findings}
        rows = [known.get(key) or (*key, message) for key, message in keys.items()]
        for _, end in self._replace(source, subject, "finding", rows, when):
            end[2] = 1

    def _cover(self, source: _Source, started: int, ended: int, demand_known: bool) -> None:
        source.stretch = started, ended, demand_known
        self._serial += 1
        row = (source.name, started, ended, demand_known, source.heartbeat, self._serial)
        self._changes.setdefault("coverage", []).append(row)

    def _load(self, cursor: Cursor) -> None:
        for topic in TOPICS:
            cursor.execute(f"SELECT id, source, started, {column_list(topic)} FROM open_{topic}")
            for interval, name, started, *values in cursor.fetchall():
                source = self._source(name)
                subjects = source.waiting if topic == "waiting" else source.nodes
                subject = source.own if values[0] is None else subjects.setdefault(values[0], _Subject())
                subject.open.setdefault(topic, {})[tuple(values)] = interval
                subject.changed = max(subject.changed, started)
                self._serial = max(self._serial, interval)
        cursor.execute(
            """SELECT source, started, ended, demand_known, heartbeat FROM coverage WHERE NOT imported
            QUALIFY row_number() OVER (PARTITION BY source ORDER BY started DESC) = 1"""
        )
        for name, started, ended, demand_known, heartbeat in cursor.fetchall():
            source = self._source(name)
            source.stretch, source.heartbeat = (started, ended, demand_known), heartbeat


def _node_rows(snapshot: NodeSnapshot) -> tuple[list[Row], list[Row]]:
    facts = snapshot.facts
    if facts is None or snapshot.excluded:
        return [], []
    devices = {device.id: device for device in facts.devices}
    counts: dict[Row, tuple[int, int]] = {}
    held: dict[str, Row] = {}
    for units in snapshot.units:
        if not units.count:
            continue
        d = devices[units.device]
        unit = (
            snapshot.node,
            d.id,
            d.vendor,
            d.model,
            d.memory_gb,
            d.kind,
            d.profile,
            units.tier,
            snapshot.owner_class,
        )
        key = (*unit, d.product, ",".join(d.owners) or None, units.state, units.reason)
        count, offered = counts.get(key, (0, 0))
        counts[key] = min(count + units.count, _LARGEST), min(offered + units.backfill_available, _LARGEST)
        if units.state in ("allocated", "backfill"):
            held[d.id] = unit
    holders = [
        (
            *held[device],
            *("backfill" if h.backfill else "allocated", h.id, h.workload, h.user, h.project),
            *(min(count, _LARGEST), h.utilisation, h.evicting),
        )
        for h in facts.holders
        for device, count in h.units.items()
        if count and device in held
    ]
    return [key + values for key, values in counts.items()], holders


def _count_evictions(ended: list[tuple[Row, list[int]]], holders: list[Row], snapshot: NodeSnapshot) -> None:
    """A backfill job was evicted if it was seen being preempted, or if ordinary work has its very GPU as it goes."""
    gone = [(row, end) for row, end in ended if row[_STATE] == "backfill"]
    if not gone or snapshot.facts is None:
        return
    settled = {holder.id for holder in snapshot.facts.holders}
    single = {device.id for device in snapshot.facts.devices if device.count == 1}
    taken = single & {row[_DEVICE] for row in holders if row[_STATE] == "allocated"}
    for row, end in gone:
        if row[_HOLDER] not in settled and (row[_EVICTING] or row[_DEVICE] in taken):
            end[2] = 1
            settled.add(row[_HOLDER])
