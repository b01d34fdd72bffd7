"""`/v1/cost`: what the GPU-hours of a period cost, and who used them."""

from typing import Literal

from pydantic import Field

from gputally.base import AnyKind, AnyState, Message, Time
from gputally.history import Answer, Filters, Money, Share, Text


class HolderFilters(Filters):
    user: Text | None = Field(None, description="Only the GPUs that this user's jobs held")
    project: Text | None = Field(None, description="Only the GPUs that this project's jobs held")
    top: int = Field(10, ge=1, le=1000, description="How many entries each list shows")


class CostQuestion(HolderFilters):
    """It covers all of the history unless `start` is given."""

    format: Literal["json", "focus"] = Field("json", description="`focus` is a FOCUS 1.2 file, as CSV")


class CostLine(Message):
    name: str | None = Field(description="Null where the source names no user or project, and for `others`")
    others: int = Field(0, description="If not 0, this line is the sum of so many that are not listed")
    cost: Money | None = Field(description="Of the hours that have a rate; null if none has")
    hours: dict[AnyKind, float]
    unpriced_hours: dict[AnyKind, float] = Field(description="The part of `hours` to which no rate applies")
    idle_cost: Money | None = Field(None, description="The part of `cost` that was held but idle; null if not measured")


class Charge(Message):
    """The held hours of one type of unit, in one state, at one rate."""

    source: str
    model: str = Field(description="As people say it: A100 80 GB")
    kind: AnyKind
    state: AnyState
    gpu_hours: float
    per_hour: Money | None
    rate_from: Time | None = Field(None, description="When this rate came into force, if it has a date")
    cost: Money | None


class Costs(Message):
    """Money is rounded to `decimals` places in such a way that each list of held hours adds up to `held`."""

    currency: str | None = Field(description="Null if no prices are set")
    decimals: int
    held: CostLine = Field(description="All that jobs held. Two jobs on one GPU both count")
    by_project: list[CostLine]
    by_user: list[CostLine]
    by_model: list[CostLine]
    charges: list[Charge]
    not_held: list[CostLine] = Field(
        description="`idle` (free or reserved), `stranded`, `unavailable` and `unknown`. Empty for a user or a project"
    )


class CostAnswer(Costs, Answer):
    recorded: Share | None = Field(None, description="How much of the period was recorded")
