"""What is known about a source as a whole. It is saved with every commit, so it may only grow."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from gputally.base import SourceType
from gputally.findings import Finding
from gputally.inventory import SourceReport
from gputally_accounting.messaging.consumer import Mark


class Progress(BaseModel):
    """How far the source's events have been applied. This is the small part, which every event changes."""

    model_config = ConfigDict(defer_build=True)

    epoch: int | None = None
    sequence: int = 0
    clock: datetime | None = Field(None, description="Event time, which never runs backwards")
    mark: Mark | None = None


class SourceState(BaseModel):
    """Whether the source's figures hold, and why not."""

    model_config = ConfigDict(defer_build=True)

    type: SourceType
    fingerprint: str | None = None
    report: SourceReport = Field(default_factory=SourceReport)
    last_heartbeat: datetime | None = None
    valid_until: datetime
    heard_at: float = Field(0, description="When NATS stored the followed epoch's last sign of life")
    listing: tuple[int, int] | None = Field(None, description="Where the listing that is under way started")
    handover: tuple[datetime, str] | None = Field(None, description="The last epoch's last moment, and its digest")
    doubt: str | None = Field(None, description="Why the figures cannot be believed until a heartbeat is verified")
    failure: str | None = Field(None, description="Why the ingest cannot read the source")
    findings: list[Finding] = Field(default_factory=list, description="Those open about the whole source")
    snapshot_epoch: int = 0
    retired: bool = False
