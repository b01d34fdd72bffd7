"""A report as headings, sentences and tables, so that its text and its page say the same."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import groupby
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from gputally.base import Kind, State
from gputally.history import Totals, Usage
from gputally.report import Entry, Ranking, Report, Sections, Use
from gputally_core.wording import counted, duration, listed

NOUNS: dict[Kind, str] = {
    "whole": "whole GPUs",
    "partition": "GPU partitions",
    "fractional": "fractional GPUs",
    "virtual": "virtual GPUs",
}
_NOTHING, _NOT_NAMED = "-", "(not named)"


class Row(NamedTuple):
    cells: Sequence[str]
    bar: dict[State, float] | None = None
    """Shares of a bar's length, from 0 to 1."""
    kind: Kind = "whole"


@dataclass
class Section:
    title: str
    lead: str = ""
    headings: Sequence[str] = ()
    rows: list[Row] = field(default_factory=list)
    numeric: Sequence[int] = ()
    foot: str = ""

    def groups(self) -> Iterator[tuple[str, list[Row]]]:
        """Kinds are never added or compared, so each but whole GPUs stands under its own name."""
        for kind, rows in groupby(self.rows, lambda row: row.kind):
            yield "" if kind == "whole" else capital(NOUNS[kind]), list(rows)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def hours(amount: float) -> str:
    return f"{amount:,.{0 if amount >= 100 else 1 if amount >= 1 else 4}f}".removesuffix(".0") if amount else "0"


def percent(share: float | None) -> str:
    return _NOTHING if share is None else f"{share:.1f}%"


def points(now: float | None, before: float | None) -> str:
    return _NOTHING if now is None or before is None else f"{round(now - before, 1) + 0:+.1f} pt"


def change_in_use(use: Use) -> str:
    return points(use.in_use.percent, use.before.in_use.percent if use.before else None)


def period(start: datetime, end: datetime, zone_name: str) -> str:
    first, last = (moment.astimezone(ZoneInfo(zone_name)) for moment in (start, end))
    form = "%Y-%m-%d" if first.time() == last.time() == time() else "%Y-%m-%d %H:%M"
    return f"{first:{form}} until {last:{form}} ({zone_name})"


def title(report: Report) -> str:
    return f"{'SIMULATED ' * report.simulated}GPU usage, {period(report.start, report.end, report.timezone)}"


def summary(use: Use) -> str:
    in_use = use.hours["allocated"] + use.hours["backfill"]
    if use.in_use.percent is None:
        return f"Nothing is known of the {hours(use.total_hours)} hours of {NOUNS[use.kind]}."
    change = change_in_use(use)
    uneven = use.before and abs(use.before.known_hours / use.known_hours - 1) > 0.1
    before = f" The period before had {hours(use.before.known_hours)} known GPU-hours." if use.before and uneven else ""
    return (
        f"{percent(use.in_use.percent)} of {NOUNS[use.kind]} were in use: {hours(in_use)} of {hours(use.known_hours)} "
        f"known GPU-hours{'' if change == _NOTHING else f' ({change} on the period before)'}. "
        f"Coverage was {percent(use.coverage.percent)} of {hours(use.total_hours)} GPU-hours.{before}"
    )


def outline(report: Report, usage: Usage | None) -> Iterator[Section]:
    sections = report.sections
    if usage:
        yield _asked_for(usage)
    if not sections.overall:
        return
    yield _states(sections.overall)
    yield _tiers(sections.by_tier)
    for name, uses in (
        ("Model", sections.by_model),
        ("Memory band", sections.by_memory_band),
        ("Owner class", sections.by_owner_class),
    ):
        if uses:
            yield _uses(name, uses)
    yield _holders("Top users", "User", sections.users, "allocated")
    yield _holders("Top projects", "Project", sections.projects, "allocated")
    yield _holders("Top users of backfill", "User", sections.backfill_users, "backfill")
    yield _holders("Top projects in backfill", "Project", sections.backfill_projects, "backfill")
    yield from _idleness(sections)
    yield _evictions(sections)
    yield _waiting(sections)
    yield _findings(sections)


def _shares(totals: Totals) -> dict[State, float]:
    return {state: spent / totals.total_hours for state, spent in totals.hours.items() if spent}


def _of_known(spent: float, totals: Totals) -> float | None:
    return 100 * spent / totals.known_hours if totals.known_hours else None


def _asked_for(usage: Usage) -> Section:
    names = ["kind", *(name for name in usage.by if name != "kind")]
    rows = [
        Row([*(_NOTHING if (v := getattr(row, name)) is None else str(v) for name in names), hours(row.gpu_hours)])
        for row in usage.rows
    ]
    headings = [*(name.replace("_", " ").capitalize() for name in names), "GPU-hours"]
    lead = "" if rows else "No hours were recorded."
    return Section(f"By {listed(usage.by or names, 20)}", lead, headings, rows, [len(names)])


