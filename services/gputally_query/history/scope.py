"""What one question is about: its period, its filters and the databases that answer it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from gputally.errors import InputError, NotFoundError
from gputally.fit import JobShape
from gputally.history import Filters, Period
from gputally.periods import DAY, micros, moment_of, parse_time, zone_named
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.matching import Wanted
from gputally_core.wording import listed
from gputally_query.history.databases import Panel
from gputally_runtime.messaging.history_requests import Extent, Question, Request, Table
from gputally_runtime.settings import Settings

_PLAIN_FILTERS = Filters.model_fields.keys() - Period.model_fields.keys()
_THINNED = "Detail from part of this period is no longer kept: "
SHARED_OUT = f"{_THINNED}where a step cuts across one of its hours or days, it is given an even share."
LEFT_OUT = f"{_THINNED}that part is left out."


@dataclass
class Scope:
    """Its times are microseconds. `start` and `end` are set by `settle`, if the question leaves them out."""

    zone: ZoneInfo
    now: int
    hide_names: bool
    filters: dict[str, Any]
    start: int | None
    end: int | None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, question: Period, settings: Settings, catalogue: Catalogue, now: datetime) -> "Scope":
        """Refuses what it can before any database is asked."""
        zone = zone_named(question.timezone or settings.history.timezone)
        start, end = (
            micros(parse_time(name, text, zone, now)) if text else None
            for name, text in (("start", question.start), ("end", question.end))
        )
        if start is not None and end is not None:
            _require_order(start, end)
        filters = {name: value for name in _PLAIN_FILTERS if (value := getattr(question, name, None)) is not None}
        if "model" in filters:
            wanted = Wanted.of(JobShape(model=filters["model"]), catalogue)
            spelled = {"memory_gb": wanted.memory_gb, "profile": wanted.profile}
            filters = {name: value for name, value in spelled.items() if value} | filters | {"model": wanted.model}
        return cls(zone, micros(now), settings.hide_names, filters, start, end)

    async def settle(self, panel: Panel, usual_days: int | None) -> "Inquiry":
        """Without `usual_days`, a question with no start covers all of the history."""
        start, end, source = self.start, self.end, self.filters.get("source")
        if start is None or end is None or source:
            [extents] = await panel.ask(Request([Extent()], self.now))
            known = {row[0] for row in extents.rows}.union(*panel.sources.values())
            if source and source not in known:
                others = f"; there is of {listed(sorted(known), 8)}" if known else ""
                raise NotFoundError(f"there is no history of a source named {source!r}{others}")
            rows = [row for row in extents.rows if source in (None, row[0])]
            if end is None:
                end = max((row[2] for row in rows), default=self.now)
                end = self.now if start is not None and start >= end else end
            if start is None:
                first = min((row[1] for row in rows if row[1] < end), default=end - DAY)
                start = max(first, end - usual_days * DAY) if usual_days else first
        _require_order(start, end)
        return Inquiry(self, panel, start, end)


@dataclass
class Inquiry:
    scope: Scope
    panel: Panel
    start: int
    end: int

    async def ask(self, *questions: Question, if_thinned: str = SHARED_OUT) -> list[Table]:
        tables = await self.panel.ask(Request([*questions], self.scope.now, self.scope.hide_names))
        if any(table.thinned for table in tables) and if_thinned not in self.scope.notes:
            self.scope.notes.append(if_thinned)
        return tables

    def heading(self) -> dict[str, Any]:
        """The fields of `Answer`."""
        panel = self.panel
        lacking = [
            f"The history of {listed(sorted(panel.sources.get(database) or ['one database']), 8)} is lacking: {cause}."
            for database, cause in panel.lacking.items()
        ]
        return {
            "start": moment_of(self.start),
            "end": moment_of(self.end),
            "timezone": self.scope.zone.key,
            "simulated": any(hello.simulated for hello in panel.present.values()),
            "complete": not lacking,
            "missing_sources": panel.missing_sources,
            "notes": lacking + self.scope.notes,
        }


def resume(scope: Scope, after: str | None) -> int:
    """Where a page begins. It keeps the first page's period, although `now` has moved."""
    if not after:
        return 0
    try:
        start, end, offset = map(int, after.split("_"))
        if offset < 0 or not 1900 <= moment_of(start).year <= moment_of(end).year <= 9000:
            raise ValueError
    except (ValueError, OverflowError):
        raise InputError("after: pass the `next` of the page before, as it was given") from None
    scope.start, scope.end = start, end
    return offset


def next_page(inquiry: Inquiry, offset: int, total: int) -> str | None:
    return f"{inquiry.start}_{inquiry.end}_{offset}" if offset < total else None


def _require_order(start: int, end: int) -> None:
    if start >= end:
        first, last = (moment_of(moment).isoformat().replace("+00:00", "Z") for moment in (start, end))
        raise InputError(f"start ({first}) must be before end ({last})")
