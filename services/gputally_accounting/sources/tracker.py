"""Tracks one source: which events to apply, until when its figures hold, and its findings. It does no I/O."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pydantic_core import to_json

from gputally.availability import SourceSnapshot
from gputally.base import SourceType
from gputally.demand import DemandSnapshot
from gputally.findings import Finding
from gputally.inventory import (
    ContactFailed,
    Heartbeat,
    ListingStarted,
    NodeObserved,
    NodeRemoved,
    ResendRequested,
    SourceReport,
    WaitingEnded,
    WaitingObserved,
)
from gputally_accounting.messaging.consumer import Delivery
from gputally_accounting.messaging.decoding import EVENT_TYPES, Arrival, Unreadable, decode
from gputally_accounting.sources import source_findings
from gputally_accounting.sources.inventory import SourceInventory
from gputally_accounting.sources.ordering import Ordering
from gputally_accounting.sources.saved_state import Key, SavedState
from gputally_accounting.sources.state import Progress, SourceState
from gputally_accounting.store import Recorder
from gputally_accounting.store.commit_log import Page
from gputally_core.catalogue.models import Catalogue
from gputally_core.views.ledger import Ledger
from gputally_core.views.privacy import hide_in_report
from gputally_runtime.logs import log
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of

CLOCK_TOLERANCE = 2
"""Seconds by which clocks may differ without anybody minding."""
_LOST = "an event was lost, and everything has been asked for again"
_DEMAND_STEP_WHILE_BEHIND = timedelta(minutes=5)
_REJECTED_SHOWN = timedelta(minutes=15)


class Rejected(NamedTuple):
    delivery: Delivery
    reason: str


class SourceTracker:
    def __init__(
        self,
        source: str,
        source_type: SourceType,
        recorder: Recorder,
        saved: SavedState,
        settings: Settings,
        catalogue: Catalogue,
        now: datetime,
    ) -> None:
        self.source = source
        self.state = SourceState(type=source_type, valid_until=now)
        self.progress = Progress()
        self.inventory = SourceInventory(
            Ledger(source, traits_of(source_type), settings.rules, catalogue), recorder, saved, settings
        )
        self.inventory.ledger.simulated = settings.demo
        self.stale = True
        self.changed = True
        """Something besides its nodes has changed since it was last published."""
        self.rejected: list[Rejected] = []
        self._recorder, self._saved, self._settings = recorder, saved, settings
        self._ordering = Ordering()
        self._last: Delivery | None = None
        self._unsaved = True
        self._expires = 0.0
        """`valid_until` by the monotonic clock, which no step of the wall clock can postpone."""
        self._late_by = 0.0
        self._wanted: ResendRequested | None = None
        self._demand_findings: list[Finding] = []
        self._judged_at: datetime | None = None
        self._temporary: dict[str, tuple[Finding, datetime]] = {}
        """Findings about something that happened, each with when it lapses."""
        self._rejections = 0

    def restore(self, entries: Mapping[Key, Any], now: datetime) -> None:
        self.state = state = SourceState.model_validate(entries["standing", ""])
        self.progress = Progress.model_validate(entries["place", ""])
        self._ordering = Ordering(self.progress.epoch, self.progress.sequence)
        self.inventory.restore(entries, state.report, self.progress.clock or now)
        self._demand_findings = self._findings_about_demand(self.progress.clock or now)
        if self._settings.hide_names:
            state.report = hide_in_report(state.report)
        if state.last_heartbeat and state.last_heartbeat <= now + timedelta(seconds=CLOCK_TOLERANCE):
            self._expires = time.monotonic() + (state.valid_until - now).total_seconds()
        state.retired = False

    def receive(self, delivery: Delivery, now: datetime) -> None:
        event, fault = decode(self.source, delivery.body)
        if fault:
            self._reject(delivery, fault, now)
        if event and not (isinstance(event, ListingStarted | Heartbeat) and self._refuse(event, now)):
            arrival = Arrival(event, delivery)
            if not (ready := self._ordering.admit(arrival)):
                self._inspect_skipped(arrival, now)
            for step in ready:
                if step is None:
                    self.state.listing = None
                    self._doubt(_LOST, self.progress.clock)
                else:
                    self._apply_or_set_aside(step, now)
        if not self._ordering.held:
            # Held events live only in memory, so a restart must read them again.
            self._last = delivery

    def review(self, now: datetime) -> None:
        """Settles whether the source is stale at `now`, and which findings about it are open."""
        self.inventory.settle()
        state = self.state
        expired = now >= state.valid_until or time.monotonic() >= self._expires
        stale = bool(expired or state.doubt or self._ordering.held)
        if stale != self.stale:
            self.stale, self.changed = stale, True
            log.info(f"stale: {self._cause() or 'no heartbeat came in time'}" if stale else "fresh", source=self.source)
        if self._temporary and any(now >= until for _, until in self._temporary.values()):
            self._temporary = {code: held for code, held in self._temporary.items() if now < held[1]}
            self.changed = True
        if self.changed and not state.retired:
            why = [source_findings.stale(self.source, min(now, state.valid_until), self._cause())] if stale else []
            if state.failure and not stale:
                why = [source_findings.contact_failed(self.source, state.failure)]
            self._set_findings([*why, *self._lasting_findings(), *(held for held, _ in self._temporary.values())], now)

    def retire(self, now: datetime) -> None:
        at = self.progress.clock or now
        self._doubt("it was retired", at)
        self.inventory.clear(at)
        self._recorder.source_findings(self.source, [], at)
        self._set_findings([], now)
        self.state.retired, self.state.fingerprint = True, None

    def resend_wanted(self) -> ResendRequested | None:
        """What to ask of the ingest, once all that it has sent has been read."""
        if self._wanted:
            return self._wanted
        reason = _LOST if self._ordering.held else None if self.state.listing else self.state.doubt
        return ResendRequested(source=self.source, reason=reason) if reason else None

    def resend_asked(self) -> None:
        self._wanted = None

    def begin_epoch(self, at_least: int) -> int:
        self.state.snapshot_epoch = max(at_least, self.state.snapshot_epoch + 1)
        self._unsaved = True
        return self.state.snapshot_epoch

    def save(self) -> Page | None:
        """All that changed, to be committed together with the recorder's rows."""
        if self._unsaved:
            self._saved.put(("standing", ""), to_json(self.state))
            self._unsaved = False
        if not (self._saved or self._last):
            return None
        self.progress.epoch, self.progress.sequence = self._ordering.epoch, self._ordering.sequence
        self.progress.mark, self._last = self._last.mark if self._last else self.progress.mark, None
        self._saved.put(("place", ""), to_json(self.progress))
        return self._saved.take()

    def snapshot(self, now: datetime) -> SourceSnapshot:
        state = self.state
        snapshot = self.inventory.ledger.snapshot(
            now=now,
            valid_until=self._valid_until(now),
            report=state.report,
            last_heartbeat=state.last_heartbeat,
            findings=state.findings,
            stale=self.stale,
        )
        if state.retired:
            return snapshot.model_copy(update={"retired": True, "findings": [], "finding_counts": {}})
        return snapshot if state.last_heartbeat else snapshot.model_copy(update={"simulated": self._settings.demo})

    def demand(self, now: datetime) -> DemandSnapshot:
        known = self.state.report.demand_known and not self.stale
        return self.inventory.ledger.demand(now, self._valid_until(now), known=known)

    def _valid_until(self, now: datetime) -> datetime:
        """Never later than now if it is stale, for the reader that looks at nothing else."""
        return min(now, self.state.valid_until) if self.stale else self.state.valid_until

    def _apply_or_set_aside(self, arrival: Arrival, now: datetime) -> None:
        """An event that trips a bug of ours would do so again after every restart, and stop all sources for good."""
        try:
            self._apply(arrival, now)
        except Exception as error:
            log.exception("could not apply an event", source=self.source)
            self._reject(arrival.delivery, f"applying it raised {type(error).__name__}", now)
            self.state.listing = None
            self._doubt("an event could not be applied", self.progress.clock)

    def _apply(self, arrival: Arrival, now: datetime) -> None:
        event, delivery = arrival
        dated = self._plausible_time(arrival, now)
        if isinstance(event, ContactFailed):
            self._note_failure(event, dated)
            return
        state, clock = self.state, self.progress.clock
        if dated > state.valid_until and clock and clock <= state.valid_until:
            # Heartbeats stopped, so nobody was looking from the last event on.
            self._recorder.doubt(self.source, clock)
        at = self.progress.clock = max(dated, clock) if clock else dated
        match event:
            case NodeObserved():
                self.inventory.observe_node(event, delivery.body, at)
            case NodeRemoved():
                self.inventory.remove_node(event.node, at)
            case WaitingObserved():
                self.inventory.observe_job(event, delivery.body, at)
            case WaitingEnded():
                self.inventory.remove_job(event.id, at)
            case Heartbeat():
                self._verify(event, delivery, dated, at, now)
            case ListingStarted():
                state.listing, self._unsaved = (event.epoch, event.sequence), True
                if event.epoch != self.progress.epoch:
                    state.heard_at = delivery.stored_at
                    state.handover = state.handover or ((clock, self.inventory.digests.combined) if clock else None)
                    self.progress.epoch = event.epoch
            case Unreadable() if event.type in EVENT_TYPES:
                state.listing = None
                self._doubt("an event could not be read", at)

    def _plausible_time(self, arrival: Arrival, now: datetime) -> datetime:
        """An event cannot have happened after NATS stored it, nor after now. A clock that runs ahead gains nothing."""
        latest = min(arrival.delivery.stored_at + CLOCK_TOLERANCE, now.timestamp() + CLOCK_TOLERANCE)
        if arrival.event.at.timestamp() <= latest:
            return arrival.event.at
        return datetime.fromtimestamp(latest - CLOCK_TOLERANCE, UTC)

    def _verify(self, beat: Heartbeat, delivery: Delivery, dated: datetime, at: datetime, now: datetime) -> None:
        state = self.state
        if state.listing:
            self.inventory.end_listing(state.listing, at)
            state.listing = None
        self.inventory.age(beat.report, at)
        if beat.digest != self.inventory.digests.combined:
            self._doubt("its heartbeat does not match the events received", state.last_heartbeat)
            return
        if state.handover and state.handover[1] != beat.digest:
            # Something changed between two ingests, and nobody saw when.
            self._recorder.doubt(self.source, state.handover[0])
        state.handover = None
        limit = timedelta(seconds=beat.limit_seconds)
        if beat.at > dated:
            self._temporary["clock_skew"] = source_findings.clock_ahead(self.source, beat.at - dated), now + limit
        elif at > dated + limit and dated != state.last_heartbeat:
            self._temporary["clock_skew"] = source_findings.clock_set_back(self.source, at), now + limit
        if state.failure and (not state.last_heartbeat or dated != state.last_heartbeat):
            state.failure = None
        state.report = hide_in_report(beat.report) if self._settings.hide_names else beat.report
        state.fingerprint = beat.report.fingerprint or state.fingerprint
        state.last_heartbeat, state.valid_until, state.doubt = dated, dated + limit, None
        state.heard_at, self._late_by = delivery.stored_at, delivery.stored_at - dated.timestamp()
        self._expires = time.monotonic() + beat.limit_seconds
        self._wanted = None
        if not self.inventory.catching_up or not self._judged_at or at - self._judged_at >= _DEMAND_STEP_WHILE_BEHIND:
            self._judge_demand(at)
        self._recorder.vouch(self.source, at, state.valid_until, beat.report.demand_known)
        self._recorder.source_findings(self.source, self._lasting_findings(), at)
        self.changed = self._unsaved = True

    def _judge_demand(self, at: datetime) -> None:
        if self.inventory.ledger.waiting:
            self.inventory.settle()
        self._demand_findings, self._judged_at = self._findings_about_demand(at), at

    def _findings_about_demand(self, at: datetime) -> list[Finding]:
        return self.inventory.ledger.demand_findings(at, degraded=self.state.report.degraded)

    def _doubt(self, reason: str, since: datetime | None) -> None:
        if since:
            self._recorder.doubt(self.source, since)
        self.state.doubt = reason
        self.changed = self._unsaved = True

    def _inspect_skipped(self, arrival: Arrival, now: datetime) -> None:
        """An event that is early, repeated or another ingest's can still tell us something."""
        event, state, followed = arrival.event, self.state, self._ordering.epoch
        stored_at = arrival.delivery.stored_at
        if isinstance(event, ContactFailed):
            self._note_failure(event, self._plausible_time(arrival, now))
        elif isinstance(event, ListingStarted):
            if followed and event.epoch < followed and event.sequence == 1 and stored_at > state.heard_at:
                reason = "it has just started, with an epoch below that of the ingest before it"
                self._wanted = ResendRequested(source=self.source, reason=reason, min_epoch=followed + 1)
        elif not isinstance(event, Heartbeat):
            return
        elif followed is None or event.epoch > followed:
            self._wanted = ResendRequested(source=self.source, reason="its listing was not seen")
        elif abs(stored_at - state.heard_at) > event.limit_seconds / 2:
            reason = "the ingest that was followed has stopped sending"
            self._wanted = ResendRequested(source=self.source, reason=reason, min_epoch=followed + 1)

    def _note_failure(self, event: ContactFailed, dated: datetime) -> None:
        state = self.state
        if event.message != state.failure and (not state.last_heartbeat or dated >= state.last_heartbeat):
            state.failure = event.message[:2000]
            self.changed = self._unsaved = True

    def _refuse(self, event: ListingStarted | Heartbeat, now: datetime) -> bool:
        """Keeps out another cluster under this name. Its other events are passed over, for want of a listing."""
        told: ListingStarted | SourceReport = event.report if isinstance(event, Heartbeat) else event
        pinned = self._settings.accounting.fingerprints.get(self.source) or self.state.fingerprint
        fingerprint = None
        if told.simulated != self._settings.demo:
            cause = "simulated and real sources never share a database"
        elif event.source_type != self.state.type:
            cause = f"it reads {event.source_type}, and the name belongs to {self.state.type}"
        elif pinned and told.fingerprint and told.fingerprint != pinned:
            fingerprint = told.fingerprint[:300]
            cause = f"its fingerprint is {fingerprint}, and the name belongs to {pinned}"
        else:
            return False
        if "source_conflict" not in self._temporary:
            log.error("refusing an ingest", source=self.source, cause=cause)
        lapses = now + timedelta(seconds=event.limit_seconds if isinstance(event, Heartbeat) else 60)
        self._temporary["source_conflict"] = source_findings.conflict(self.source, cause, fingerprint), lapses
        self.changed = True
        return True

    def _reject(self, delivery: Delivery, reason: str, now: datetime) -> None:
        self.rejected.append(Rejected(delivery, reason))
        self._rejections = self._rejections + 1 if "rejected_events" in self._temporary else 1
        finding = source_findings.rejected_events(self.source, self._rejections, reason)
        self._temporary["rejected_events"] = finding, now + _REJECTED_SHOWN
        self.changed = True

    def _cause(self) -> str | None:
        state = self.state
        if state.failure or state.doubt or self._ordering.held:
            return state.failure or state.doubt or _LOST
        if "source_conflict" in self._temporary:
            return "its ingest is refused"
        if not state.last_heartbeat:
            return "it has not been read in full yet"
        if self._late_by > (state.valid_until - state.last_heartbeat).total_seconds():
            return (
                f"its last heartbeat reached NATS {self._late_by:.0f} s after its date; are their clocks synchronised?"
            )
        return None

    def _lasting_findings(self) -> list[Finding]:
        told = [finding.model_copy(update={"source": self.source}) for finding in self.state.report.findings]
        return [*told, *self._demand_findings]

    def _set_findings(self, findings: list[Finding], now: datetime) -> None:
        since = {finding.key: finding.since for finding in self.state.findings}
        dated = {f.key: f.model_copy(update={"since": since.get(f.key) or f.since or now}) for f in findings}
        if (current := list(dated.values())) != self.state.findings:
            self.inventory.note_findings(self.state.findings, current, now)
            self.state.findings, self._unsaved = current, True
