"""Questions about the past, and their answers: `/v1/usage`, `/v1/history` and the routes below it."""

from decimal import Decimal
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema, model_validator

from gputally.base import AnyKind, AnyState, AnyTier, Gigabytes, Kind, MayGrow, Message, State, Tier, Time

Dimension = Literal[
    "source", "vendor", "model", "memory_gb", "memory_band", "kind", "profile", "tier", "owner_class",
    "state", "reason", "node", "user", "project", "day", "month",
]  # fmt: skip
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
MemoryBand = Literal["0-16", "17-32", "33-48", "49-80", "81+"]
MOST_ROWS = 200_000
"""How many rows an answer may have, over all its pages."""
MOST_STEPS = 5000
IDLE_BELOW = 0.1
"""A held hour is idle if the utilisation that its scheduler gives is below this."""

Text = Annotated[str, Field(max_length=400)]
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Money = Annotated[Decimal, PlainSerializer(float, when_used="json"), WithJsonSchema({"type": "number"})]
Means = list[float | None]
_TIME = "RFC 3339, a date, a month, `now`, or a time ago (`7d`)"


class Period(Message):
    """Half-open. A time without an offset is local to `timezone`."""

    # FastAPI warns about a deferred model of query parameters.
    model_config = ConfigDict(defer_build=False)

    start: Text | None = Field(None, description=_TIME)
    end: Text | None = Field(None, description=f"{_TIME}. Where the history ends unless given")
    timezone: Text | None = Field(None, description="An IANA name; the `history.timezone` setting unless given")

    @model_validator(mode="before")
    @classmethod
    def _blank_is_not_given(cls, given: object) -> object:
        return {name: value for name, value in given.items() if value != ""} if isinstance(given, dict) else given


class Filters(Period):
    source: Text | None = None
    node: Text | None = None
    vendor: Annotated[Text | None, Lower] = None
    model: Text | None = Field(None, description="Any spelling; A100-80GB also fixes the memory")
    memory_gb: float | None = Field(None, ge=0, le=1_000_000)
    memory_band: MemoryBand | None = None
    kind: Kind | None = None
    profile: Text | None = None
    tier: Tier | None = None
    owner_class: Text | None = None


class UsageQuestion(Filters):
    """`/v1/usage`. It covers all of the history unless `start` is given."""

    by: Text = Field("tier,state", description=f"A comma-separated choice of {', '.join(DIMENSIONS)}")
    state: State | None = None
    reason: Text | None = None
    user: Text | None = None
    project: Text | None = None
    limit: int = Field(20_000, ge=1, le=MOST_ROWS, description="Rows in a page of JSON; CSV is never paged")
    after: Text | None = Field(None, description="The `next` of the page before")
    format: Literal["json", "csv"] = "json"


class HistoryQuestion(Filters):
    """`/v1/history`. It covers seven days unless `start` is given."""

    step: Text | None = Field(None, description="Seconds, or like 15m, 6h, 1d; one that suits the range unless given")
    format: Literal["json", "csv"] = "json"


class HeatmapQuestion(Filters):
    """`/v1/history/heatmap`. It covers seven days unless `start` is given."""

    step: Text | None = Field(None, description="As for `/v1/history`, but coarser unless given")
    search: Text | None = Field(None, description="A part of the node's name")
    limit: int = Field(50, ge=1, le=500, description="Nodes in a page")
    after: Text | None = Field(None, description="The `next` of the page before")


class TimelineQuestion(Period):
    """`/v1/history/timeline`. It covers seven days unless `start` is given."""

    source: Text
    node: Text


class ShapeQuestion(Filters):
    """`/v1/history/shape`. It covers 28 days unless `start` is given; `kind` is `whole` unless a profile is named."""

    gpus: int = Field(1, ge=1, le=1_000_000, description="Units on one node")
    min_gpu_memory: float | None = Field(None, ge=0, le=1_000_000, description="Marketed GB of each unit")
    project: Text | None = Field(None, description="Also counts the units reserved for this project")


class Answer(Message):
    start: Time
    end: Time
    timezone: str = "UTC"
    simulated: bool = False
    complete: bool = Field(True, description="False if a database did not answer or is catching up; see `notes`")
    missing_sources: list[str] = Field(default_factory=list, description="Sources whose history is incomplete")
    notes: list[str] = Field(default_factory=list, description="What a reader must know about these figures")