def _states(overall: list[Use]) -> Section:
    rows = []
    for use in overall:
        for state, spent in use.hours.items():
            share = None if state == "unknown" else _of_known(spent, use)
            before = _of_known(use.before.hours[state], use.before) if use.before else None
            if spent or use is overall[0]:
                cells = [state, hours(spent), percent(share), points(share, before)]
                rows.append(Row(cells, {state: spent / use.total_hours}, use.kind))
    foot = "Known hours are all but unknown, which is never spread over the other states."
    return Section("States", "", ("State", "GPU-hours", "Of known", "Change"), rows, (1, 2, 3), foot)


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
    foot = "In use is allocated and backfill, of known hours. Offered is idle time that backfill could have had."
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
    foot = "Prioritized and shared are the hours allocated on each tier. In use is of known hours."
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
    foot = [f"Share is of {ranking.percent_of}."] if ranking.percent_of else []
    foot += [f"{ranking.total - len(rows):,} more are not shown."] * (ranking.total > len(rows))
    numeric = [position for position, name in enumerate(columns) if name in ("GPU-hours", "Share", "Change")]
    return Section(title, "" if rows else nothing, list(columns), rows, numeric, " ".join(foot) if rows else "")


def _name(entry: Entry) -> str:
    return entry.name or _NOT_NAMED


def _growth(now: float, before: float | None) -> str:
    return _NOTHING if before is None else f"{round(100 * (now / before - 1)):+,}%" if before else "new"


_SPENT: dict[str, Callable[[Entry], str]] = {"GPU-hours": lambda entry: hours(entry.gpu_hours)}
_SHARE: dict[str, Callable[[Entry], str]] = {**_SPENT, "Share": lambda entry: percent(entry.percent)}
_NODE: dict[str, Callable[[Entry], str]] = {"Node": _name, "Source": lambda entry: entry.source or ""}


def _detail(entry: Entry) -> str:
    return entry.detail


def _holders(title: str, noun: str, ranking: Ranking, state: State) -> Section:
    if ranking.entries and not any(entry.name for entry in ranking.entries):
        return Section(title, f"The sources name no {noun.lower()}s.")
    columns: dict[str, Any] = {noun: _name, **_SHARE, "Change": lambda e: _growth(e.gpu_hours, e.before_hours)}
    return _ranked(
        title, f"No GPU was {'allocated' if state == 'allocated' else 'used by backfill'}.", ranking, state, columns
    )


def _idleness(sections: Sections) -> Iterator[Section]:
    nodes, gpus = sections.inactive_nodes, sections.inactive_gpus
    yield _ranked("Nodes with no activity", "None.", nodes, "free", {**_NODE, "Models": _detail, **_SPENT})
    yield _ranked("GPUs with no activity, on other nodes", "None.", gpus, "free", {**_NODE, "GPUs": _detail, **_SPENT})
    reasons, nodes = sections.unavailable_by_reason, sections.unavailable_by_node
    columns = {"Reason": _name, "Nodes": _detail, **_SHARE}
    yield _ranked("Drained and unavailable time, by reason", "None.", reasons, "unavailable", columns)
    if nodes.entries:
        columns = {**_NODE, "Reasons": _detail, **_SHARE}
        yield _ranked("Drained and unavailable time, by node", "", nodes, "unavailable", columns)
    columns = {**_NODE, "Short of": _detail, **_SHARE}
    yield _ranked("Stranded hours", "None.", sections.stranded_by_node, "stranded", columns)
    idle = _ranked("Held but idle", "", sections.held_but_idle, "allocated", {"User": _name, **_SHARE})
    idle.lead = " ".join(
        f"Utilisation was measured for {hours(u.measured_hours)} of the {hours(u.held_hours)} hours for which "
        f"{NOUNS[u.kind]} were held, and averaged {u.mean_percent:.0f}%. "
        f"For {hours(u.idle_hours)} of those it was under {u.idle_below_percent:g}%."
        for u in sections.utilisation
    ) or "No source measured utilisation."  # fmt: skip
    yield idle


def _evictions(sections: Sections) -> Section:
    evictions = sections.evictions
    before = "" if evictions.before is None else f", against {evictions.before:,} in the period before"
    most = max(evictions.by_user.values(), default=1)
    rows = [Row([user or _NOT_NAMED, f"{n:,}"], {"backfill": n / most}) for user, n in evictions.by_user.items()]
    lead = f"{counted(evictions.count, 'backfill job')} made way for other work{before}."
    return Section("Backfill evictions", lead, ("User", "Evictions"), rows, [1])


def _waiting(sections: Sections) -> Section:
    rows = [
        Row(
            [
                *(NOUNS[w.kind], hours(w.mean_gpus), hours(w.gpu_hours), _growth(w.gpu_hours, w.before_hours)),
                f"{w.jobs_left:,}",
                *(_NOTHING if s is None else duration(s) for s in (w.median_seconds, w.p90_seconds, w.longest_seconds)),
            ]
        )
        for w in sections.waiting
    ]
    if not rows:
        return Section("Waiting demand", "No job waited." if sections.queue_known else "The queue was not recorded.")
    headings = ("Wanted", "On average", "GPU-hours", "Change", "Jobs", "Median wait", "90% within", "Longest")
    foot = "Waits are those of the jobs that left the queue, whether they started or were withdrawn."
    return Section("Waiting demand", "", headings, rows, range(1, 8), foot)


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
