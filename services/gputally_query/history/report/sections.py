"""Gathers the sections of a report."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gputally.base import KINDS, Kind
from gputally.findings import SEVERITIES
from gputally.history import Totals
from gputally.periods import DAY, HOUR, moment_of, period_before
from gputally.report import COMPARABLE_PERCENT, FindingSummary, Report, Sections, Use, Waiting
from gputally_core.spans import Span
from gputally_core.views.waits import quantile
from gputally_query.history.cost.breakdown import cost_questions, costs_of
from gputally_query.history.cost.prices import PriceList
from gputally_query.history.recording import Recording, time_in
from gputally_query.history.report.demand import demand_questions, demand_sections
from gputally_query.history.report.rankings import holder_rankings, node_rankings
from gputally_query.history.report.utilisation import Held, held_question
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


async def report_of(query: HistoryQuery, prices: PriceList, top: int, idle_below: float) -> Report:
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
        held_question(query, both),
        Sums("state", this, ["kind", "source", "node", "device", "model"], ["held_us", "known_us"], filters),
        Sums("state", this, ["kind", "source", "node", "state", "reason"], ["unit_us"], troubled),
        Sums("waiting", both, ["kind", "source"], ["unit_us"], queued),
        Sums("waiting", this, ["kind", "waited"], ["events"], queued),
        Sums("finding", this, ["severity", "code", "source", "node"], ["open_us"], located),
        Observed(before[0], end),
        *demand_questions(now, queued),
        *of_cost,
        *history_questions(query, axis, queued),
    )
    demand, costs, series = rest[:2], rest[2 : 2 + len(of_cost)], rest[2 + len(of_cost) :]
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
            **holder_rankings(
                [Held.of(row) for row in held_sums.rows if row[0] >= first], start, compared, top, idle_below
            ),
            **node_rankings(devices.rows, troubles.rows, top, briefly),
            queue_known=queue_known,
            waiting=list(waiting) if queue_known else [],
            **demand_sections(demand, query.scope.catalogue, top) if queue_known else {},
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


def _waiting(wanted: list[Row], waits: list[Row], period: Span, recording: Recording) -> Iterator[Waiting]:
    for kind in KINDS:
        by_source = {source: amount for bucket, each, source, amount in wanted if (bucket, each) == (period[0], kind)}
        now, before = sum(by_source.values()), sum(row[3] for row in wanted if row[1] == kind and row[0] < period[0])
        left = Counter[float]()
        for _, each, seconds, jobs in waits:
            if each == kind and jobs:
                left[seconds] += round(jobs)
        if now:
            yield Waiting(
                kind=kind,
                gpu_hours=now / HOUR,
                before_hours=before / HOUR or None,
                mean_gpus=mean_wanted(recording, period, by_source),
                jobs_left=left.total(),
                median_seconds=quantile(left, 0.5) if left else None,
                p90_seconds=quantile(left, 0.9) if left else None,
                longest_seconds=max(left, default=None),
            )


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
