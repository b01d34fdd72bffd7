"""Publishes what is committed of one source: at once when quiet, coalesced under load, and again now and then."""

import asyncio
import time
from collections import deque
from datetime import datetime

from pydantic import BaseModel

from gputally import subjects
from gputally.availability import Group, ModelSnapshot, NodeSnapshot, SourceSnapshot
from gputally_accounting.sources.tracker import SourceTracker
from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import log
from gputally_runtime.messaging.acknowledgements import InFlight
from gputally_runtime.messaging.bus import Bus
from gputally_runtime.metrics import ERRORS

_NODES_REFRESHED_PER_SECOND = 20
_SNAPSHOT_BYTES_PER_SECOND = 2 * 2**20
_LEAST_SOURCE_PAUSE, _LEAST_MODELS_PAUSE = 0.025, 0.1
"""These snapshots cost everybody more than the change that they tell of."""
_SOURCE_SLACK = 0.01
"""For so long a source's snapshot waits for the next change to take it along, which saves every service a wake-up."""
_MOST_UNCONFIRMED = 10
_MOST_UNSENT_FINDINGS = 10_000
_MOST_SUBJECT_BYTES = 3900
"""NATS drops a connection that sends a longer line."""


class SnapshotPublisher:
    def __init__(self, bus: Bus, tracker: SourceTracker, database: str, epoch: int, refresh_seconds: float) -> None:
        self._bus, self._tracker, self._database = bus, tracker, database
        self._source, self._inventory = tracker.source, tracker.inventory
        self._epoch, self._sequence = epoch, 0
        self._refresh_seconds = refresh_seconds
        self._in_flight = InFlight[list[str | None]](bus, lambda: None)
        """The nodes to send again if a message was not stored. None stands for the other snapshots."""
        self._unconfirmed: list[str | None] = []
        self._models: dict[str, object] = {}
        self._rotation: deque[str] = deque()
        self._lost: set[str | None] = set()
        self._backoff = Backoff(0.5, 15)
        self._source_due = self._demand_due = self._models_due = True
        self._source_after = self._models_after = self._demand_after = self._retry_at = 0.0
        self._refreshed_at = self._rotated_at = self._rotation_began = time.monotonic()
        self.tombstones: dict[str, float] = {}
        """Subjects whose last message says "gone", each with when it was sent."""

    @property
    def obstacle(self) -> str | None:
        return self._in_flight.obstacle

    def repeat(self, stored: list[str]) -> None:
        """Everything goes out again. What the stream holds under `stored` and no longer exists is declared gone."""
        self._inventory.changed_nodes.update(self._inventory.ledger.nodes)
        for subject in stored:
            *_, kind, first, second = subject.split(".")
            if kind == "node":
                self._inventory.changed_nodes.add(subjects.name_of(second))
            else:
                self._models.setdefault(subjects.name_of(first), None)
        self._tracker.changed = True

    def wait_seconds(self) -> float:
        """Until something that was put off may go."""
        waits = [self._source_after + _SOURCE_SLACK] * self._source_due + [self._demand_after] * self._demand_due
        return max(0.001, min(waits) - time.monotonic()) if waits and self._bus.is_connected else 1

    async def publish(self, now: datetime) -> None:
        """Nodes go first, since the source's snapshot carries their digest."""
        inventory = self._inventory
        del inventory.changed_findings[:-_MOST_UNSENT_FINDINGS]
        if not self._bus.is_connected:
            return
        clock = time.monotonic()
        self._repeat_lost(clock)
        if self._tracker.changed or clock - self._refreshed_at >= self._refresh_seconds:
            self._source_due = self._demand_due = self._models_due = True
            self._tracker.changed, self._refreshed_at = False, clock
        self._source_due |= bool(inventory.changed_nodes)
        self._demand_due |= inventory.changed_demand
        inventory.changed_demand = False
        self._rotate(clock)
        # An answer from NATS costs a wake-up, so the source's snapshot that follows a few nodes vouches for them.
        confirm = len(inventory.changed_nodes) > _MOST_UNCONFIRMED or not self._source_due
        while inventory.changed_nodes:
            await self._publish_node(inventory.changed_nodes.pop(), now, confirm)
            if self._sequence % 64 == 0:
                await asyncio.sleep(0)
        changes, inventory.changed_findings = inventory.changed_findings, []
        for change in changes:
            if len(body := _json(change)) <= self._bus.max_payload:
                await self._bus.publish(subjects.findings(self._source), body)
        if self._source_due and clock >= self._source_after:
            await asyncio.sleep(0)  # The nodes leave first.
            await self._publish_source(now)
        if self._demand_due and clock >= self._demand_after:
            await self._publish_demand(now)

    def _repeat_lost(self, clock: float) -> None:
        if self._in_flight.settle() and not self._lost:
            self._backoff.reset()
        if trouble := self._in_flight.trouble():
            ERRORS.labels("announce").inc()
            if not self._lost:
                log.debug("snapshots were not stored, and will be repeated", source=self._source, cause=trouble)
                self._retry_at = clock + self._backoff.next()
            self._lost.update(*self._in_flight.abandon())
        if self._lost and clock >= self._retry_at:
            self._inventory.changed_nodes.update(name for name in self._lost if name is not None)
            self._lost.clear()
            self._tracker.changed = True

    def _rotate(self, clock: float) -> None:
        """Repeats nodes at a fixed rate, so that a large cluster costs no more than a small one."""
        nodes = self._inventory.ledger.nodes
        if not self._rotation and clock - self._rotation_began >= self._refresh_seconds:
            self._rotation.extend(sorted(nodes))
            self._rotation_began = clock
        if count := int(min(1, clock - self._rotated_at) * _NODES_REFRESHED_PER_SECOND):
            self._rotated_at = clock
            names = [self._rotation.popleft() for _ in range(min(count, len(self._rotation)))]
            self._inventory.changed_nodes.update(name for name in names if name in nodes)

    async def _publish_node(self, name: str, now: datetime, confirm: bool) -> None:
        subject = subjects.node(self._source, name)
        if node := self._inventory.ledger.nodes.get(name):
            self.tombstones.pop(subject, None)
        else:
            node = NodeSnapshot(source=self._source, node=name, as_of=now, gone=True)
            self.tombstones[subject] = time.monotonic()
        if len(body := self._inventory.ledger.message(node, stamp := self._stamp())) > self._bus.max_payload:
            body = _json(node.model_copy(update={**stamp, "facts": None, "units": [], "findings": []}))
        await self._send(subject, body, name, confirm)

    async def _publish_source(self, now: datetime) -> None:
        started = time.thread_time()
        snapshot = self._tracker.snapshot(now).model_copy(update={**self._stamp(), "database": self._database})
        while len(body := _json(snapshot)) > self._bus.max_payload and snapshot.findings:
            snapshot = snapshot.model_copy(update={"findings": snapshot.findings[: len(snapshot.findings) // 2]})
        # One without models is always followed by one with them, and the answer to that vouches for both.
        with_models = self._models_due or time.monotonic() >= self._models_after
        await self._send(subjects.source(self._source), body, confirm=with_models)
        if with_models:
            await self._publish_models(snapshot)
        pause = max(_LEAST_SOURCE_PAUSE, 3 * (time.thread_time() - started), len(body) / _SNAPSHOT_BYTES_PER_SECOND)
        self._source_due, self._source_after = not with_models, time.monotonic() + min(pause, 1)

    async def _publish_models(self, snapshot: SourceSnapshot) -> None:
        by_model: dict[str, list[Group]] = {model: [] for model in self._models}
        for group in snapshot.groups:
            by_model.setdefault(group.model, []).append(group)
        for model, groups in by_model.items():
            if groups and groups == self._models.get(model) and not self._models_due:
                continue
            message = ModelSnapshot(
                source=self._source,
                model=model,
                epoch=snapshot.epoch,
                sequence=snapshot.sequence,
                as_of=snapshot.as_of,
                valid_until=snapshot.valid_until,
                status=snapshot.status,
                simulated=snapshot.simulated,
                groups=groups,
            )
            await self._send(subject := subjects.model(model, self._source), _json(message))
            if groups:
                self._models[model] = groups
                self.tombstones.pop(subject, None)
            else:
                self._models.pop(model, None)
                self.tombstones[subject] = time.monotonic()
        self._models_due, self._models_after = False, time.monotonic() + _LEAST_MODELS_PAUSE

    async def _publish_demand(self, now: datetime) -> None:
        started = time.thread_time()
        demand = self._tracker.demand(now).model_copy(update=self._stamp())
        while len(body := _json(demand)) > self._bus.max_payload and demand.groups:
            demand = demand.model_copy(update={"groups": demand.groups[: len(demand.groups) // 2]})
        await self._send(subjects.demand(self._source), body)
        # It walks the whole queue, so it gets a twentieth of the time at most.
        self._demand_due, self._demand_after = False, time.monotonic() + 20 * (time.thread_time() - started)

    async def _send(self, subject: str, body: bytes, node: str | None = None, confirm: bool = True) -> None:
        if len(body) > self._bus.max_payload or len(subject) > _MOST_SUBJECT_BYTES:
            ERRORS.labels("oversized").inc()
            return
        self._unconfirmed.append(node)
        if confirm:
            covered, self._unconfirmed = self._unconfirmed, []
            await self._in_flight.send(subject, body, covered)
        else:
            await self._bus.publish(subject, body)

    def _stamp(self) -> dict[str, int]:
        self._sequence += 1
        return {"epoch": self._epoch, "sequence": self._sequence}


def _json(message: BaseModel) -> bytes:
    return message.__pydantic_serializer__.to_json(message)
