"""A report as headings, sentences and tables, so that its text and its page say the same."""

from collections.abc import Callable, Iterator
from typing import Any
from zoneinfo import ZoneInfo

from gputally.base import Kind, State
from gputally.cost import Costs
from gputally.history import Totals, Usage
from gputally.report import Entry, Ranking, Report, Sections, Use, Wanted
from gputally_core.money import exact, rounded_parts
from gputally_core.wording import counted, duration, listed
from gputally_query.reporting.cost import UNPRICED, by_holder, charges, site_costs
from gputally_query.reporting.idle import held_but_idle
from gputally_query.reporting.summary import is_statement, recorded_hours, time_text
from gputally_query.reporting.tables import (
    NOT_NAMED,
    NOTHING,
    NOUNS,
    Row,
    Section,
    change_in_use,
    hours,
    percent,
    points,
)


def outline(report: Report, usage: Usage | None) -> Iterator[Section]:
    if usage:
        yield _asked_for(usage, report.sections.cost.decimals if report.sections.cost else 0)
    if report.sections.cost and is_statement(report):
        yield from _statement(report, report.sections.cost)
    elif report.sections.overall:
        yield from (section if report.sections.compared else section.without("Change") for section in _all(report))
    elif report.sections.waiting:
        yield _waiting(report).without("Change")


def _statement(report: Report, costs: Costs) -> Iterator[Section]:
    sections = report.sections
    if costs.held.hours:
        yield charges(costs, ZoneInfo(report.timezone))
        for noun, lines in (("project", costs.by_project), ("user", costs.by_user)):
            if noun not in report.filters and any(line.name for line in lines):
                yield by_holder(noun, lines, costs)
    if sections.utilisation:
        yield from held_but_idle(report)
    if sections.evictions.count:
        yield _evictions(sections)
    if sections.waiting:
        yield _waiting(report).without("Change")


def _all(report: Report) -> Iterator[Section]:
    sections = report.sections
    yield _states(sections.overall)
    if sections.cost:
        yield from site_costs(sections.cost)
    yield _tiers(sections.by_tier)
    for name, uses in (
        ("Model", sections.by_model),
        ("Memory band", sections.by_memory_band),
        ("Owner class", sections.by_owner_class),
    ):
        if uses:
            yield _uses(name, uses)
    yield _holders(report, "Top users", "User", sections.users, "allocated")
    yield _holders(report, "Top projects", "Project", sections.projects, "allocated")
    yield _holders(report, "Top users of backfill", "User", sections.backfill_users, "backfill")
    yield _holders(report, "Top projects in backfill", "Project", sections.backfill_projects, "backfill")
    yield from _inactive(report)
    yield from _unusable(sections)
    yield from held_but_idle(report)
    yield _evictions(sections)
    yield _waiting(report)
    if sections.demand_by_model:
        yield _demand("Demand by model", "Model asked for", sections.demand_by_model, "any model")
    if any(each.name for each in sections.demand_by_project):
        yield _demand("Demand by project", "Project", sections.demand_by_project, NOT_NAMED)
    yield _findings(sections)


def _shares(totals: Totals) -> dict[State, float]:
    return {state: spent / totals.total_hours for state, spent in totals.hours.items() if spent}


def _of_known(spent: float, totals: Totals) -> float | None:
    return 100 * spent / totals.known_hours if totals.known_hours else None


def _asked_for(usage: Usage, places: int) -> Section:
    names = ["kind", *(name for name in usage.by if name != "kind")]
    rows = [
        Row([*(NOTHING if (v := getattr(row, name)) is None else str(v) for name in names), hours(row.gpu_hours)])
        for row in usage.rows
    ]
    headings = [*(name.replace("_", " ").capitalize() for name in names), "GPU-hours"]
    if usage.currency:
        headings += [f"Cost, {usage.currency}", "Unpriced hours"]
        amounts = rounded_parts([None if row.cost is None else exact(row.cost) for row in usage.rows], places)
        rows = [
            Row([*row.cells, UNPRICED if cost is None else f"{cost:,f}", hours(given.unpriced_hours or 0)])
            for row, given, cost in zip(rows, usage.rows, amounts, strict=True)
        ]
    lead = "" if rows else "No hours were recorded."
    return Section(f"By {listed(usage.by or names, 20)}", lead, headings, rows, range(len(names), len(headings)))


