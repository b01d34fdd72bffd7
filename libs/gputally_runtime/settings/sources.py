"""Where a source is."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, create_model, field_validator, model_validator

from gputally_core.rules import Section
from gputally_core.wording import listed
from gputally_runtime.settings.telemetry import PrometheusAddress
from gputally_schedulers.table import SCHEDULERS

_TYPE_OF_FIELD = {field: name for name, scheduler in SCHEDULERS.items() for field in scheduler.address.model_fields}

if TYPE_CHECKING:

    class _Addresses(Section):
        def __getattr__(self, field: str) -> Any: ...

else:
    _Addresses = create_model("Addresses", __base__=tuple(scheduler.address for scheduler in SCHEDULERS.values()))


class SourceSpec(_Addresses):
    """Beside these fields it has those of each scheduler's `address`."""

    name: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")
    type: str
    files: list[str] = Field([], description="Saved dumps, instead of a live scheduler; - is standard input")
    prometheus: PrometheusAddress | None = Field(
        None, description="The Prometheus with its GPU metrics: a URL, or a table of options"
    )

    @model_validator(mode="before")
    @classmethod
    def _infer_type(cls, given: object) -> object:
        if isinstance(given, dict) and "type" not in given:
            fields = sorted(given.keys() & _TYPE_OF_FIELD.keys(), key=lambda field: not given[field])
            return {**given, "type": _TYPE_OF_FIELD[fields[0]]} if fields else given
        return given

    @field_validator("type")
    @classmethod
    def _is_a_scheduler(cls, name: str) -> str:
        if name not in SCHEDULERS:
            raise ValueError(f"must be one of {listed(list(SCHEDULERS), 10)}")
        return name

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        live = [field for field in _TYPE_OF_FIELD if getattr(self, field)]
        if live and self.files:
            raise ValueError(f"give `{live[0]}` or `files`, not both")
        if foreign := [field for field in live if _TYPE_OF_FIELD[field] != self.type]:
            raise ValueError(f"`{foreign[0]}` does not belong to a source of type {self.type}")
        return self
