"""What a GPU-hour costs."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, field_validator, model_validator

from gputally.base import Kind, State
from gputally.history import Lower
from gputally_core.money import RATE_PLACES
from gputally_core.rules import Section

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=400)]


def _day(given: object) -> object:
    """A month stands for its first day. A bare number would be read as seconds since 1970."""
    if isinstance(given, int | float):
        raise ValueError("write a date, such as 2027-01-01")
    return f"{given}-01" if isinstance(given, str) and len(given) == len("2027-01") else given


class Rate(Section):
    model_config = ConfigDict(serialize_by_alias=True, coerce_numbers_to_str=True)

    per_hour: Decimal = Field(ge=0, le=10**9, decimal_places=RATE_PLACES)
    model: Name | None = None
    kind: Annotated[Kind | None, Lower] = None
    profile: Annotated[Name | None, Lower] = None
    source: Name | None = None
    state: Annotated[State | None, Lower] = None
    start: Annotated[date | None, BeforeValidator(_day)] = Field(None, alias="from")

    @field_validator("model")
    @classmethod
    def _is_one_model(cls, model: str | None) -> str | None:
        if model and "," in model:
            raise ValueError("give each model a rate of its own")
        return model


class PriceSettings(Section):
    currency: Annotated[str, StringConstraints(to_upper=True)] = Field(
        "USD", pattern="^[A-Za-z]{3}$", description="The three-letter code of the rates' currency"
    )
    rates: list[Rate] = Field(
        [],
        max_length=1000,
        description="Each has `per_hour`, and may have `model`, `kind`, `profile`, `source`, `state` and `from`. "
        "See [Cost](cost.md)",
    )
    decimals: int = Field(2, ge=0, le=6, description="The decimal places of money in reports and on the dashboard")
    provider: Name = Field("gputally", description="Your site's name in a FOCUS file")

    @model_validator(mode="after")
    def _rates_are_distinct(self) -> Self:
        seen: dict[str, int] = {}
        for number, rate in enumerate(self.rates, 1):
            if (first := seen.setdefault(rate.model_dump_json(exclude={"per_hour"}).upper(), number)) != number:
                raise ValueError(
                    f"rates {first} and {number} apply to the same hours; give the later one a `from` date"
                )
        return self


def demo_prices() -> PriceSettings:
    """Made up. The RTX 2080 Ti has no rate, to show unpriced hours."""
    whole = {"H100": "2.50", "A100-80GB": "1.60", "A100": "1.20", "MI300X": "2.20", "L40S": "0.90", "L40": "0.80"}
    whole |= {"H200": "3.20", "A40": "0.60"}
    rates = [
        *({"model": model, "per_hour": rate} for model, rate in whole.items()),
        *({"model": model, "state": "backfill", "per_hour": Decimal(rate) / 5} for model, rate in whole.items()),
        {"kind": "partition", "per_hour": "0.25"},
        {"kind": "fractional", "per_hour": "0.08"},
    ]
    return PriceSettings.model_validate({"rates": rates, "provider": "Simulated site"})
