"""Cost by project, user and model, beside the cost of the hours that nobody held."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from gputally.base import KINDS, STATES, Kind
from gputally.cost import Charge, CostLine, Costs
from gputally.periods import HOUR, moment_of
from gputally_core.money import rounded_parts, total
from gputally_query.history.cost.held import Priced, holders_question, priced, states_question
from gputally_query.history.cost.prices import PriceList
from gputally_query.history.scope import HistoryQuery
from gputally_runtime.messaging.history_requests import Sums, Table

_NOT_HELD = {
    "idle": ("free", "reserved"),
    "stranded": ("stranded",),
    "unavailable": ("unavailable",),
    "unknown": ("unknown",),
}
Key = TypeVar("Key", bound=Hashable)


def cost_questions(query: HistoryQuery, prices: PriceList) -> list[Sums]:
    edges = prices.cut([query.start, query.end])
    return [holders_question(query, edges), states_question(query, edges)]


def costs_of(query: HistoryQuery, prices: PriceList, tables: Sequence[Table], top: int) -> Costs:
    held, states = (list(priced(prices, *pair)) for pair in zip(cost_questions(query, prices), tables, strict=True))
    places = prices.settings.decimals
    not_held = {name: [row for row in states if row.state in among] for name, among in _NOT_HELD.items()}
    return Costs(
        currency=prices.currency,
        decimals=places,
        held=_lines([({"name": "held"}, held)], places)[0],
        by_project=_ranked(_grouped(held, lambda row: row.project), top, places),
        by_user=_ranked(_grouped(held, lambda row: row.user), top, places),
        by_model=_ranked(_grouped(held, lambda row: row.model), len(held), places),
        charges=_charges(held, places),
        not_held=[]
        if query.scope.is_about_holders
        else _lines([({"name": name}, rows) for name, rows in not_held.items() if rows], places),
    )


def _grouped(rows: Iterable[Priced], key: Callable[[Priced], Key]) -> dict[Key, list[Priced]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _ranked(groups: dict[Any, list[Priced]], top: int, places: int) -> list[CostLine]:
    """The dearest first, and one last line for all that do not fit."""

    def order(name: str | None) -> tuple[int, int, str]:
        rows = groups[name]
        return -(total(row.cost for row in rows) or 0), -sum(row.unit_us for row in rows), name or ""

    names = sorted(groups, key=order)
    lines: list[tuple[dict[str, Any], list[Priced]]] = [({"name": name}, groups[name]) for name in names[:top]]
    if rest := names[top:]:
        lines.append(({"name": None, "others": len(rest)}, [row for name in rest for row in groups[name]]))
    return _lines(lines, places)


def _lines(groups: list[tuple[dict[str, Any], list[Priced]]], places: int) -> list[CostLine]:
    costs = rounded_parts([total(row.cost for row in rows) for _, rows in groups], places)
    idle_costs = rounded_parts([total(row.idle_cost for row in rows) for _, rows in groups], places)
    return [
        CostLine(
            **naming,
            cost=cost,
            hours=_hours(rows),
            unpriced_hours=_hours(row for row in rows if not row.price),
            idle_cost=idle_cost,
        )
        for (naming, rows), cost, idle_cost in zip(groups, costs, idle_costs, strict=True)
    ]


def _hours(rows: Iterable[Priced]) -> dict[Kind, float]:
    sums = Counter[Kind]()
    for row in rows:
        sums[row.kind] += row.unit_us
    return {kind: sums[kind] / HOUR for kind in KINDS if kind in sums}


def _charges(held: list[Priced], places: int) -> list[Charge]:
    held = sorted(held, key=lambda r: (KINDS.index(r.kind), r.model, r.source, STATES.index(r.state), r.bucket))
    groups = _grouped(held, lambda row: (row.source, row.model, row.kind, row.state, row.price))
    costs = rounded_parts([total(row.cost for row in rows) for rows in groups.values()], places)
    return [
        Charge(
            source=source,
            model=model,
            kind=kind,
            state=state,
            gpu_hours=sum(row.unit_us for row in rows) / HOUR,
            per_hour=price.per_hour if price else None,
            rate_from=moment_of(price.start) if price and price.start is not None else None,
            cost=cost,
        )
        for ((source, model, kind, state, price), rows), cost in zip(groups.items(), costs, strict=True)
    ]
