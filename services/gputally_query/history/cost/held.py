"""Hours, held or not, each with its price."""

from collections.abc import Iterator
from typing import NamedTuple

from gputally.base import Kind, State
from gputally_core.money import Exact
from gputally_query.history.cost.prices import Price, PriceList
from gputally_query.history.scope import HistoryQuery, unit_label
from gputally_runtime.messaging.history_requests import Sums, Table

_OF_UNITS = ["source", "kind", "model", "memory_gb", "profile", "state"]


class Priced(NamedTuple):
    bucket: int
    source: str
    kind: Kind
    model: str
    """With its memory or profile."""
    state: State
    price: Price | None
    unit_us: int
    user: str | None = None
    project: str | None = None
    measured_us: float = 0
    idle_us: float = 0

    @property
    def cost(self) -> Exact | None:
        return self.price and self.unit_us * self.price.billionths

    @property
    def idle_cost(self) -> Exact | None:
        if not (self.price and self.measured_us):
            return None
        # A period that cuts through stored measurements gets its share of them, which may exceed what was held.
        return round(self.idle_us * min(1, self.unit_us / self.measured_us)) * self.price.billionths


def holders_question(query: HistoryQuery, edges: list[int]) -> Sums:
    by, measures = [*_OF_UNITS, "user", "project"], ["unit_us", "measured_us", "idle_us"]
    return Sums("holder", edges, by, measures, query.scope.filters)


def states_question(query: HistoryQuery, edges: list[int]) -> Sums:
    return Sums("state", edges, _OF_UNITS, ["unit_us"], query.scope.unit_filters)


def priced(prices: PriceList, question: Sums, table: Table) -> Iterator[Priced]:
    """`table` answers `holders_question` or `states_question`."""
    price_of, amounts = prices.finder(question.by), len(question.by) + 1
    for row in table.rows:
        bucket, source, kind, model, memory_gb, profile, state, *holder = row[:amounts]
        unit_us, *measured = row[amounts:]
        if round(unit_us):
            label = unit_label(model, memory_gb, profile, kind)
            yield Priced(bucket, source, kind, label, state, price_of(row), round(unit_us), *holder, *measured)
