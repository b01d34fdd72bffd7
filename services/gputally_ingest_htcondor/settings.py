"""How HTCondor pools are read."""

from typing import Annotated

from pydantic import Field

from gputally_core.rules import Section

Attribute = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class HtcondorSettings(Section):
    poll_seconds: float = Field(5, gt=0, description="How often the collector is asked")
    timeout_seconds: float = Field(20, gt=0, description="How long the collector may take over one query")
    stale_seconds: float = Field(
        60, gt=0, le=86400, description="A pool turns `unknown` this long after its last good poll; at least 3 polls"
    )
    update_interval_seconds: float = Field(
        300, gt=0, description="The startds' `UPDATE_INTERVAL`; a machine silent for twice this is `unknown`"
    )
    read_queues: bool = Field(True, description="Ask each schedd for its waiting GPU jobs")
    queue_poll_seconds: float = Field(15, gt=0, description="How often the schedds are asked")
    queue_timeout_seconds: float = Field(10, gt=0, description="How long a schedd may take to answer")
    most_waiting_jobs: int = Field(100_000, ge=1, description="The most waiting jobs that are read from one schedd")
    memory_quantum_mb: int = Field(
        128, ge=1, description="Partitionable slots round memory up to this (`MODIFY_REQUEST_EXPR_REQUESTMEMORY`)"
    )
    ordinary_job: dict[Attribute, bool | int | float | str] = Field(
        {}, description="Attributes of the job by which `free` is measured, such as `{GPUJobLength: short}`"
    )
    require_negotiator: bool = Field(True, description="No GPU is free while the collector lists no negotiator")
    owners_attribute: Attribute = Field(
        "PrioritizedProjects", description="The slot attribute that lists the projects with priority"
    )
    prevent_jobs_attribute: Attribute = Field(
        "PreventJobsReason", description="The slot attribute through which the site closes a machine, with the reason"
    )
    backfill_attribute: Attribute = Field("BackfillSlot", description="The slot attribute that marks backfill slots")
    backfill_slot_names: list[str] = Field(
        ["*backfill*"], description="Shell patterns for backfill slots that lack the attribute, matched before the `@`"
    )
    user_attributes: list[Attribute] = Field(
        ["RemoteOwner", "RemoteUser"], description="Slot attributes for a holder's user; the first that is set counts"
    )
    project_attributes: list[Attribute] = Field(
        ["RemoteProject", "ProjectName"],
        description="Slot attributes for a holder's project; the default is its accounting group",
    )
    backfill_job_attribute: Attribute = Field("WantBackfill", description="The job attribute that asks for backfill")
    job_project_attribute: Attribute = Field("ProjectName", description="The job attribute that names its project")


class PoolAddress(Section):
    collector: str | None = Field(None, description="HOST[:PORT]; the HTCondor configuration's unless given")
