"""Validated availability: the snapshots on NATS and the answers over HTTP."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from pydantic import Field

from gputally.base import (
    STATES,
    AnyState,
    AnyStatus,
    AnyTier,
    Count,
    Gigabytes,
    Kind,
    Message,
    SourceType,
    Tier,
    Time,
    UnitType,
)
from gputally.facts import NodeFacts, Resources
from gputally.findings import MOST_FINDINGS, Finding, worst_first

GroupKey = tuple[str, str, Gigabytes | None, Kind, str | None, Tier]


class Group(UnitType):
    """The units of one type and tier, in one source or on one node. The seven states sum to `total`."""

    source: str
    tier: AnyTier = "shared"
    total: Count = 0
    free: Count = 0
    reserved: Count = 0
    stranded: Count = 0
    allocated: Count = 0
    backfill: Count = 0
    unavailable: Count = 0
    unknown: Count = 0
    backfill_available: Count = Field(0, description="Free or reserved units that a backfill job could take")
    reasons: dict[str, int] = Field(default_factory=dict, description="`unavailable`, by reason")
    largest_free_block: Count = Field(0, description="The most free units in one node or slot")

    @property
    def key(self) -> GroupKey:
        return self.vendor, self.model, self.memory_gb, self.kind, self.profile, self.tier

    def expired(self) -> Self:
        """The same units, with nothing known about them."""
        nothing = dict.fromkeys((*STATES, "backfill_available", "largest_free_block"), 0)
        return self.model_copy(update={**nothing, "unknown": self.total, "reasons": {}})


class SourceDetails(Message):
    type: SourceType
    status: AnyStatus
    valid_until: Time = Field(description="The last verified heartbeat plus the source's limit")
    physical_gpus: int | None = Field(None, description="Cards, summed over the nodes where they can be counted")
    last_heartbeat: Time | None = None
    nodes: int = 0
    version: str | None = None
    api_versions: list[str] = Field(default_factory=list)
    measured: bool = Field(False, description="Its jobs' use of GPUs is measured, so idle ones can be found")
    simulated: bool = False
    from_dump: bool = False
    dump_time: Time | None = None
    retired: bool = Field(False, description="Only its history is left: it was retired, or only ever imported")
    finding_counts: dict[str, int] = Field(default_factory=dict, description="All open findings, by severity")

    def holds_at(self, now: datetime) -> bool:
        return self.status != "stale" and now < self.valid_until


class Source(SourceDetails):
    name: str


def stale_finding(source: str, since: datetime, cause: str | None = None) -> Finding:
    return Finding(
        code="stale_source",
        severity="error",
        source=source,
        message=f"{source} is stale, so its GPUs are unknown: {cause or 'no verified heartbeat came in time'}",
        remedy="Run `gputally doctor`, and check that its ingest, NATS and accounting are running.",
        evidence={"cause": cause},
        since=since,
    )


class SourceSnapshot(SourceDetails):
    """On `gputally.v1.availability.source.<source>`. Of two, the later has the higher (epoch, sequence)."""

    source: str
    epoch: int = 0
    sequence: int = 0
    as_of: Time
    groups: list[Group] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list, description="Those about the source, then its nodes' worst")
    nodes_digest: str = Field("", description="Combines the `digest` of every node's message, to reveal a lost one")
    database: str | None = Field(None, description="The accounting database that holds this source's history")

    def at(self, now: datetime) -> Self:
        """The snapshot as a reader must take it at `now`: once it has expired, everything is unknown."""
        if self.status == "stale" or now < self.valid_until:
            return self
        return self.model_copy(
            update={
                "status": "stale",
                "groups": [group.expired() for group in self.groups],
                "findings": [stale_finding(self.source, self.valid_until), *self.findings],
                "finding_counts": {**self.finding_counts, "error": self.finding_counts.get("error", 0) + 1},
            }
        )

    def summary(self) -> Source:
        return Source(name=self.source, **{name: getattr(self, name) for name in SourceDetails.model_fields})


class ModelSnapshot(Message):
    """On `gputally.v1.availability.model.<model>.<source>`; `groups` is empty once the model is gone."""

    source: str
    model: str
    epoch: int = 0
    sequence: int = 0
    as_of: Time
    valid_until: Time
    status: AnyStatus
    simulated: bool = False
    groups: list[Group] = Field(default_factory=list)


class Units(Message):
    """Some units of one device that are in one state."""

    device: str
    tier: AnyTier
    state: AnyState
    count: Count
    reason: str | None = Field(None, description="Why they are unavailable, unknown, stranded or reserved")
    backfill_available: Count = 0


class NodeSnapshot(Message):
    """On `gputally.v1.availability.node.<source>.<node>`. It holds only while its source's snapshot does."""

    source: str
    node: str
    epoch: int = 0
    sequence: int = 0
    as_of: Time
    gone: bool = False
    digest: str = ""
    simulated: bool = False
    physical_gpus: int | None = None
    owner_class: str | None = None
    excluded: str | None = Field(None, description="Why the site leaves this node out of every count")
    groups: list[Group] = Field(default_factory=list)
    units: list[Units] = Field(default_factory=list, description="The same counts, device by device")
    findings: list[Finding] = Field(default_factory=list)
    users: list[str] = Field(default_factory=list, description="The users who hold its units")
    projects: list[str] = Field(default_factory=list, description="The projects that hold or own its units")
    reasons: list[str] = Field(default_factory=list, description="Every `reason` in `units`")
    smallest_job: Resources = Field(default_factory=Resources, description="The job that `free` is measured by")
    facts: NodeFacts | None = Field(None, description="Null if it is gone, and in a list without `detail`")

    def expired(self) -> Self:
        """The node as it stands once its source is stale."""
        counts: dict[tuple[str, Tier], int] = {}
        for units in self.units:
            counts[units.device, units.tier] = counts.get((units.device, units.tier), 0) + units.count
        unknown = [
            Units(device=device, tier=tier, state="unknown", count=count, reason="stale_source")
            for (device, tier), count in counts.items()
        ]
        groups = [group.expired() for group in self.groups]
        return self.model_copy(update={"groups": groups, "units": unknown, "reasons": ["stale_source"]})


