"""Finds the rate that applies to some hours."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from gputally.periods import midnight, zone_named
from gputally_core.catalogue.models import Catalogue
from gputally_core.money import RATE_PLACES
from gputally_query.history.scope import named_by
from gputally_runtime.messaging.history_requests import Row
from gputally_runtime.settings import Settings
from gputally_runtime.settings.prices import Rate, demo_prices

_COLUMNS = ("state", "profile", "model", "memory_gb", "source", "kind")
"""Between two rates that name as many of these, the one that names the earlier wins."""
_ALWAYS = -(2**63)


class Price(NamedTuple):
    per_hour: Decimal
    billionths: int
    start: int | None


class _Rule(NamedTuple):
    conditions: dict[str, Any]
    price: Price

    @property
    def start(self) -> int:
        return _ALWAYS if self.price.start is None else self.price.start

    @property
    def rank(self) -> tuple[int, list[bool], int]:
        return len(self.conditions), [column in self.conditions for column in _COLUMNS], self.start


class PriceList:
    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        self.settings = demo_prices() if settings.demo and not settings.prices.rates else settings.prices
        self.currency = self.settings.currency if self.settings.rates else None
        # The site's own zone, so that a question in another does not move the day on which a price changed.
        zone = zone_named(settings.history.timezone)
        rules = [
            _Rule(
                _conditions(rate, catalogue),
                Price(
                    rate.per_hour,
                    int(rate.per_hour.scaleb(RATE_PLACES)),
                    midnight(rate.start, zone) if rate.start else None,
                ),
            )
            for rate in self.settings.rates
        ]
        self._rules = sorted(rules, key=lambda rule: rule.rank)[::-1]
        self.columns = [column for column in _COLUMNS if any(column in rule.conditions for rule in rules)]
        """What hours must be told apart by, before they can be priced."""

    def cut(self, edges: list[int]) -> list[int]:
        """Adds the moments at which a rate changes, so that each bucket has one price."""
        return sorted({*edges, *(rule.start for rule in self._rules if edges[0] < rule.start < edges[-1])})

    def finder(self, by: Sequence[str]) -> Callable[[Row], Price | None]:
        """For the rows of a sum whose edges are `cut`, and whose `by` has all of `columns`."""
        positions = [0, *(by.index(column) + 1 for column in self.columns)]

        @cache
        def price(moment: int, *values: Any) -> Price | None:
            unit = {column: _comparable(column, value) for column, value in zip(self.columns, values, strict=True)}
            fitting = (rule for rule in self._rules if rule.start <= moment and rule.conditions.items() <= unit.items())
            return next((rule.price for rule in fitting), None)

        return lambda row: price(*[row[position] for position in positions])


def _conditions(rate: Rate, catalogue: Catalogue) -> dict[str, Any]:
    """A rate is for whole GPUs unless it says otherwise: a seventh of an A100 does not cost what an A100 does."""
    named = named_by(rate.model, catalogue) if rate.model else {}
    named |= rate.model_dump(include={*_COLUMNS} - {"model"}, exclude_none=True)
    named.setdefault("kind", "partition" if "profile" in named else "whole")
    if named["kind"] == "partition":
        named.pop("memory_gb", None)
    return {column: _comparable(column, value) for column, value in named.items()}


def _comparable(column: str, value: Any) -> Any:
    return value.lower() if value and column in ("model", "profile") else value
