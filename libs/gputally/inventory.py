"""Inventory events, from ingest to accounting, on `gputally.v1.inventory.<source>.…`."""

from typing import Annotated, Literal

from pydantic import Field

from gputally.base import Message, SourceType, Time
from gputally.demand import WaitingJob
from gputally.facts import NodeFacts
from gputally.findings import Finding

LONGEST_LIMIT_SECONDS = 31 * 86400

Serial = Annotated[int, Field(ge=0, lt=2**53)]


class SourceReport(Message):
    """What a reader knows about its source as a whole."""

    fingerprint: str | None = Field(None, description="The kube-system UID or the pool's name; null if unreadable")
    version: str | None = Field(None, description="The scheduler's version, such as v1.34.3-eks-1a2b3c")
    degraded: bool = Field(False, description="In touch, but part cannot be read")
    demand_known: bool = Field(True, description="The list of waiting jobs is complete")
    measured: bool = Field(False, description="Something measures how much its jobs use their GPUs")
    simulated: bool = False
    from_dump: bool = False
    dump_time: Time | None = Field(None, description="The moment that a dump shows, where it says")
    api_versions: list[str] = Field(default_factory=list, description="Optional APIs served, as resource.k8s.io/v1")
    findings: list[Finding] = Field(default_factory=list)


class Observation(Message):
    """A whole source, read once. It stays inside one process."""

    source: str
    type: SourceType
    report: SourceReport = Field(default_factory=SourceReport)
    nodes: list[NodeFacts] = Field(default_factory=list)
    waiting: list[WaitingJob] = Field(default_factory=list)


class Event(Message):
    """Ordered and deduplicated by (epoch, sequence), never by position in the stream."""

    source: str = Field(min_length=1)
    source_type: SourceType
    epoch: Serial = Field(description="Rises each time an ingest starts")
    sequence: Serial = Field(description="Rises by one with each event of the epoch")
    at: Time


class ListingStarted(Event):
    """Every node and waiting job follows. What is not sent again before the next heartbeat is gone."""

    type: Literal["listing_started"] = "listing_started"
    fingerprint: str | None = Field(None, description="As in a heartbeat, so that no stranger's node is taken in")
    simulated: bool = False


class NodeObserved(Event):
    """The whole state of one node."""

    type: Literal["node_observed"] = "node_observed"
    digest: str = Field(description="Of the facts as sent; a heartbeat's digest combines these")
    facts: NodeFacts


class NodeRemoved(Event):
    type: Literal["node_removed"] = "node_removed"
    node: str


class WaitingObserved(Event):
    type: Literal["waiting_observed"] = "waiting_observed"
    digest: str
    job: WaitingJob


class WaitingEnded(Event):
    type: Literal["waiting_ended"] = "waiting_ended"
    id: str


class Heartbeat(Event):
    """Sent only while the ingest is truly in touch with its scheduler."""

    type: Literal["heartbeat"] = "heartbeat"
    digest: str = Field(description="Combines the digests of every node and waiting job")
    limit_seconds: float = Field(gt=0, le=LONGEST_LIMIT_SECONDS, description="How long after `at` the figures hold")
    report: SourceReport


class ContactFailed(Event):
    """Why heartbeats have stopped, or never began. It changes no count."""

    type: Literal["contact_failed"] = "contact_failed"
    message: str


InventoryEvent = Annotated[
    ListingStarted | NodeObserved | NodeRemoved | WaitingObserved | WaitingEnded | Heartbeat | ContactFailed,
    Field(discriminator="type"),
]


class ResendRequested(Message):
    """From accounting to ingest, on `gputally.v1.resend.<source>`."""

    source: str
    reason: str
    min_epoch: Serial = Field(0, description="An ingest whose epoch is lower takes a new one first")
