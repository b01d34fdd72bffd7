"""GPU-hours by any choice of dimensions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from itertools import chain
from typing import Any

from gputally.base import KINDS, STATES, TIERS, Kind
from gputally.errors import InputError
from gputally.history import DIMENSIONS, MOST_ROWS, MOST_STEPS, Share, Totals, Usage, UsageQuestion
from gputally.periods import HOUR, edges, local, midnights, month_starts
from gputally_core.money import Exact, rounded, rounded_parts, total
from gputally_query.history.cost.prices import PriceList
from gputally_query.history.databases import Replies
from gputally_query.history.recording import Recording
from gputally_query.history.responses import Written, csv_file, json_with_rows
from gputally_query.history.scope import OF_HOLDERS, HistoryQuery, next_page
from gputally_runtime.messaging.history_requests import Row, Sums, Topic

_ORDERS: dict[str, tuple[str, ...]] = {"kind": KINDS, "state": STATES, "tier": TIERS}
_COST_PLACES = 6
Key = tuple[Any, ...]


@dataclass
class UsagePlan:
    question: UsageQuestion
    by: list[str]
    columns: list[str]
    """The dimensions of the answer's rows."""
    of_holders: bool
    sums: list[Sums]
    """The first gives the totals, and the last the rows."""


def dimensions_in(question: UsageQuestion) -> list[str]:
    names = list(dict.fromkeys(name for part in question.by.lower().split(",") if (name := part.strip())))
    for name in names:
        if name not in DIMENSIONS:
            near = get_close_matches(name, DIMENSIONS, n=1)
            hint = f"did you mean {near[0]}? Choose" if near else "choose"
            raise InputError(f"by: {name[:40]!r} is not a dimension; {hint} from {', '.join(DIMENSIONS)}")
    return names


def plan_usage(query: HistoryQuery, prices: PriceList, question: UsageQuestion, by: list[str]) -> UsagePlan:
    scope = query.scope
    narrowed = {name: value for name in ("state", "reason") if (value := getattr(question, name))}
    of_holders = scope.is_about_holders or any(name in by for name in OF_HOLDERS)
    columns = ["kind", *(name for name in by if name != "kind")]
    # Held units have no reason.
    stored = [name for name in columns if name not in ("day", "month") and not (of_holders and name == "reason")]
    stored += [name for name in prices.columns if name not in stored]
    if of_holders and "reason" in narrowed:
        raise InputError("reason: a held GPU has none, so leave out `reason`, or `user` and `project`")
    whole, buckets = [query.start, query.end], prices.cut(calendar_edges(query, by))
    asked = [Sums("state", whole, ["kind", "state", "source"], ["unit_us", "offered_us"], scope.unit_filters)]
    if of_holders or narrowed:
        topic: Topic = "holder" if of_holders else "state"
        asked.append(Sums(topic, buckets, stored, ["unit_us"], scope.filters | narrowed))
    else:
        # One pass gives the rows and the totals.
        stored = list(dict.fromkeys([*stored, "source", *["state"] * ("node" not in by)]))
        last = Sums("state", buckets, stored, ["unit_us", "offered_us"], scope.filters)
        asked = [last] if "state" in stored else [*asked, last]
    return UsagePlan(question, by, columns, of_holders, asked)


def write_usage(query: HistoryQuery, prices: PriceList, plan: UsagePlan, offset: int, replies: Replies) -> Written:
    """`replies` answer the plan's sums, and then `Observed`."""
    *tables, observed = query.tables(replies)
    state, source = (plan.sums[0].by.index(name) + 1 for name in ("state", "source"))
    recorded = Recording(query, observed, (row[source] for row in tables[0].rows)).share((query.start, query.end))
    totals = [
        Totals(**totals_of(kind, ((row[state], row[-2], row[-1]) for row in tables[0].rows if row[1] == kind)))
        for kind in KINDS
        if any(row[1] == kind for row in tables[0].rows)
    ]
    rows, cost = _merged(query, prices, tables[-1].rows, plan.sums[-1].by, plan.columns)
    names = [*plan.columns, "gpu_hours", *(("cost", "unpriced_hours") if prices.currency else ())]
    end = offset + plan.question.limit
    answer = Usage(
        **query.heading(),
        recorded=recorded,
        by=plan.by,
        basis="holders" if plan.of_holders else "states",
        rows=[],
        totals=totals,
        currency=prices.currency,
        total_cost=cost,
        total_rows=len(rows),
        next=next_page(query, end, len(rows)),
    )
    if plan.question.format == "csv":
        return csv_file("-".join(["usage-by", *(plan.by or ["kind"])]), answer, chain([names], rows))
    return json_with_rows(answer, names, rows[offset:end])