class TraceStep(Message):
    """One step from the raw facts to a count."""

    topic: str = Field(description="`node`, `device`, `slot`, or a state")
    text: str
    evidence: list[str] = Field(default_factory=list, description="The labels, pods, slots and GPU ids behind it")


class NodeDetail(NodeSnapshot):
    """`/v1/nodes/{source}/{node}` and `gputally explain --json`."""

    status: AnyStatus
    valid_until: Time
    trace: list[TraceStep] = Field(default_factory=list)


class NodePage(Message):
    """`/v1/nodes`, ordered by source and name."""

    as_of: Time
    sources: list[Source]
    nodes: list[NodeSnapshot]
    total: int
    next: str | None = Field(None, description="Pass as `after` for the next page")


class Availability(Message):
    """`/v1/availability` and `gputally status --json`."""

    as_of: Time
    sources: list[Source]
    groups: list[Group]
    findings: list[Finding]

    @classmethod
    def of(cls, snapshots: Iterable[SourceSnapshot], now: datetime) -> Self:
        current = sorted((s.at(now) for s in snapshots if not s.retired), key=lambda snapshot: snapshot.source)
        return cls(
            as_of=now,
            sources=[snapshot.summary() for snapshot in current],
            groups=[group for snapshot in current for group in snapshot.groups],
            findings=worst_first(finding for snapshot in current for finding in snapshot.findings)[:MOST_FINDINGS],
        )

    def at(self, now: datetime) -> Self:
        """The answer as it must be taken at `now`: the units of a source that has expired since are unknown."""
        late = {s.name: s for s in self.sources if s.status != "stale" and now >= s.valid_until}
        if not late:
            return self
        return self.model_copy(
            update={
                "sources": [s.model_copy(update={"status": "stale"}) if s.name in late else s for s in self.sources],
                "groups": [group.expired() if group.source in late else group for group in self.groups],
                "findings": [*(stale_finding(s.name, s.valid_until) for s in late.values()), *self.findings],
            }
        )

    def free(self, model: str | None = None, kind: Kind = "whole") -> int:
        """Free units of one kind, and of one model (as spelled in `groups`) if given."""
        return sum(g.free for g in self.groups if g.kind == kind and (not model or g.model.upper() == model.upper()))
