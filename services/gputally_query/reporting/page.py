"""A report as one HTML file. Mail programs drop scripts and SVG, so its charts are tables with inline styles."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from itertools import accumulate, pairwise
from zoneinfo import ZoneInfo

from jinja2 import Environment, StrictUndefined

from gputally.base import STATE_MEANINGS, State
from gputally.history import History, Means, Usage
from gputally.report import Report
from gputally_core.wording import duration, printable
from gputally_query.reporting import summary, tables
from gputally_query.reporting.outline import outline

COLOURS: dict[State, str] = {
    "allocated": "#b3bccb",
    "backfill": "#6b4bb8",
    "free": "#05986a",
    "reserved": "#4ea1f7",
    "stranded": "#f2b632",
    "unavailable": "#bf3413",
    "unknown": "#eceef2",
}
"""The dashboard's, in the order in which they are stacked."""
_WAITING_COLOUR = "#39465c"
_GAP_COLOUR = "#faf3e3"
_LABELS = 6


@dataclass
class Chart:
    title: str
    top: str
    height: int
    columns: list[tuple[str, list[tuple[str, int]]]]
    """Each one's words, and its colours and heights from the top down."""
    labels: list[tuple[str, int]]
    """Each with the number of columns that it spans."""
    has_gaps: bool


def as_page(report: Report, usage: Usage | None) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8"))
    return template.render(
        report=report,
        summary=summary,
        tables=tables,
        gap_colour=_GAP_COLOUR,
        sections=list(outline(report, usage)),
        charts=_charts(report.history),
        colours=COLOURS,
        meanings=STATE_MEANINGS,
    )


def _charts(history: History) -> list[Chart]:
    charts, step = [], duration(history.step_seconds)
    for position, series in enumerate(history.series):
        noun = tables.capital(tables.NOUNS[series.kind])
        curves = {str(state): (colour, series.states[state]) for state, colour in COLOURS.items()}
        title = f"{noun} by state, average of each {step}"
        charts.append(_chart(history, title, curves, 70 if position else 170))
        if not position and any(series.waiting):
            waiting = {"waiting": (_WAITING_COLOUR, series.waiting)}
            charts.append(_chart(history, f"{noun} that jobs were waiting for", waiting, 56))
    return [chart for chart in charts if chart.top != "0"]


def _chart(history: History, title: str, curves: Mapping[str, tuple[str, Means]], height: int) -> Chart:
    zone = ZoneInfo(history.timezone)
    form = "%b %d" if history.step_seconds >= 6 * 3600 else "%b %d %H:%M" if history.step_seconds >= 60 else "%H:%M:%S"
    form = "%Y-%m-%d" if history.step_seconds > 2 * 86400 else form
    steps = list(zip(*(means for _, means in curves.values()), strict=True))
    top = max(sum(mean or 0 for mean in means) for means in steps)
    columns = []
    for time, means in zip(history.times, steps, strict=True):
        # Rounding the running sum keeps every full column the same height.
        levels = [round(height * level / (top or 1)) for level in accumulate((mean or 0 for mean in means), initial=0)]
        parts = [
            (colour, high - low) for (colour, _), (low, high) in zip(curves.values(), pairwise(levels), strict=True)
        ]
        words = ", ".join(f"{name} {mean:.3g}" for name, mean in zip(curves, means, strict=True) if mean)
        if means[0] is None:
            words, parts = "not recorded", [(_GAP_COLOUR, height)]
        columns.append(
            (f"{time.astimezone(zone):%Y-%m-%d %H:%M}: {words or 'none'}", [part for part in parts[::-1] if part[1]])
        )
    every = -(-len(columns) // _LABELS)
    labels = [
        (f"{history.times[first].astimezone(zone):{form}}" if 2 * span > every else "", span)
        for first in range(0, len(columns), every)
        for span in [min(every, len(columns) - first)]
    ]
    return Chart(
        title,
        f"{round(top, 1):,g}" if top >= 0.1 else f"{top:.1g}",
        height,
        columns,
        labels,
        any(means[0] is None for means in steps),
    )
