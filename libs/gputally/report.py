"""`/v1/report`: all that `gputally report` shows about a period."""

from typing import Literal

from pydantic import Field

from gputally.base import AnyKind, Message, Time
from gputally.cost import Costs, HolderFilters
from gputally.findings import AnySeverity
from gputally.history import Answer, History, Share, Totals
from gputally.utilisation import MeasuredUses

COMPARABLE_PERCENT = 90
"""Two periods are compared only if each source was recorded for this much of both."""


class ReportQuestion(HolderFilters):
    """It covers all of the history unless `start` is given. With `user` or `project`, it is about their jobs alone."""

    format: Literal["json", "html"] = "json"


class Use(Totals):
    """The hours of a tier, a model, a memory band or an owner class, with those of the period before."""

    name: str
    prioritized_hours: float = Field(description="Allocated on the prioritized tier")
    shared_hours: float = Field(description="Allocated on the shared tier")
    before: Totals | None = None


class Entry(Message):
    name: str | None = Field(description="A user, a project, a node or a reason; null where the source names none")
    kind: AnyKind
    gpu_hours: float
    source: str | None = None
    detail: str = Field("", description="Models, GPU ids or a reason")
    percent: float | None = None
    before_hours: float | None = Field(None, description="In the period before")


class Ranking(Message):
    entries: list[Entry] = Field(description="The largest first, cut at `top`")
    total: int = Field(description="How many there are in all")
    percent_of: str | None = Field(None, description="What each entry's `percent` is of")


class Utilisation(Message):
    """Of the held hours for which something measured how busy the GPU was."""

    kind: AnyKind
    held_hours: float
    measured_hours: float
    mean_percent: float = Field(description="Of measured hours")
    idle_hours: float
    idle_below_percent: float = Field(description="`telemetry.idle_below` at a site with a Prometheus, and else 10")


class Evictions(Message):
    count: int
    before: int | None = None
    by_user: dict[str, int] = Field(default_factory=dict)


class Waiting(Message):
    kind: AnyKind
    gpu_hours: float = Field(description="Units wanted, times the time for which they were")
    before_hours: float | None = None
    mean_gpus: float = Field(description="Over the time that was recorded")
    jobs_left: int = Field(description="Jobs that left the queue, whether started or withdrawn")
    median_seconds: float | None = Field(None, description="How long those had waited, to three figures")
    p90_seconds: float | None = None
    longest_seconds: float | None = None


class Wanted(Message):
    """The waiting jobs that asked for one model, or that were of one project."""

    kind: AnyKind
    name: str | None = Field(description="Null for jobs that would take any model, or that have no project")
    gpu_hours: float = Field(description="Units wanted, times the time for which they were")
    jobs_left: int = Field(description="Jobs that left the queue, whether started or withdrawn")
    median_seconds: float | None = Field(None, description="How long those had waited, to two figures")
    p90_seconds: float | None = None


class FindingSummary(Message):
    code: str
    severity: AnySeverity
    source: str
    hours: float = Field(description="Summed over its nodes")
    nodes: int
    examples: list[str]


class Sections(Message):
    before_start: Time = Field(description="The period before runs from here to `start`")
    before_recorded: Share | None = Field(None, description="How much of the period before was recorded")
    compared: bool = Field(True, description="False, and nothing has a `before`, unless both periods were recorded")
    overall: list[Use]
    by_tier: list[Use]
    by_model: list[Use]
    by_memory_band: list[Use]
    by_owner_class: list[Use]
    users: Ranking
    projects: Ranking
    backfill_users: Ranking
    backfill_projects: Ranking
    too_short_for_inactivity: list[str] = Field(
        default_factory=list, description="Sources that were recorded too briefly to call their nodes inactive"
    )
    inactive_nodes: Ranking
    inactive_gpus: Ranking = Field(description="GPUs that nobody held, on nodes where others were held")
    unavailable_by_reason: Ranking
    unavailable_by_node: Ranking
    stranded_by_node: Ranking
    utilisation: list[Utilisation]
    held_but_idle: Ranking
    measured_use: MeasuredUses = Field(default_factory=MeasuredUses, description="As `/v1/history/utilisation`")
    evictions: Evictions
    queue_known: bool
    waiting: list[Waiting]
    demand_by_model: list[Wanted] = Field(default_factory=list, description="The most wanted first")
    demand_by_project: list[Wanted] = Field(default_factory=list)
    findings: list[FindingSummary]
    cost: Costs | None = Field(None, description="If prices are set, or the report is about a user or a project")


class Report(Answer):
    sources: list[str]
    filters: dict[str, str] = Field(default_factory=dict, description="What the report was narrowed to")
    recorded: Share | None = Field(None, description="How much of the period any of the sources was recorded")
    recorded_by_source: dict[str, Share] = Field(default_factory=dict)
    sections: Sections
    history: History
