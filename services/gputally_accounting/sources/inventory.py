"""One source's nodes and waiting jobs as its events tell them: tallied, recorded, and saved for a restart."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import to_json

from gputally.digests import DigestSet
from gputally.facts import NodeFacts
from gputally.findings import Finding, FindingChanged
from gputally.inventory import NodeObserved, SourceReport, WaitingObserved
from gputally_accounting.sources.missing_gpus import MissingGpus
from gputally_accounting.sources.saved_state import Key, SavedState
from gputally_accounting.store import Recorder
from gputally_core.states.tally import tally
from gputally_core.views.ledger import FindingKey, Ledger
from gputally_core.views.privacy import hidden_id, hide_in_facts, hide_in_job
from gputally_ingest.publisher import job_key, node_key
from gputally_runtime.logs import log
from gputally_runtime.messaging.sizes import MOST_FACTS_BYTES, cut_facts
from gputally_runtime.settings import Settings

_ENVELOPE_BYTES = 2000


class _Silent(NamedTuple):
    facts: NodeFacts
    since: datetime
    stage: int
    """0 while unknown, 1 once missing, 2 once retired."""


class SourceInventory:
    def __init__(self, ledger: Ledger, recorder: Recorder, saved: SavedState, settings: Settings) -> None:
        self.ledger = ledger
        self.digests = DigestSet()
        self.changed_nodes: set[str] = set()
        self.changed_findings: list[FindingChanged] = []
        self.changed_demand = False
        self.catching_up = False
        """Far behind, each change is recorded, but only a node's last is worth a digest and a place in the sums."""
        self._deferred: dict[str, tuple[NodeFacts, datetime]] = {}
        self._source, self._recorder, self._saved = ledger.source, recorder, saved
        self._rules, self._hide_names = settings.rules, settings.hide_names
        self._reported_nodes: dict[str, tuple[int, int]] = {}
        """What the ingest vouches for, with the (epoch, sequence) that last told of it."""
        self._reported_jobs: dict[str, tuple[int, int]] = {}
        self._silent: dict[str, _Silent] = {}
        self._missing_gpus = MissingGpus(saved, settings.rules)
        self._report = SourceReport()

    def restore(self, entries: Mapping[Key, Any], report: SourceReport, at: datetime) -> None:
        """Nodes are tallied and recorded again, since the site's rules may have changed meanwhile."""
        self._report = report
        self._missing_gpus.restore(entries)
        for (part, name), value in entries.items():
            since = {tuple(key): datetime.fromisoformat(time) for *key, time in entries.get(("since", name), ())}
            try:
                if part == "node":
                    self._take_node(NodeObserved.model_validate(value), len(to_json(value)), at, since)
                elif part == "missing":
                    self._tally(NodeFacts.model_validate(value), at, since)
                elif part == "job":
                    self._take_job(WaitingObserved.model_validate(value), at)
            except Exception as error:
                # The next heartbeat's digest shows it missing, and it is sent again.
                log.error(f"could not restore a saved {part}", source=self._source, error=type(error).__name__)
                self._saved.put((part, name), None)
        self._close_strays(at)

    def observe_node(self, event: NodeObserved, body: bytes, at: datetime) -> None:
        name = event.facts.name
        if name in self._silent and name not in self._reported_nodes:
            self._saved.put(("missing", name), None)
        self._take_node(event, len(body), at)
        self._saved.put(("node", name), body)

    def remove_node(self, name: str, at: datetime) -> None:
        """Under some schedulers a missing node may only be silent, so it stays for a while."""
        if self._reported_nodes.pop(name, None) is None:
            return
        self.digests.discard(node_key(name))
        self._saved.put(("node", name), None)
        if deferred := self._deferred.pop(name, None):
            self.ledger.put(*deferred)
        node = self.ledger.nodes.get(name)
        if node and node.facts and self.ledger.traits.missing_nodes_stay:
            facts = node.facts.model_copy(update={"silent_since": node.facts.silent_since or at, "findings": []})
            self._saved.put(("missing", name), to_json(facts))
            self._tally(facts, at)
        else:
            self._silent.pop(name, None)
            self._drop(name, at)

    def observe_job(self, event: WaitingObserved, body: bytes, at: datetime) -> None:
        self._take_job(event, at)
        self._saved.put(("job", event.job.id), body)

    def remove_job(self, job_id: str, at: datetime) -> None:
        if self._reported_jobs.pop(job_id, None) is None:
            return
        self.digests.discard(job_key(job_id))
        self._saved.put(("job", job_id), None)
        held_as = hidden_id(job_id) if self._hide_names else job_id
        self.ledger.remove_waiting(held_as)
        self._recorder.waiting_ended(self._source, held_as, at)
        self.changed_demand = True

    def end_listing(self, started: tuple[int, int], at: datetime) -> None:
        """What was not told again since the listing started is gone, and so is whatever else history holds open."""
        for name in [name for name, told in self._reported_nodes.items() if told < started]:
            self.remove_node(name, at)
        for job_id in [job_id for job_id, told in self._reported_jobs.items() if told < started]:
            self.remove_job(job_id, at)
        self._close_strays(at)

    def age(self, report: SourceReport, at: datetime) -> None:
        self._report = report
        for silent in list(self._silent.values()):
            if silent.stage != self._stage(silent.facts.name, silent.since, at):
                self._tally(silent.facts, at)
        for facts in self._missing_gpus.accept_old(at):
            self._tally(facts, at)

    def settle(self) -> None:
        """Brings the ledger up to date after catching up."""
        while self._deferred:
            name, (facts, at) = self._deferred.popitem()
            self.ledger.put(facts, at)
            self.changed_nodes.add(name)

    def clear(self, at: datetime) -> None:
        for job_id in list(self._reported_jobs):
            self.remove_job(job_id, at)
        for name in {*self._reported_nodes, *self._silent}:
            self.digests.discard(node_key(name))
            self._saved.put(("node", name), None)
            self._saved.put(("missing", name), None)
            self._drop(name, at)
        self._reported_nodes.clear()
        self._silent.clear()
        self._close_strays(at)

    def note_findings(self, before: Iterable[Finding], after: Iterable[Finding], at: datetime) -> bool:
        """Says whether any opened or closed."""
        old, new = {finding.key: finding for finding in before}, {finding.key: finding for finding in after}
        self.changed_findings += [
            FindingChanged(**dict(old[key]), change="closed", at=at) for key in old if key not in new
        ]
        self.changed_findings += [
            FindingChanged(**dict(new[key]), change="opened", at=at) for key in new if key not in old
        ]
        return old.keys() != new.keys()

    def _take_node(
        self, event: NodeObserved, size: int, at: datetime, since: Mapping[FindingKey, datetime] | None = None
    ) -> None:
        facts = event.facts
        key = node_key(facts.name)
        self._reported_nodes[facts.name] = event.epoch, event.sequence
        if self.digests.get(key) != event.digest:
            facts = cut_facts(facts, size) if size > MOST_FACTS_BYTES + _ENVELOPE_BYTES else facts
            self._tally(hide_in_facts(facts) if self._hide_names else facts, at, since)
            self.digests.put(key, event.digest)

    def _take_job(self, event: WaitingObserved, at: datetime) -> None:
        key = job_key(event.job.id)
        self._reported_jobs[event.job.id] = event.epoch, event.sequence
        if self.digests.get(key) != event.digest:
            job = hide_in_job(event.job) if self._hide_names else event.job
            self.ledger.put_waiting(job)
            self._recorder.waiting(self._source, job, at)
            self.digests.put(key, event.digest)
            self.changed_demand = True

    def _tally(self, facts: NodeFacts, at: datetime, since: Mapping[FindingKey, datetime] | None = None) -> None:
        name = facts.name
        self._silent.pop(name, None)
        if facts.silent_since:
            stage = self._stage(name, facts.silent_since, at)
            if stage < 2 or name in self._reported_nodes:
                self._silent[name] = _Silent(facts, facts.silent_since, stage)
            else:
                self._saved.put(("missing", name), None)
            if stage == 2:
                self._drop(name, at)
                return
        facts = self._missing_gpus.check(facts, at)
        old = self.ledger.nodes.get(name)
        if self.catching_up and old and not old.findings and not facts.silent_since:
            node = tally(self._source, self.ledger.traits, facts, self._rules, at)
            if not node.findings:
                self._recorder.node(node, at)
                self._deferred[name] = facts, at
                return
        self._deferred.pop(name, None)
        node = self.ledger.put(facts, self._judged_at(name, at) if facts.silent_since else at, since)
        self._recorder.node(node, at)
        self.changed_nodes.add(name)
        if node.findings or since or (old and old.findings):
            # Findings that were open before a restart do not open again.
            before = old.findings if old else [finding for finding in node.findings if finding.key in (since or ())]
            if self.note_findings(before, node.findings, at) or since:
                times = [(*finding.key, finding.since) for finding in node.findings]
                self._saved.put(("since", name), to_json(times) if times else None)

    def _drop(self, name: str, at: datetime) -> None:
        self._recorder.node_gone(self._source, name, at)
        self._missing_gpus.forget(name)
        self._deferred.pop(name, None)
        if node := self.ledger.nodes.get(name):
            self.ledger.remove(name)
            self.changed_nodes.add(name)
            if self.note_findings(node.findings, [], at):
                self._saved.put(("since", name), None)

    def _close_strays(self, at: datetime) -> None:
        for name in set(self._recorder.node_names(self._source)) - self.ledger.nodes.keys():
            self._recorder.node_gone(self._source, name, at)
        for job_id in set(self._recorder.waiting_ids(self._source)) - self.ledger.waiting.keys():
            self._recorder.waiting_ended(self._source, job_id, at)

    def _judged_at(self, name: str, at: datetime) -> datetime:
        """A dump is judged as of its own time, however old it is."""
        return self._report.dump_time or at if name in self._reported_nodes else at

    def _stage(self, name: str, since: datetime, at: datetime) -> int:
        silence = (self._judged_at(name, at) - since).total_seconds()
        in_a_dump = self._report.from_dump and name in self._reported_nodes
        if silence >= self._rules.retire_after_seconds and not in_a_dump:
            return 2
        return int(silence >= self._rules.missing_after_seconds)
