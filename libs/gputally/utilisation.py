"""`/v1/history/utilisation`: how much jobs used the GPUs that they held."""

from pydantic import Field

from gputally.base import AnyKind, Message
from gputally.history import Answer


class MeasuredUse(Message):
    name: str | None = Field(description="A user or a project; null where the source names none, and for a total")
    kind: AnyKind
    held_hours: float
    measured_hours: float = Field(description="The held hours in which use was measured")
    mean_percent: float = Field(description="Of measured hours")
    idle_hours: float = Field(description="The measured hours in which the GPUs were not in use")


class MeasuredUses(Message):
    """Only those with measured hours are listed: by kind, and the most idle hours first.

    The first kind has `top` entries, and the others a quarter as many.
    """

    totals: list[MeasuredUse] = Field(default_factory=list, description="One for each kind of unit")
    by_user: list[MeasuredUse] = Field(default_factory=list)
    by_project: list[MeasuredUse] = Field(default_factory=list)


class UtilisationAnswer(MeasuredUses, Answer):
    pass
