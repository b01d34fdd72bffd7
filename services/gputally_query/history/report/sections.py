"""Gathers the sections of a report."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gputally.base import KINDS, Kind
from gputally.findings import SEVERITIES
from gputally.history import IDLE_BELOW, Totals
from gputally.periods import DAY, HOUR, moment_of, period_before
from gputally.report import (
    COMPARABLE_PERCENT,
    Entry,
    Evictions,
    FindingSummary,
    Ranking,
    Report,
    Sections,
    Use,
    Utilisation,
    Waiting,
)
from gputally_core.spans import Span
from gputally_core.wording import listed
from gputally_query.history.cost.breakdown import cost_questions, costs_of
from gputally_query.history.cost.prices import PriceList
from gputally_query.history.recording import Recording, time_in
from gputally_query.history.scope import HistoryQuery, unit_label
from gputally_query.history.series import Axis, history_of, history_questions
from gputally_query.history.usage import totals_of
from gputally_query.history.waiting import mean_wanted, waiting_filters
from gputally_runtime.messaging.history_requests import Observed, Row, Sums

_STEPS = 62
_TO_BE_INACTIVE = DAY
"""A node is not called inactive on less than this, or than half of a shorter period."""


class _State(NamedTuple):
    bucket: int
    source: str
    kind: Kind
    model: str
    memory_gb: float | None
    profile: str | None
    memory_band: str | None
    tier: str
    owner_class: str | None
    state: str
    unit_us: float
    offered_us: float

    @property
    def label(self) -> str:
        return unit_label(self.model, self.memory_gb, self.profile)


class _Held(NamedTuple):
    bucket: int
    kind: Kind
    state: str
    user: str | None
    project: str | None
    unit_us: float
    measured_us: float
    busy_us: float
    idle_us: float
    events: float


@dataclass
class _Item:
    amount: float = 0
    whole: float = 0
    before: float | None = None
    details: set[str] = field(default_factory=set)


_Items = defaultdict[tuple[Kind, str | None, str | None], _Item]
"""By kind, source and name."""


async def report_of(query: HistoryQuery, prices: PriceList, top: int) -> Report:
    start, end, filters = query.start, query.end, query.scope.unit_filters
    before, now = (period_before(start, end, query.scope.zone), start), (start, end)
    both, this = [*before, end], [*now]
    axis = Axis(query, None, _STEPS)
    troubled = {**filters, "state": ["unavailable", "stranded"]}
    located = {name: value for name, value in filters.items() if name in ("source", "node")}
    queued = await waiting_filters(query, (before[0], end))
    of_site = not query.scope.is_about_holders
    of_cost = cost_questions(query, prices) if prices.currency or not of_site else []
    state_sums, held_sums, devices, troubles, wanted, waits, findings, observed, *rest = await query.ask(
        Sums("state", both, [*_State._fields[1:-2]], [*_State._fields[-2:]], filters),
        Sums("holder", both, [*_Held._fields[1:5]], [*_Held._fields[5:]], query.scope.filters),
        Sums("state", this, ["kind", "source", "node", "device", "model"], ["held_us", "known_us"], filters),
        Sums("state", this, ["kind", "source", "node", "state", "reason"], ["unit_us"], troubled),
        Sums("waiting", both, ["kind", "source"], ["unit_us"], queued),
        Sums("waiting", this, ["kind", "waited"], ["events"], queued),
        Sums("finding", this, ["severity", "code", "source", "node"], ["open_us"], located),
        Observed(before[0], end),
        *of_cost,
        *history_questions(query, axis, queued),
    )
    costs, series = rest[: len(of_cost)], rest[len(of_cost) :]
    if not of_site:
        # Nodes and their states belong to no user or project.
        devices.rows, troubles.rows, findings.rows = [], [], []

    def build() -> Report:
        states = [_State(*row) for row in state_sums.rows]
        sources = sorted({row.source for row in states if row.bucket == start})
        recording = Recording(query, observed, [*(row.source for row in states), *(row[2] for row in wanted.rows)])
        compared = _are_alike(recording, before, now) and any(row.bucket < start for row in states)
        first = before[0] if compared else start
        briefly = [s for s in sources if time_in(now, recording.spans[s]) < min(_TO_BE_INACTIVE, (end - start) / 2)]
        queue_known = any(time_in(now, spans) for spans in recording.queues.values())
        waiting = _waiting([row for row in wanted.rows if row[0] >= first], waits.rows, now, recording)
        sections = Sections(
            before_start=moment_of(before[0]),
            before_recorded=recording.share(before),
            compared=compared,
            **_uses([row for row in states if row.bucket >= first and of_site], start),
            **_holders([_Held(*row) for row in held_sums.rows if row[0] >= first], start, compared, top),
            **_nodes(devices.rows, troubles.rows, top, briefly),
            queue_known=queue_known,
            waiting=list(waiting) if queue_known else [],
            findings=_findings(findings.rows),
            cost=costs_of(query, prices, costs, top) if costs else None,
        )
        history = history_of(query, axis, series)
        return Report(
            **query.heading(),
            sources=sources,
            filters={
                name: f"{v:g}" if isinstance(v, float) else str(v) for name, v in sorted(query.scope.filters.items())
            },
            recorded=history.recorded,
            recorded_by_source={source: recording.share(now, source) for source in sources},
            sections=sections,
            history=history if of_site else history.model_copy(update={"series": []}),
        )

    return await asyncio.to_thread(build)


def _are_alike(recording: Recording, *periods: Span) -> bool:
    """Each source must have been recorded for nearly all of both periods, or for none of either."""
    shares = [[recording.share(period, name).percent or 0 for period in periods] for name in recording.sources]
    return any(map(any, shares)) and all(min(each) >= COMPARABLE_PERCENT for each in shares if any(each))


def _uses(states: list[_State], start: int) -> dict[str, Any]:
    def grouped(name_of: Callable[[_State], str], by_name: bool = False) -> list[Use]:
        groups: dict[tuple[Kind, str], list[_State]] = defaultdict(list)
        for row in states:
            groups[row.kind, name_of(row)].append(row)
        uses = []
        for (kind, name), rows in groups.items():
            now, before = ([row for row in rows if (row.bucket == start) == current] for current in (True, False))
            allocated = Counter[str]()
            for row in now:
                allocated[row.tier] += int(row.unit_us) * (row.state == "allocated")
            if now:
                use = Use(
                    **totals_of(kind, (row[-3:] for row in now)),
                    name=name,
                    prioritized_hours=allocated["prioritized"] / HOUR,
                    shared_hours=allocated["shared"] / HOUR,
                    before=Totals(**totals_of(kind, (row[-3:] for row in before))) if before else None,
                )
                uses.append(use)
        return sorted(uses, key=lambda use: (KINDS.index(use.kind), 0 if by_name else -use.total_hours, use.name))

    return {
        "overall": grouped(lambda row: row.kind),
        "by_tier": grouped(lambda row: row.tier, by_name=True),
        "by_model": grouped(lambda row: row.label),
        "by_memory_band": grouped(lambda row: f"{row.memory_band} GB" if row.memory_band else "unknown", by_name=True),
        "by_owner_class": grouped(lambda row: row.owner_class or "none") if any(r.owner_class for r in states) else [],
    }


def _holders(held: list[_Held], start: int, had_before: bool, top: int) -> dict[str, Any]:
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
    utilisation = [
        Utilisation(
            kind=kind,
            held_hours=sum(row.unit_us for row in rows) / HOUR,
            measured_hours=measured / HOUR,
            mean_percent=100 * sum(row.busy_us for row in rows) / measured,
            idle_hours=sum(row.idle_us for row in rows) / HOUR,
            idle_below_percent=100 * IDLE_BELOW,
        )
        for kind in KINDS
        for rows in [[row for row in now if row.kind == kind]]
        if (measured := sum(row.measured_us for row in rows))
    ]
    before = round(sum(row.events for row in held if row.bucket < start)) if had_before else None
    return {
        "users": ranked("allocated", "user"),
        "projects": ranked("allocated", "project"),
        "backfill_users": ranked("backfill", "user"),
        "backfill_projects": ranked("backfill", "project"),
        "utilisation": utilisation,
        "held_but_idle": _ranking(idle, top, "their measured hours"),
        "evictions": Evictions(count=evicted.total(), before=before, by_user=dict((+evicted).most_common(top))),
    }


def _nodes(devices: list[Row], troubles: list[Row], top: int, too_short: list[str]) -> dict[str, Any]:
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
    """Kinds are never compared, so each has its own list: `top` long for the first, and shorter for the rest."""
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
        for position, each in enumerate(sorted({pair[0][0] for pair in counted}, key=KINDS.index))
        for (kind, source, name), item in [p for p in counted if p[0][0] == each][: -(-top // 4) if position else top]
    ]
    return Ranking(entries=entries, total=len(counted), percent_of=percent_of)


def _waiting(wanted: list[Row], waits: list[Row], period: Span, recording: Recording) -> Iterator[Waiting]:
    for kind in KINDS:
        by_source = {source: amount for bucket, each, source, amount in wanted if (bucket, each) == (period[0], kind)}
        now, before = sum(by_source.values()), sum(row[3] for row in wanted if row[1] == kind and row[0] < period[0])
        left = sorted((seconds, round(jobs)) for _, each, seconds, jobs in waits if each == kind and jobs)
        if now:
            yield Waiting(
                kind=kind,
                gpu_hours=now / HOUR,
                before_hours=before / HOUR or None,
                mean_gpus=mean_wanted(recording, period, by_source),
                jobs_left=sum(jobs for _, jobs in left),
                median_seconds=_quantile(left, 0.5),
                p90_seconds=_quantile(left, 0.9),
                longest_seconds=_quantile(left, 1),
            )


def _quantile(counts: list[tuple[float, int]], share: float) -> float | None:
    needed = share * sum(count for _, count in counts)
    for value, count in counts:
        if (needed := needed - count) <= 0:
            return value
    return None


def _findings(rows: Iterable[Row]) -> list[FindingSummary]:
    found: dict[tuple[Any, str, str], dict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    for _, severity, code, source, node, amount in rows:
        found[severity, code, source][node] += amount
    summaries = [
        FindingSummary(
            code=code,
            severity=severity,
            source=source,
            hours=sum(nodes.values()) / HOUR,
            nodes=len(nodes.keys() - {None}),
            examples=sorted(filter(None, nodes), key=lambda node: -nodes[node])[:3],
        )
        for (severity, code, source), nodes in found.items()
    ]
    return sorted(summaries, key=lambda summary: (SEVERITIES.index(summary.severity), -summary.hours))
