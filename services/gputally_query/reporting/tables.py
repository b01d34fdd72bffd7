"""The parts of a report, and how its figures are written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from itertools import groupby
from typing import NamedTuple
from zoneinfo import ZoneInfo

from gputally.base import Kind, State
from gputally.report import Use


class _Nouns(dict[Kind, str]):
    def __missing__(self, kind: str) -> str:
        """A report from a later release may have another kind."""
        return f"{kind} GPUs"


NOUNS = _Nouns(
    {
        "whole": "whole GPUs",
        "partition": "GPU partitions",
        "fractional": "fractional GPUs",
        "virtual": "virtual GPUs",
    }
)
NOTHING, NOT_NAMED = "-", "(not named)"
LEAST_HOURS = 0.0001


class Row(NamedTuple):
    cells: Sequence[str]
    bar: dict[State, float] | None = None
    """Shares of a bar's length, from 0 to 1."""
    kind: Kind = "whole"
    total: bool = False


@dataclass
class Section:
    title: str
    lead: str = ""
    headings: Sequence[str] = ()
    rows: list[Row] = field(default_factory=list)
    numeric: Sequence[int] = ()
    foot: str = ""

    def without(self, heading: str) -> "Section":
        """The same table with one column less."""
        if heading not in self.headings:
            return self
        kept = [position for position, name in enumerate(self.headings) if name != heading]
        return replace(
            self,
            headings=[self.headings[position] for position in kept],
            rows=[row._replace(cells=[row.cells[position] for position in kept]) for row in self.rows],
            numeric=[new for new, old in enumerate(kept) if old in self.numeric],
        )

    def groups(self) -> Iterator[tuple[str, list[Row]]]:
        """Kinds are never added or compared, so each but whole GPUs stands under its own name."""
        for kind, rows in groupby(self.rows, lambda row: row.kind):
            yield "" if kind == "whole" else capital(NOUNS[kind]), list(rows)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def hours(amount: float) -> str:
    if 0 < amount < LEAST_HOURS:
        return f"<{LEAST_HOURS}"
    return f"{amount:,.{0 if amount >= 100 else 1 if amount >= 1 else 4}f}".removesuffix(".0") if amount else "0"


def percent(share: float | None) -> str:
    return NOTHING if share is None else "<0.1%" if 0 < share < 0.05 else f"{share:.1f}%"


def points(now: float | None, before: float | None) -> str:
    return NOTHING if now is None or before is None else f"{round(now - before, 1) + 0:+.1f} pt"


def change_in_use(use: Use) -> str:
    return points(use.in_use.percent, use.before.in_use.percent if use.before else None)


def period(start: datetime, end: datetime, zone_name: str) -> str:
    first, last = (moment.astimezone(ZoneInfo(zone_name)) for moment in (start, end))
    form = "%Y-%m-%d" if first.time() == last.time() == time() else "%Y-%m-%d %H:%M"
    return f"{first:{form}} until {last:{form}} ({zone_name})"
