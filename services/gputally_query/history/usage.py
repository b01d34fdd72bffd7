"""GPU-hours by any choice of dimensions."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from gputally.base import KINDS, STATES, TIERS, Kind
from gputally.errors import InputError
from gputally.history import DIMENSIONS, MOST_ROWS, MOST_STEPS, Share, Totals, UsageQuestion
from gputally.periods import HOUR, edges, local, midnights, month_starts
from gputally_query.history.recording import Recording
from gputally_query.history.scope import HistoryQuery
from gputally_runtime.messaging.history_requests import Observed, Row, Sums, Topic

_OF_HOLDERS = {"user", "project"}
_ORDERS: dict[str, tuple[str, ...]] = {"kind": KINDS, "state": STATES, "tier": TIERS}


@dataclass
class Hours:
    columns: list[str]
    rows: list[tuple[Any, ...]]
    """In order; the hours are last."""
    of_holders: bool
    totals: list[Totals]
    recorded: Share


def dimensions_in(question: UsageQuestion) -> list[str]:
    names = list(dict.fromkeys(name for part in question.by.lower().split(",") if (name := part.strip())))
    for name in names:
        if name not in DIMENSIONS:
            near = get_close_matches(name, DIMENSIONS, n=1)
            hint = f"did you mean {near[0]}? Choose" if near else "choose"
            raise InputError(f"by: {name[:40]!r} is not a dimension; {hint} from {', '.join(DIMENSIONS)}")
    return names


async def hours_by(query: HistoryQuery, question: UsageQuestion, by: list[str]) -> Hours:
    scope = query.scope
    narrowed = {name: value for name in ("state", "reason", "user", "project") if (value := getattr(question, name))}
    of_holders = bool(_OF_HOLDERS & {*by, *narrowed})
    columns = ["kind", *(name for name in by if name != "kind")]
    # Held units have no reason.
    stored = [name for name in columns if name not in ("day", "month") and not (of_holders and name == "reason")]
    if of_holders and "reason" in narrowed:
        raise InputError("reason: a held GPU has none, so leave out `reason`, or `user` and `project`")
    whole = [query.start, query.end]
    asked = [Sums("state", whole, ["kind", "state", "source"], ["unit_us", "offered_us"], scope.filters)]
    if of_holders or narrowed:
        topic: Topic = "holder" if of_holders else "state"
        asked.append(Sums(topic, _edges(query, by), stored, ["unit_us"], scope.filters | narrowed))
    else:
        # One pass gives the rows and the totals.
        stored = list(dict.fromkeys([*stored, "source", *["state"] * ("node" not in by)]))
        last = Sums("state", _edges(query, by), stored, ["unit_us", "offered_us"], scope.filters)
        asked = [last] if "state" in stored else [*asked, last]
    *tables, observed = await query.ask(*asked, Observed(*whole))
    state, source = (asked[0].by.index(name) + 1 for name in ("state", "source"))
    recorded = Recording(query, observed, (row[source] for row in tables[0].rows)).share((query.start, query.end))
    by_kind: dict[Kind, list[tuple[str, float, float]]] = defaultdict(list)
    for row in tables[0].rows:
        by_kind[row[1]].append((row[state], row[-2], row[-1]))
    totals = [Totals(**totals_of(kind, by_kind[kind])) for kind in KINDS if kind in by_kind]
    rows = await asyncio.to_thread(_merged, query, tables[-1].rows, stored, columns)
    return Hours(columns, rows, of_holders, totals, recorded)


def _edges(query: HistoryQuery, by: list[str]) -> list[int]:
    if "day" not in by and "month" not in by:
        return [query.start, query.end]
    unit, marks = ("days", midnights) if "day" in by else ("months", month_starts)
    found = edges(query.start, query.end, marks(query.start, query.scope.zone), MOST_STEPS)
    if found is None:
        raise InputError(f"the answer would be too large: the period has over {MOST_STEPS:,} {unit}; shorten it")
    return found


def _merged(query: HistoryQuery, rows: list[Row], stored: list[str], columns: list[str]) -> list[tuple[Any, ...]]:
    days = {bucket: local(bucket, query.scope.zone).date().isoformat() for bucket in {row[0] for row in rows}}
    sums: dict[tuple[Any, ...], float] = defaultdict(float)
    for bucket, *values in rows:
        found: dict[str, Any] = dict(zip(stored, values, strict=False), day=days[bucket], month=days[bucket][:7])
        if found.get("memory_gb") is not None:
            found["memory_gb"] = whole_if_it_is(found["memory_gb"])
        sums[tuple(map(found.get, columns))] += values[len(stored)]
    if len(sums) > MOST_ROWS:
        raise InputError(f"the answer would have over {MOST_ROWS:,} rows; ask for fewer dimensions, or add a filter")

    def order(key: tuple[Any, ...]) -> list[tuple[bool, Any]]:
        return [
            (value is None, _ORDERS[name].index(value) if name in _ORDERS else value)
            for name, value in zip(columns, key, strict=True)
        ]

    return [(*key, sums[key] / HOUR) for key in sorted(sums, key=order) if sums[key]]


def whole_if_it_is(number: float) -> int | float:
    return int(number) if number == int(number) else number


def totals_of(kind: Kind, parts: Iterable[tuple[str, float, float]]) -> Mapping[str, Any]:
    """The fields of `Totals`, from each state's microseconds and those of them that were on offer to backfill."""
    spent, offered = dict.fromkeys(map(str, STATES), 0.0), 0.0
    for state, amount, on_offer in parts:
        spent[state] += amount
        offered += on_offer
    total = sum(spent.values())
    known = total - spent["unknown"]

    def share(amount: float, of: str, whole: float) -> Share:
        return Share(percent=100 * amount / whole if whole else None, of=of, of_hours=whole / HOUR)

    return {
        "kind": kind,
        "total_hours": total / HOUR,
        "known_hours": known / HOUR,
        "hours": {state: amount / HOUR for state, amount in spent.items()},
        "backfill_available_hours": offered / HOUR,
        "coverage": share(known, "total_hours", total),
        "allocated": share(spent["allocated"], "known_hours", known),
        "in_use": share(spent["allocated"] + spent["backfill"], "known_hours", known),
    }
