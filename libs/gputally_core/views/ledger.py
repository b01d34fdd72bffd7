"""One source's nodes and waiting jobs, with sums that a change adjusts instead of recomputing."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import add, attrgetter, sub

from pydantic_core import to_json

from gputally.availability import Group, GroupKey, NodeSnapshot, SourceSnapshot, stale_finding
from gputally.base import STATES
from gputally.demand import DemandSnapshot, WaitingJob
from gputally.digests import DigestSet, digest_of
from gputally.facts import NodeFacts
from gputally.findings import MOST_FINDINGS, Finding, worst_first
from gputally.inventory import SourceReport
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.answer import Candidates
from gputally_core.fit.index import FitIndex
from gputally_core.rules import Rules
from gputally_core.states.tally import group_of, tally
from gputally_core.traits import Traits
from gputally_core.views.waiting import Queue

FindingKey = tuple[str, str, str, str]
_SUMMED = ("total", *STATES, "backfill_available")
_counts_of = attrgetter(*_SUMMED)
_UNDIGESTED = {"epoch", "sequence", "as_of", "digest", "users", "projects", "reasons"}
_KEPT_ENCODED = 8


@dataclass(slots=True)
class _Sum:
    counts: tuple[int, ...] = (0,) * len(_SUMMED)
    reasons: Counter[str] = field(default_factory=Counter)
    blocks: Counter[int] = field(default_factory=Counter)
    """How many nodes have each size of free block."""
    group: Group | None = None


class Ledger:
    def __init__(self, source: str, traits: Traits, rules: Rules, catalogue: Catalogue) -> None:
        self.source = source
        self.traits = traits
        self.nodes: dict[str, NodeSnapshot] = {}
        self.simulated = False
        self._rules = rules
        self._queue = Queue(source, catalogue, timedelta(seconds=rules.long_wait_seconds))
        self._index = FitIndex()
        self._digests = DigestSet()
        self._sums: dict[GroupKey, _Sum] = {}
        self._cards = self._nodes_with_cards = 0
        self._severities: Counter[str] = Counter()
        self._node_findings: dict[str, list[Finding]] = {}
        self._worst: list[Finding] | None = []
        self._last_put: deque[tuple[NodeSnapshot, bytes]] = deque(maxlen=_KEPT_ENCODED)

    def put(self, facts: NodeFacts, now: datetime, since: Mapping[FindingKey, datetime] | None = None) -> NodeSnapshot:
        """Tallies one node. A finding that stays open keeps its `since`; `since` gives those from before a restart."""
        node = tally(self.source, self.traits, facts, self._rules, now)
        if node.findings or self.simulated:
            known = {finding.key: finding.since for finding in self._node_findings.get(facts.name, ())}
            findings = [
                finding.model_copy(update={"since": known.get(finding.key) or (since or {}).get(finding.key, now)})
                for finding in node.findings
            ]
            node = node.model_copy(update={"findings": findings, "simulated": self.simulated})
        digested = node.__pydantic_serializer__.to_json(node, exclude=_UNDIGESTED)
        node = node.model_copy(update={"digest": digest_of(digested), **_searchable(node, facts)})
        self._replace(facts.name, node)
        self._last_put.append((node, digested))
        return node

    def message(self, node: NodeSnapshot, stamp: Mapping[str, int]) -> bytes:
        """Its JSON, with the `epoch` and `sequence` of `stamp`. Most is at hand for the nodes that were put last."""
        if not (digested := next((body for put, body in self._last_put if put is node), None)):
            return node.__pydantic_serializer__.to_json(node.model_copy(update=stamp))
        rest = to_json({name: stamp.get(name, getattr(node, name)) for name in _UNDIGESTED})
        return b"%b,%b" % (digested[:-1], rest[1:])

    def remove(self, name: str) -> None:
        self._replace(name, None)

    @property
    def waiting(self) -> Mapping[str, WaitingJob]:
        return self._queue.jobs

    def put_waiting(self, job: WaitingJob) -> None:
        self._queue.put(job)

    def remove_waiting(self, job_id: str) -> None:
        self._queue.remove(job_id)

    def groups(self) -> list[Group]:
        for key, total in self._sums.items():
            if total.group is None:
                counts = dict(zip(_SUMMED, total.counts, strict=True))
                total.group = group_of(self.source, key, counts, +total.reasons, max(+total.blocks))
        return sorted((total.group for total in self._sums.values() if total.group), key=group_order)

    def demand(self, now: datetime, valid_until: datetime, *, known: bool = True) -> DemandSnapshot:
        """This walks every waiting job."""
        return DemandSnapshot(
            source=self.source,
            as_of=now,
            valid_until=valid_until,
            known=known,
            jobs=self._queue.total_jobs,
            gpus=self._queue.total_gpus,
            groups=self._queue.groups(now, self._index),
        )

    def demand_findings(self, now: datetime, *, degraded: bool = False) -> list[Finding]:
        """This tries each waiting shape on the nodes, so call it on a heartbeat rather than on each change."""
        found = self._queue.findings(Candidates(self.source, self.traits, True, self._index, degraded), now)
        return [finding.model_copy(update={"since": now}) for finding in found]

    def snapshot(
        self,
        *,
        now: datetime,
        valid_until: datetime,
        report: SourceReport,
        last_heartbeat: datetime | None,
        findings: Iterable[Finding] = (),
        stale: bool = False,
    ) -> SourceSnapshot:
        """`findings` are those about the whole source: the report's, the demand's, and why it is stale.

        `epoch`, `sequence` and `database` are left for the caller.
        """
        own = list(findings)
        if stale and not any(finding.code == "stale_source" for finding in own):
            own.append(stale_finding(self.source, min(now, valid_until)))
        if self._worst is None:
            self._worst = worst_first(self._all_node_findings())[:MOST_FINDINGS]
        return SourceSnapshot(
            source=self.source,
            type=self.traits.name,
            status="stale" if stale else "degraded" if report.degraded else "fresh",
            as_of=now,
            valid_until=valid_until,
            last_heartbeat=last_heartbeat,
            groups=[group.expired() for group in self.groups()] if stale else self.groups(),
            findings=(worst_first(own) + self._worst)[:MOST_FINDINGS],
            finding_counts=self._severities + Counter(finding.severity for finding in own),
            physical_gpus=self._cards if self._nodes_with_cards or not self._sums else None,
            nodes=len(self.nodes),
            nodes_digest=self._digests.combined,
            version=report.version,
            api_versions=report.api_versions,
            measured=report.measured,
            simulated=report.simulated,
            from_dump=report.from_dump,
            dump_time=report.dump_time,
        )

    def _all_node_findings(self) -> Iterator[Finding]:
        for findings in self._node_findings.values():
            yield from findings

    def _replace(self, name: str, node: NodeSnapshot | None) -> None:
        old = self.nodes.pop(name, None)
        if node:
            self.nodes[name] = node
            self._adjust(node, 1)
            self._digests.put(name, node.digest)
            self._index.put(node)
        else:
            self._digests.discard(name)
            self._index.remove(name)
        if old:
            self._adjust(old, -1)
        findings = node.findings if node else []
        if findings != self._node_findings.pop(name, []):
            self._worst = None
        if findings:
            self._node_findings[name] = findings

    def _adjust(self, node: NodeSnapshot, sign: int) -> None:
        if node.physical_gpus is not None:
            self._nodes_with_cards += sign
            self._cards += sign * node.physical_gpus
        for finding in node.findings:
            self._severities[finding.severity] += sign
        for group in node.groups:
            key = group.key
            total = self._sums.get(key) or self._sums.setdefault(key, _Sum())
            total.group, total.counts = None, tuple(map(add if sign > 0 else sub, total.counts, _counts_of(group)))
            for reason, count in group.reasons.items():
                total.reasons[reason] += sign * count
            total.blocks[group.largest_free_block] += sign
            if not total.counts[0]:
                del self._sums[key]


def _searchable(node: NodeSnapshot, facts: NodeFacts) -> dict[str, list[str]]:
    """What people search for in a list of nodes, which leaves out `facts` and `units`."""
    holders = [holder for holder in facts.holders if holder.units]
    owners = {owner for device in facts.devices for owner in device.owners}
    return {
        "users": sorted({holder.user for holder in holders if holder.user}),
        "projects": sorted({holder.project for holder in holders if holder.project} | owners),
        "reasons": sorted({units.reason for units in node.units if units.reason}),
    }


def group_order(group: Group) -> tuple[str, float, str, str, str, str]:
    return group.model, group.memory_gb or 0, group.kind, group.profile or "", group.tier, group.vendor