def calendar_edges(query: HistoryQuery, by: list[str]) -> list[int]:
    if "day" not in by and "month" not in by:
        return [query.start, query.end]
    unit, marks = ("days", midnights) if "day" in by else ("months", month_starts)
    found = edges(query.start, query.end, marks(query.start, query.scope.zone), MOST_STEPS)
    if found is None:
        raise InputError(f"the answer would be too large: the period has over {MOST_STEPS:,} {unit}; shorten it")
    return found


def _merged(
    query: HistoryQuery, prices: PriceList, rows: list[Row], stored: list[str], columns: list[str]
) -> tuple[list[Key], Decimal | None]:
    """The rows of the answer, and their total cost. It empties `rows` as it goes, since both are large."""
    days = {bucket: local(bucket, query.scope.zone).date().isoformat() for bucket in {row[0] for row in rows}}
    calendar = {bucket: (day, day[:7], None) for bucket, day in days.items()}
    places = {name: place for place, name in enumerate(("day", "month", "reason", "bucket", *stored))}
    positions, price_of = [places[name] for name in columns], prices.finder(stored)
    spent: dict[Key, float] = defaultdict(float)
    unpriced: dict[Key, float] = defaultdict(float)
    costs: dict[Key, Exact] = defaultdict(int)
    while rows:
        row = rows.pop()
        values, unit_us = (*calendar[row[0]], *row), row[len(stored) + 1]
        key = tuple([values[position] for position in positions])
        spent[key] += unit_us
        if prices.currency and (price := price_of(row)):
            costs[key] += round(unit_us) * price.billionths
        elif prices.currency:
            unpriced[key] += unit_us
    if len(spent) > MOST_ROWS:
        raise InputError(f"the answer would have over {MOST_ROWS:,} rows; ask for fewer dimensions, or add a filter")
    keys = _in_order([key for key, unit_us in spent.items() if unit_us], columns)
    if not prices.currency:
        return [(*key, spent[key] / HOUR) for key in keys], None
    parts = rounded_parts([costs.get(key) for key in keys], _COST_PLACES)
    return [
        (*key, spent[key] / HOUR, None if cost is None else float(cost), unpriced.get(key, 0) / HOUR)
        for key, cost in zip(keys, parts, strict=True)
    ], rounded(total(costs.values()), _COST_PLACES)


def _in_order(keys: list[Key], columns: list[str]) -> list[Key]:
    """By each column in turn, with nulls last. Whole gigabytes lose their `.0`."""
    ranks = []
    for position, name in enumerate(columns):
        values = {key[position] for key in keys} - {None}
        if name == "memory_gb":
            plain = {value: int(value) if value == int(value) else value for value in values}
            keys = [(*key[:position], plain.get(key[position]), *key[position + 1 :]) for key in keys]
        ranks.append({value: rank for rank, value in enumerate((*(_ORDERS.get(name) or sorted(values)), None))})

    def place(key: Key) -> int:
        """One number, since those sort much faster than tuples, and the sort holds up every other request."""
        number = 0
        for value, rank in zip(key, ranks, strict=True):
            number = number * len(rank) + rank[value]
        return number

    return sorted(keys, key=place)


def totals_of(kind: Kind, parts: Iterable[tuple[str, float, float]]) -> Mapping[str, Any]:
    """The fields of `Totals`, from each state's microseconds and those of them that were on offer to backfill."""
    spent, offered = dict.fromkeys(map(str, STATES), 0.0), 0.0
    for state, amount, on_offer in parts:
        spent[state] += amount
        offered += on_offer
    capacity = sum(spent.values())
    known = capacity - spent["unknown"]

    def share(amount: float, of: str, whole: float) -> Share:
        return Share(percent=100 * amount / whole if whole else None, of=of, of_hours=whole / HOUR)

    return {
        "kind": kind,
        "total_hours": capacity / HOUR,
        "known_hours": known / HOUR,
        "hours": {state: amount / HOUR for state, amount in spent.items()},
        "backfill_available_hours": offered / HOUR,
        "coverage": share(known, "total_hours", capacity),
        "allocated": share(spent["allocated"], "known_hours", known),
        "in_use": share(spent["allocated"] + spent["backfill"], "known_hours", known),
    }
