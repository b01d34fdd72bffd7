"""Which record speaks for each moment of a source's past: live observations, an import, or neither."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gputally_accounting.store.database import Cursor
from gputally_core.spans import Span, joined, overlap, without


class Window(NamedTuple):
    start: int
    end: int
    imported: bool = False
    unrecorded: bool = False
    """No heartbeat vouches for it, so the units are known to exist and nothing more."""
    demand_known: bool = False


class Day(NamedTuple):
    start: int
    end: int
    thinned: bool


@dataclass
class SourceHistory:
    name: str
    live: list[Window] = field(default_factory=list)
    heartbeat: int | None = None
    imported: Span | None = None
    polled: list[Span] = field(default_factory=list)
    """The parts of `imported` that samples stand for."""
    days: list[Day] = field(default_factory=list)
    """Those that are rolled up, in order."""

    def windows(self, start: int, end: int, now: int) -> list[Window]:
        """Live observations outrank an import, which outranks a gap. Nothing live lies in the future."""
        live = [w._replace(start=max(w.start, start), end=min(w.end, end, now)) for w in self.live]
        found = [window for window in live if window.start < window.end]
        for first, last in without([(start, end)], [window[:2] for window in found]):
            imported = list(overlap([(first, last)], [self.imported] if self.imported else []))
            found += [Window(*span, imported=True) for span in imported]
            found += [Window(*span, unrecorded=True) for span in without([(first, min(last, now))], imported)]
        return sorted(found)

    def extent(self, now: int) -> Span:
        starts = [span[0] for span in (*self.live[:1], self.imported) if span]
        ends = [now] * bool(self.live) + [span[1] for span in (self.imported,) if span]
        return min(starts), max(ends)

    def thinned(self) -> list[Span]:
        return joined((day.start, day.end) for day in self.days if day.thinned)


def read_histories(cursor: Cursor) -> dict[str, SourceHistory]:
    histories: dict[str, SourceHistory] = {}
    # One statement, since each costs more than the rows that it reads.
    cursor.execute(
        """SELECT source, started, ended, if(imported, 'polled', 'live'), demand_known, heartbeat FROM coverage
        UNION ALL SELECT source, min(started), max(ended), 'imported', false, 0 FROM imports GROUP BY source
        UNION ALL SELECT source, started, ended, 'day', thinned, 0 FROM rolled_days"""
    )
    for name, start, end, sort, flag, heartbeat in sorted(cursor.fetchall()):
        past = histories.get(name) or histories.setdefault(name, SourceHistory(name))
        if sort == "day":
            past.days.append(Day(start, end, flag))
        elif sort == "live":
            past.live.append(Window(start, end, demand_known=flag))
            past.heartbeat = heartbeat
        elif sort == "polled":
            past.polled.append((start, end))
        else:
            past.imported = start, end
    return histories