def _states(overall: list[Use]) -> Section:
    rows = []
    for use in overall:
        for state, spent in use.hours.items():
            share = None if state == "unknown" else _of_known(spent, use)
            before = _of_known(use.before.hours[state], use.before) if use.before else None
            if spent or use is overall[0]:
                cells = [state, hours(spent), percent(share), points(share, before)]
                rows.append(Row(cells, {state: spent / use.total_hours}, use.kind))
    foot = "Known hours leave out time with no data."
    return Section("States", "", ("State", "GPU-hours", "Of known hours", "Change"), rows, (1, 2, 3), foot)


def _tiers(uses: list[Use]) -> Section:
    rows = [
        Row(
            [
                use.name,
                *map(hours, (use.total_hours, use.hours["allocated"], use.hours["backfill"])),
                *(hours(use.backfill_available_hours), percent(use.in_use.percent), change_in_use(use)),
            ],
            _shares(use),
            use.kind,
        )
        for use in uses
    ]
    headings = ("Tier", "GPU-hours", "Allocated", "Backfill", "Offered", "In use", "Change")
    foot = (
        "In use is the share of known hours that were allocated or backfill. "
        "Offered is idle time that backfill jobs could have used."
    )
    return Section("Prioritized and shared", "", headings, rows, range(1, 7), foot)


def _uses(name: str, uses: list[Use]) -> Section:
    rows = [
        Row(
            [
                use.name,
                *map(hours, (use.total_hours, use.prioritized_hours, use.shared_hours, use.hours["backfill"])),
                *(percent(use.in_use.percent), change_in_use(use)),
            ],
            _shares(use),
            use.kind,
        )
        for use in uses
    ]
    headings = (name, "GPU-hours", "Prioritized", "Shared", "Backfill", "In use", "Change")
    foot = "Prioritized and shared are the hours allocated on each tier. In use is a share of known hours."
    return Section(f"By {name.lower()}", "", headings, rows, range(1, 7), foot)


def _ranked(
    title: str, nothing: str, ranking: Ranking, state: State, columns: dict[str, Callable[[Entry], str]]
) -> Section:
    largest: dict[Kind, float] = {}
    rows = [
        Row(
            [cell(entry) for cell in columns.values()],
            {state: entry.gpu_hours / largest.setdefault(entry.kind, entry.gpu_hours)},
            entry.kind,
        )
        for entry in ranking.entries
    ]
    foot = [f"Shares are of {ranking.percent_of}."] if ranking.percent_of else []
    foot += [f"{ranking.total - len(rows):,} more not shown."] * (ranking.total > len(rows))
    numeric = [position for position, name in enumerate(columns) if name in ("GPU-hours", "Share", "Change")]
    return Section(title, "" if rows else nothing, list(columns), rows, numeric, " ".join(foot) if rows else "")


def _name(entry: Entry) -> str:
    return entry.name or NOT_NAMED


def _growth(report: Report, now: float, before: float | None) -> str:
    """Per recorded hour, since months differ in length and either may have a short gap."""
    if not before:
        return NOTHING if before is None else "new"
    scale = (recorded_hours(report.sections.before_recorded) or 1) / (recorded_hours(report.recorded) or 1)
    return f"{round(100 * (scale * now / before - 1)):+,}%"


_SPENT: dict[str, Callable[[Entry], str]] = {"GPU-hours": lambda entry: hours(entry.gpu_hours)}
_SHARE: dict[str, Callable[[Entry], str]] = {**_SPENT, "Share": lambda entry: percent(entry.percent)}
_NODE: dict[str, Callable[[Entry], str]] = {"Node": _name, "Source": lambda entry: entry.source or ""}


def _detail(entry: Entry) -> str:
    return entry.detail


def _holders(report: Report, title: str, noun: str, ranking: Ranking, state: State) -> Section:
    if ranking.entries and not any(entry.name for entry in ranking.entries):
        return Section(title, f"The sources name no {noun.lower()}s.")
    columns: dict[str, Any] = {noun: _name, **_SHARE, "Change": lambda e: _growth(report, e.gpu_hours, e.before_hours)}
    return _ranked(
        title, f"No GPU was {'allocated' if state == 'allocated' else 'used by backfill'}.", ranking, state, columns
    )


