"""The vocabulary that every message shares."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
)
from pydantic_core import core_schema


@dataclass(frozen=True)
class MayGrow:
    """Marks an enumeration in an answer. A value that a later release adds is read as `read_as`, or else as it is."""

    read_as: str | None = None

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        later = core_schema.no_info_after_validator_function(
            lambda text: self.read_as or text, core_schema.str_schema()
        )
        as_text = core_schema.simple_ser_schema("str")
        return core_schema.union_schema([handler(source), later], mode="left_to_right", serialization=as_text)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema["choices"][0])


SourceType = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", description="The scheduler, such as kubernetes")]
SourceStatus = Literal["fresh", "degraded", "stale"]
Kind = Literal["whole", "partition", "fractional", "virtual"]
Tier = Literal["prioritized", "shared"]
State = Literal["free", "reserved", "stranded", "allocated", "backfill", "unavailable", "unknown"]

AnyKind = Annotated[Kind, MayGrow()]
AnyTier = Annotated[Tier, MayGrow()]
AnyState = Annotated[State, MayGrow()]
AnyStatus = Annotated[SourceStatus, MayGrow("degraded")]

KINDS: tuple[Kind, ...] = get_args(Kind)
TIERS: tuple[Tier, ...] = get_args(Tier)
STATES: tuple[State, ...] = get_args(State)
FIRST_SOURCE_TYPES = ("kubernetes", "htcondor")
"""The only ones that the client of release 0.1 can read."""
UNKNOWN_MODEL = "unknown"

STATE_MEANINGS: dict[State, str] = {
    "free": "Idle, and an ordinary job could take it now.",
    "reserved": "Idle, but kept for its owners or promised to a waiting job.",
    "stranded": "Idle, but too little CPU, memory or room for jobs is left beside it.",
    "allocated": "Held by ordinary work.",
    "backfill": "Held by work that will be evicted on demand.",
    "unavailable": "Nobody can have it: unhealthy, cordoned, draining or offline.",
    "unknown": "There is no current evidence that it is idle.",
}

Time = Annotated[AwareDatetime, AfterValidator(lambda time: time.astimezone(UTC))]
Count = Annotated[int, Field(ge=0)]
Gigabytes = int | float


def utc_now() -> datetime:
    return datetime.now(UTC)


class Message(BaseModel):
    """A JSON body. Unknown fields are ignored, so that a later release can add some."""

    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True, allow_inf_nan=False)


class UnitType(Message):
    """What a scheduler hands out."""

    vendor: str = "unknown"
    model: str = Field(UNKNOWN_MODEL, description="Upper case, without vendor, form factor or memory: A100, L40S")
    memory_gb: Gigabytes | None = Field(None, description="The advertised memory of one unit")
    kind: AnyKind = "whole"
    profile: str | None = Field(None, description="A partition's profile, such as 1g.10gb")

    @property
    def label(self) -> str:
        """The type as people say it: "A100 80 GB", "A100 1g.10gb", "T4 16 GB (fractional)"."""
        model = "unknown model" if self.model == UNKNOWN_MODEL else self.model
        size = self.profile or (f"{self.memory_gb:g} GB" if self.memory_gb else "")
        kind = "" if self.kind == "whole" or (self.profile and self.kind == "partition") else f"({self.kind})"
        return " ".join(part for part in (model, size, kind) if part)
