"""One node's exact changes of state, and who held its units."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from gputally.base import STATES
from gputally.history import HolderSpan, StateSpan, Timeline
from gputally.periods import moment_of
from gputally_core.spans import Span, joined, without
from gputally_query.history.scope import LEFT_OUT, HistoryQuery
from gputally_runtime.messaging.history_requests import Intervals, Row

_HOLDER = ["holder", "kind", "state", "workload", "user", "project"]


async def timeline_of(query: HistoryQuery) -> Timeline:
    span, filters = (query.start, query.end), query.scope.filters
    states, holders = await query.ask(
        Intervals("state", *span, ["kind", "state", "reason", "units"], filters),
        Intervals("holder", *span, [*_HOLDER, "device", "units"], filters),
        if_thinned=LEFT_OUT,
    )
    evicted = {(row[3], row[1]) for row in holders.rows if row[2]}
    spans = [
        StateSpan(
            start=moment_of(start),
            end=moment_of(end),
            kind=kind,
            states={s: n for s in STATES if (n := sum(n for (state, _), n in counts.items() if state == s))},
            reasons=sorted({reason for _, reason in counts if reason}),
        )
        for (kind,), start, end, counts in _steady(states.rows, 1)
    ]
    gaps = joined((row[0], row[1]) for row in states.rows if row[4] == "unknown")
    held = [
        HolderSpan(
            start=moment_of(start),
            end=moment_of(end),
            **dict(zip(_HOLDER[1:], key[1:], strict=True)),
            units=counts.total(),
            devices=sorted(device for (device,) in counts),
            evicted=(key[0], end) in evicted,
        )
        for key, start, end, counts in _across(gaps, _steady(holders.rows, len(_HOLDER)))
    ]
    return Timeline(
        **query.heading(),
        source=filters["source"],
        node=filters["node"],
        spans=sorted(spans, key=lambda span: span.start),
        holders=sorted(held, key=lambda span: span.start),
        total_holders=len({row[3] for row in holders.rows}),
    )


Key = tuple[Any, ...]
_Steady = tuple[Key, int, int, Counter[Key]]


def _across(gaps: list[Span], spans: Iterable[_Steady]) -> list[_Steady]:
    """A job that held the same units just before a gap and just after it is one job, so its spans are joined."""
    found: list[_Steady] = []
    for key, start, end, counts in spans:
        if found and (found[-1][0], found[-1][3]) == (key, counts) and not any(without([(found[-1][2], start)], gaps)):
            start = found.pop()[1]
        found.append((key, start, end, counts))
    return found


def _steady(rows: list[Row], key_columns: int) -> Iterator[_Steady]:
    """For each value of the first columns, the longest spans over which the units of the others stay the same."""
    changes: dict[Key, dict[int, Counter[Key]]] = defaultdict(lambda: defaultdict(Counter))
    for start, end, _, *values, units in rows:
        key, what = tuple(values[:key_columns]), tuple(values[key_columns:])
        changes[key][start][what] += units
        changes[key][end][what] -= units
    for key, moments in changes.items():
        counts: Counter[Key] = Counter()
        for start, end in pairwise(sorted(moment for moment, change in moments.items() if any(change.values()))):
            counts = counts + moments[start]
            if counts:
                yield key, start, end, counts