def _inactive(report: Report) -> Iterator[Section]:
    sections, title = report.sections, "Nodes with no activity"
    if (too_short := sections.too_short_for_inactivity) == report.sources:
        yield Section(title, "Too little of the period was recorded to tell.")
        return
    nodes = _ranked(title, "None.", sections.inactive_nodes, "free", {**_NODE, "Models": _detail, **_SPENT})
    if nodes.rows:
        nodes.lead = f"No job held a GPU on these nodes in the {time_text(recorded_hours(report.recorded))} recorded."
    if too_short:
        nodes.lead += f" Too little was recorded to tell for {listed(too_short)}."
    yield nodes
    columns = {**_NODE, "GPUs": _detail, **_SPENT}
    yield _ranked("GPUs with no activity, on nodes that had some", "None.", sections.inactive_gpus, "free", columns)


def _unusable(sections: Sections) -> Iterator[Section]:
    reasons, nodes = sections.unavailable_by_reason, sections.unavailable_by_node
    columns = {"Reason": _name, "Nodes": _detail, **_SHARE}
    yield _ranked("Drained and unavailable time, by reason", "None.", reasons, "unavailable", columns)
    if nodes.entries:
        columns = {**_NODE, "Reasons": _detail, **_SHARE}
        yield _ranked("Drained and unavailable time, by node", "", nodes, "unavailable", columns)
    columns = {**_NODE, "Short of": _detail, **_SHARE}
    yield _ranked("Stranded hours", "None.", sections.stranded_by_node, "stranded", columns)


def _evictions(sections: Sections) -> Section:
    evictions = sections.evictions
    before = "" if evictions.before is None else f", against {evictions.before:,} in the period before"
    most = max(evictions.by_user.values(), default=1)
    rows = [Row([user or NOT_NAMED, f"{n:,}"], {"backfill": n / most}) for user, n in evictions.by_user.items()]
    lead = f"{counted(evictions.count, 'backfill job')} {'was' if evictions.count == 1 else 'were'} evicted{before}."
    lead = lead if evictions.count or evictions.before else "None."
    return Section("Backfill evictions", lead, ("User", "Evictions"), rows, [1])


def _waiting(report: Report) -> Section:
    sections, model = report.sections, report.filters.get("model")
    rows = [
        Row(
            [
                *(NOUNS[w.kind], hours(w.mean_gpus), hours(w.gpu_hours), _growth(report, w.gpu_hours, w.before_hours)),
                f"{w.jobs_left:,}",
                *(NOTHING if s is None else duration(s) for s in (w.median_seconds, w.p90_seconds, w.longest_seconds)),
            ]
        )
        for w in sections.waiting
    ]
    if not sections.queue_known:
        return Section("Waiting jobs", "The queue was not recorded.")
    lead = [f"Only jobs that asked for {model} by name are counted."] if model else []
    if unused := sorted(report.filters.keys() & {"node", "tier", "owner_class", "vendor", "memory_band", "profile"}):
        lead += [f"The filter on {listed(unused).replace('_', ' ')} does not apply to waiting jobs."]
    if any(report.history.waiting_partial):
        lead += ["A queue was not recorded for part of the period, so more jobs may have waited."]
    if not rows:
        return Section("Waiting jobs", " ".join(["No job waited in the time that was recorded.", *lead]))
    headings = ("Wanted", "Average", "GPU-hours", "Change", "Jobs", "Median wait", "90% within", "Longest")
    foot = "Jobs and their waits count those that left the queue, whether they started or were removed."
    return Section("Waiting jobs", " ".join(lead), headings, rows, range(1, 8), foot)


def _demand(title: str, heading: str, wanted: list[Wanted], unnamed: str) -> Section:
    rows = [
        Row(
            [
                *(w.name or unnamed, hours(w.gpu_hours), f"{w.jobs_left:,}"),
                *(NOTHING if seconds is None else duration(seconds) for seconds in (w.median_seconds, w.p90_seconds)),
            ],
            kind=w.kind,
        )
        for w in wanted
    ]
    return Section(title, "", (heading, "GPU-hours wanted", "Jobs", "Median wait", "90% within"), rows, range(1, 5))


def _findings(sections: Sections) -> Section:
    rows = [
        Row([f.code, f.severity, f.source, ", ".join(f.examples) + _more(f.nodes - len(f.examples)), hours(f.hours)])
        for f in sections.findings
    ]
    headings = ("Finding", "Severity", "Source", "Nodes", "Hours open")
    return Section(
        "Findings", "" if rows else "None.", headings, rows, [4], "Hours are summed over nodes." * bool(rows)
    )


def _more(count: int) -> str:
    return f" and {count:,} more" if count else ""
