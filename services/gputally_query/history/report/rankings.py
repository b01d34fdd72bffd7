"""The lists in a report: of users and projects, and of nodes."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from gputally.base import Kind
from gputally.periods import HOUR
from gputally.report import Entry, Evictions, Ranking, Utilisation
from gputally_core.wording import listed
from gputally_query.history.report.kinds import top_of_each_kind
from gputally_query.history.report.utilisation import Held, measured_uses
from gputally_runtime.messaging.history_requests import Row


@dataclass
class _Item:
    amount: float = 0
    whole: float = 0
    before: float | None = None
    details: set[str] = field(default_factory=set)


_Items = defaultdict[tuple[Kind, str | None, str | None], _Item]
"""By kind, source and name."""


def holder_rankings(held: list[Held], start: int, had_before: bool, top: int, idle_below: float) -> dict[str, Any]:
    now = [row for row in held if row.bucket == start]

    def ranked(state: str, column: str) -> Ranking:
        items: _Items = defaultdict(lambda: _Item(before=0 if had_before else None))
        wholes: dict[Kind, float] = defaultdict(float)
        for row in (row for row in held if row.state == state):
            item = items[row.kind, None, getattr(row, column)]
            if row.bucket == start:
                item.amount += row.unit_us
                wholes[row.kind] += row.unit_us
            else:
                item.before = (item.before or 0) + row.unit_us
        for (kind, _, _), item in items.items():
            item.whole = wholes[kind]
        return _ranking(items, top, f"{state} hours")

    idle: _Items = defaultdict(_Item)
    evicted = Counter[str]()
    for row in now:
        idle[row.kind, None, row.user].amount += row.idle_us
        idle[row.kind, None, row.user].whole += row.measured_us
        evicted[row.user or ""] += round(row.events)
    use = measured_uses(now, top)
    before = round(sum(row.events for row in held if row.bucket < start)) if had_before else None
    return {
        "users": ranked("allocated", "user"),
        "projects": ranked("allocated", "project"),
        "backfill_users": ranked("backfill", "user"),
        "backfill_projects": ranked("backfill", "project"),
        "utilisation": [Utilisation(**dict(total), idle_below_percent=100 * idle_below) for total in use.totals],
        "measured_use": use,
        "held_but_idle": _ranking(idle, top, "their measured hours"),
        "evictions": Evictions(count=evicted.total(), before=before, by_user=dict((+evicted).most_common(top))),
    }


def node_rankings(devices: list[Row], troubles: list[Row], top: int, too_short: list[str]) -> dict[str, Any]:
    active = {(source, node) for _, _, source, node, _, _, held, _ in devices if held}
    used = {(source, node, device) for _, _, source, node, device, _, held, _ in devices if held}
    known_of: dict[tuple[Any, ...], float] = defaultdict(float)
    nodes: _Items = defaultdict(_Item)
    gpus: _Items = defaultdict(_Item)
    for _, kind, source, node, device, model, _, known in devices:
        known_of[kind, source, node] += known
        known_of[kind,] += known
        if known and source not in too_short and (source, node, device) not in used:
            item = (gpus if (source, node) in active else nodes)[kind, source, node]
            item.amount += known
            item.details.add(device if (source, node) in active else model)
    reasons: _Items = defaultdict(_Item)
    by_state: dict[str, _Items] = {"unavailable": defaultdict(_Item), "stranded": defaultdict(_Item)}
    for _, kind, source, node, state, reason, amount in troubles:
        item = by_state[state][kind, source, node]
        item.amount, item.whole = item.amount + amount, known_of[kind, source, node]
        item.details.add(reason or "")
        if state == "unavailable":
            item = reasons[kind, None, reason]
            item.amount, item.whole = item.amount + amount, known_of[kind,]
            item.details.add(node)
    return {
        "too_short_for_inactivity": too_short,
        "inactive_nodes": _ranking(nodes, top),
        "inactive_gpus": _ranking(gpus, top),
        "unavailable_by_reason": _ranking(reasons, top, "known hours"),
        "unavailable_by_node": _ranking(by_state["unavailable"], top, "the node's known hours"),
        "stranded_by_node": _ranking(by_state["stranded"], top, "the node's known hours"),
    }


def _ranking(items: _Items, top: int, percent_of: str | None = None) -> Ranking:
    counted = sorted((pair for pair in items.items() if pair[1].amount), key=lambda p: (-p[1].amount, p[0][2] or ""))
    entries = [
        Entry(
            name=name,
            kind=kind,
            source=source,
            gpu_hours=item.amount / HOUR,
            detail=listed(sorted(item.details), 3),
            percent=100 * item.amount / item.whole if item.whole else None,
            before_hours=None if item.before is None else item.before / HOUR,
        )
        for (kind, source, name), item in top_of_each_kind(counted, lambda pair: pair[0][0], top)
    ]
    return Ranking(entries=entries, total=len(counted), percent_of=percent_of)
