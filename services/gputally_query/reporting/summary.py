"""The top of a report: what it covers, how much of that was recorded, and the main figures."""

from collections.abc import Iterator

from gputally.history import Share
from gputally.report import COMPARABLE_PERCENT, Report, Use
from gputally_core.wording import duration, listed
from gputally_query.reporting.cost import cost_sentences, hours_of_each_kind, money
from gputally_query.reporting.tables import LEAST_HOURS, NOTHING, NOUNS, change_in_use, hours, percent, period

_OF_HOLDERS = {"user", "project"}
_WHOLE_PERCENT = 99.95
_WORTH_NAMING_PERCENT = 1


def title(report: Report) -> str:
    return f"{'SIMULATED ' * report.simulated}{heading(report)}, {period(report.start, report.end, report.timezone)}"


def heading(report: Report) -> str:
    if is_statement(report):
        return f"GPU statement for {narrowed_to(report)}"
    return f"GPU usage of {narrowed_to(report)}" if report.filters else "GPU usage"


def is_statement(report: Report) -> bool:
    """A report about one user or project. It tells nothing of the others."""
    return bool(report.filters.keys() & _OF_HOLDERS)


def narrowed_to(report: Report) -> str:
    return ", ".join(
        f"{value} GB of memory" if name in ("memory_gb", "memory_band") else f"{name.replace('_', ' ')} {value}"
        for name, value in sorted(report.filters.items(), key=lambda pair: pair[0].startswith("memory"))
    )


def warnings(report: Report) -> Iterator[str]:
    """What a reader must know before the figures."""
    yield from report.notes
    if report.filters.keys() - _OF_HOLDERS:
        yield f"This report is filtered. It covers only {narrowed_to(report)}."
    if gap := unrecorded(report.recorded):
        yield gap
    overall = (report.recorded and report.recorded.percent) or 0
    for source, share in report.recorded_by_source.items():
        if (share.percent or 0) < overall - _WORTH_NAMING_PERCENT:
            yield f"The source {source} was recorded for only {_part(share)}."


def unrecorded(share: Share | None) -> str:
    if share is None or (share.percent or 0) >= _WHOLE_PERCENT:
        return ""
    if not share.percent:
        return "Nothing was recorded in this period."
    return f"The period was recorded for only {_part(share)}. The figures say nothing about the rest."


def recorded_hours(share: Share | None) -> float:
    return (share.percent or 0) * share.of_hours / 100 if share else 0


def time_text(amount: float) -> str:
    """A number of hours."""
    return f"{amount / 24:,.1f}".removesuffix(".0") + " days" if amount >= 48 else duration(amount * 3600)


def _part(share: Share) -> str:
    return f"{time_text(recorded_hours(share))} of {time_text(share.of_hours)} ({percent(share.percent)})"


def main_figures(report: Report) -> list[str]:
    costs = report.sections.cost
    of_cost = list(cost_sentences(costs)) if costs else []
    if costs and is_statement(report):
        if not costs.held.hours:
            advice = "If you expected some, spell the name as `gputally jobs` shows it, with any @domain."
            return [f"No job of {narrowed_to(report)} held a GPU. {advice}"]
        return [f"Jobs of {narrowed_to(report)} held {hours_of_each_kind(costs.held.hours)}.", *of_cost]
    if not report.sections.overall:
        return ["There are no GPU-hours to report."]
    return [*map(_in_use, report.sections.overall), *of_cost, _comparison(report)]


def tiles(report: Report) -> list[tuple[str, str, str]]:
    """The page's large figures, each with a name and a note."""
    costs, found = report.sections.cost, []
    if costs and costs.held.cost is not None:
        found.append(("Cost", money(costs.held.cost, costs), f"{costs.currency}, of GPUs that jobs held"))
    if costs and is_statement(report):
        found += [("Held", hours(spent), f"hours of {NOUNS[kind]}") for kind, spent in costs.held.hours.items()][:2]
    for use in report.sections.overall[:1]:
        change = f", {change_in_use(use)}" if use.before else ""
        found.insert(0, ("In use", percent(use.in_use.percent), f"of known hours{change}"))
        found += [(state.capitalize(), hours(use.hours[state]), "GPU-hours") for state in ("allocated", "backfill")]
    return found and [
        *found[:3],
        ("Recorded", percent(report.recorded.percent if report.recorded else None), "of the period"),
    ]


def _comparison(report: Report) -> str:
    sections = report.sections
    before = period(sections.before_start, report.start, report.timezone)
    if sections.compared:
        return f"Change compares with the period before, {before}. Hours are compared per recorded day."
    if not recorded_hours(sections.before_recorded):
        return "No change is shown, because the period before was not recorded."
    shares = (percent(share.percent if share else None) for share in (report.recorded, sections.before_recorded))
    return (
        f"No change is shown, because each source must be recorded for {COMPARABLE_PERCENT}% of both periods. "
        f"This one and the one before were recorded for {listed(shares)}."
    )


def _in_use(use: Use) -> str:
    if use.in_use.percent is None:
        return f"The state of the {NOUNS[use.kind]} is unknown for all of their {hours(use.total_hours)} GPU-hours."
    held, unknown, change = use.hours["allocated"] + use.hours["backfill"], use.hours["unknown"], change_in_use(use)
    return (
        f"{percent(use.in_use.percent)} of {NOUNS[use.kind]} were in use: {hours(held)} of {hours(use.known_hours)} "
        f"known GPU-hours{'' if change == NOTHING else f' ({change} from the period before)'}."
    ) + (f" For {hours(unknown)} more GPU-hours there is no data." if unknown >= LEAST_HOURS else "")
