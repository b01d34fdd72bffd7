"""CSV that a spreadsheet opens as data."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from gputally.base import STATES, TIERS
from gputally.history import History

_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A leading apostrophe keeps a name from being run as a formula."""
    if isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA) or cell.startswith(("\t", "\r", "\n"))):
        return f"'{cell}"
    return cell


def history_rows(history: History) -> Iterator[list[object]]:
    """A gap is an empty cell."""
    uses = [(tier, use) for tier in TIERS for use in ("offered", "used")]
    yield ["time", "kind", *STATES, *(f"backfill_{use}_{tier}" for tier, use in uses), "waiting"]
    for series in history.series:
        curves = [*series.states.values(), *(getattr(series.backfill[tier], use) for tier, use in uses), series.waiting]
        for time, *values in zip(history.times, *curves, strict=True):
            yield [time.isoformat().replace("+00:00", "Z"), series.kind, *values]
