"""A report's tables about GPUs that were held and not used."""

from collections.abc import Iterator

from gputally.report import Report
from gputally.utilisation import MeasuredUse
from gputally_query.reporting.tables import NOT_NAMED, NOUNS, Row, Section, hours, percent


def held_but_idle(report: Report) -> Iterator[Section]:
    sections = report.sections
    lead = " ".join(
        f"Use was measured for {hours(u.measured_hours)} of the {hours(u.held_hours)} hours for which "
        f"{NOUNS[u.kind]} were held, and averaged {u.mean_percent:.0f}%. "
        f"They were idle for {hours(u.idle_hours)} hours."
        for u in sections.utilisation
    )
    use = sections.measured_use
    lists = [
        (noun, lines)
        for noun, lines in (("user", use.by_user), ("project", use.by_project))
        if noun not in report.filters and any(line.name for line in lines)
    ]
    first = _table(*lists[0]) if lists else Section("")
    first.title, first.lead = "Held but idle", lead or "No source measured the use of GPUs."
    yield first
    yield from (_table(*each) for each in lists[1:])


def _table(noun: str, lines: list[MeasuredUse]) -> Section:
    most = {line.kind: line.idle_hours for line in reversed(lines)}
    rows = [
        Row(
            [line.name or NOT_NAMED, hours(line.measured_hours), percent(line.mean_percent), hours(line.idle_hours)],
            {"allocated": line.idle_hours / most[line.kind]} if line.idle_hours else {},
            line.kind,
        )
        for line in lines
    ]
    headings = (noun.capitalize(), "Measured hours", "Average use", "Idle hours")
    return Section(f"Held but idle, by {noun}", "", headings, rows, (1, 2, 3), "Those with the most idle hours.")