class UsageRow(Message):
    """Only `kind`, `gpu_hours` and the dimensions asked for are present; with prices, `cost` and `unpriced_hours`."""

    kind: AnyKind
    source: str | None = None
    vendor: str | None = None
    model: str | None = None
    memory_gb: Gigabytes | None = None
    memory_band: str | None = None
    profile: str | None = None
    tier: AnyTier | None = None
    owner_class: str | None = None
    state: AnyState | None = None
    reason: str | None = None
    node: str | None = None
    user: str | None = None
    project: str | None = None
    day: str | None = Field(None, description="2026-03-08, in the answer's time zone")
    month: str | None = Field(None, description="2026-03")
    gpu_hours: float
    cost: Money | None = Field(None, description="Of the hours that have a rate, to six places; null if none has")
    unpriced_hours: float | None = Field(None, description="The hours to which no rate applies")


class Share(Message):
    """A percentage that says what it is of."""

    percent: float | None = Field(description="Null where the denominator is zero")
    of: str = Field(description="The name of the denominator")
    of_hours: float


class Totals(Message):
    """The hours of one kind of unit. Unknown time is never spread over the other states."""

    kind: AnyKind
    total_hours: float = Field(description="Capacity times time")
    known_hours: float = Field(description="Leaves out the `unknown` hours")
    hours: dict[AnyState, float]
    backfill_available_hours: float = Field(description="Idle hours that were on offer to backfill")
    coverage: Share = Field(description="Known hours, of total hours. For the share of the period, see `recorded`")
    allocated: Share = Field(description="Of known hours")
    in_use: Share = Field(description="Allocated and backfill, of known hours")


_RECORDED = "How much of the period was recorded. The rest is in no figure, or is `unknown`"


class Usage(Answer):
    recorded: Share | None = Field(None, description=_RECORDED)
    by: list[str]
    basis: Annotated[Literal["states", "holders"], MayGrow()] = Field(
        "states", description="By user or project, rows are holders' hours, and two jobs on one GPU both count"
    )
    rows: list[UsageRow]
    totals: list[Totals] = Field(description="By kind, over all states and holders, for the units that were asked for")
    currency: str | None = Field(None, description="Null if no prices are set")
    total_cost: Money | None = Field(None, description="The sum of `cost` over all pages")
    total_rows: int
    next: str | None = Field(None, description="Pass as `after` for the next page")


class BackfillSeries(Message):
    offered: Means = Field(description="Idle units that a backfill job could have taken")
    used: Means


class KindSeries(Message):
    """Mean units in each step. Null is a gap, where nothing was recorded; a stale source shows as `unknown`."""

    kind: AnyKind
    states: dict[AnyState, Means]
    backfill: dict[AnyTier, BackfillSeries]
    waiting: Means = Field(description="Units that waiting jobs want; null where that was not recorded")


class Steps(Answer):
    step_seconds: int = Field(description="The first and last steps may be shorter, and a day follows the time zone")
    times: list[Time] = Field(description="Where each step begins; the last ends at `end`")


class History(Steps):
    recorded: Share | None = Field(None, description=_RECORDED)
    waiting_partial: list[bool] = Field(
        default_factory=list,
        description="For each step, whether a queue was not recorded, so more may have waited",
    )
    series: list[KindSeries] = Field(description="One for each kind of unit, since kinds are never added")


class HeatmapRow(Message):
    source: str
    node: str
    kind: AnyKind
    models: list[str]
    states: dict[AnyState, Means] = Field(description="Mean units in each step; states that never occur are left out")


class Heatmap(Steps):
    nodes: list[HeatmapRow] = Field(description="Ordered by source and name; a node has a row for each kind")
    total: int
    next: str | None = Field(None, description="Pass as `after` for the next page")


class StateSpan(Message):
    start: Time
    end: Time
    kind: AnyKind
    states: dict[AnyState, int]
    reasons: list[str] = Field(default_factory=list)


class HolderSpan(Message):
    start: Time
    end: Time
    kind: AnyKind
    state: AnyState = Field(description="`allocated` or `backfill`")
    workload: str
    user: str | None = None
    project: str | None = None
    units: int
    devices: list[str]
    evicted: bool = False


class Timeline(Answer):
    """One node's exact changes. Nothing was recorded in a time that no span covers."""

    source: str
    node: str
    spans: list[StateSpan]
    holders: list[HolderSpan] = Field(description="A job that was there before and after a gap has one span")
    total_holders: int = Field(0, description="How many different jobs these are")


class ShapeHistory(Answer):
    """How often some node had the units free. Shares are 0 to 1, of observed time; null where there was none."""

    description: str = Field(description="The shape in words")
    summary: str = Field(description="The answer in a sentence or two")
    share: float | None
    observed_hours: float
    available_hours: float
    longest_wait_hours: float = Field(description="The longest observed stretch without it")
    last_available: Time | None = None
    by_hour: Means = Field(description="24 local hours of the day")
    by_weekday: Means = Field(description="Monday first")
    by_weekday_and_hour: list[Means]
    caveats: list[str]
