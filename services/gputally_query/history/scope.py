"""What one question is about: its period, its filters and the databases that answer it."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, cast
from zoneinfo import ZoneInfo

from gputally.base import UNKNOWN_MODEL, Kind, UnitType
from gputally.cost import HolderFilters
from gputally.errors import InputError, NotFoundError
from gputally.history import Filters, Period, UsageQuestion
from gputally.periods import DAY, micros, moment_of, parse_time, zone_named
from gputally_core.catalogue import product_names
from gputally_core.catalogue.models import Catalogue
from gputally_core.wording import listed
from gputally_query.history.databases import Databases, Replies
from gputally_runtime.messaging.history_requests import Extent, Question, Request, Table
from gputally_runtime.settings import Settings

_PLAIN_FILTERS = Filters.model_fields.keys() - Period.model_fields.keys()
OF_HOLDERS = ("user", "project")
_THINNED = "Detail from part of this period has been deleted (`history.keep_detail_days`). "
SHARED_OUT = f"{_THINNED}Where a step cuts through a stored hour or day, it gets an even share of it."
LEFT_OUT = f"{_THINNED}That part is left out."


@dataclass
class Scope:
    """Its times are microseconds. `start` and `end` are set by `settle`, if the question leaves them out."""

    zone: ZoneInfo
    catalogue: Catalogue
    now: int
    hide_names: bool
    filters: dict[str, Any]
    start: int | None
    end: int | None
    notes: list[str] = field(default_factory=list)

    @property
    def unit_filters(self) -> dict[str, Any]:
        """Without those that only a job has."""
        return {name: value for name, value in self.filters.items() if name not in OF_HOLDERS}

    @property
    def is_about_holders(self) -> bool:
        return any(name in self.filters for name in OF_HOLDERS)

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
        if isinstance(question, HolderFilters | UsageQuestion):
            filters |= {name: value for name in OF_HOLDERS if (value := getattr(question, name))}
        if "user" in filters and settings.hide_names:
            raise InputError("user: names are hidden by the `hide_names` setting")
        if "model" in filters:
            if len(catalogue.split(filters["model"])) > 1:
                raise InputError("model: give one model. To compare models, use `by=model`")
            named = named_by(filters["model"], catalogue)
            filters = named | filters | {"model": named["model"]}
        return cls(zone, catalogue, micros(now), settings.hide_names, filters, start, end)

    async def settle(self, databases: Databases, usual_days: int | None) -> "HistoryQuery":
        """Without `usual_days`, a question with no start covers all of the history."""
        start, end, source = self.start, self.end, self.filters.get("source")
        extents = Table([])
        if (
            start is None
            or end is None
            or source
            or any(h.starting or h.catching_up for h in databases.present.values())
        ):
            [extents] = await databases.ask(Request([Extent()], self.now))
            known = {row[0] for row in extents.rows}.union(*databases.sources.values())
            if source and source not in known:
                others = f"; the sources with history are {listed(sorted(known), 8)}" if known else ""
                raise NotFoundError(f"there is no history of a source named {source!r}{others}")
            rows = [row for row in extents.rows if source in (None, row[0])]
            if end is None:
                end = max((row[2] for row in rows), default=self.now)
                end = self.now if start is not None and start >= end else end
            if start is None:
                first = min((row[1] for row in rows if row[1] < end), default=end - DAY)
                start = max(first, end - usual_days * DAY) if usual_days else first
        _require_order(start, end)
        behind = _catching_up(databases, extents, min(end, self.now))
        return HistoryQuery(self, databases, start, end, sorted(name for name in behind if source in (None, name)))


def named_by(spelling: str, catalogue: Catalogue) -> dict[str, Any]:
    """The columns that a model's name fixes, as history stores them: `NVIDIA-H100-80GB-HBM3` is an H100 of 80 GB."""
    model, name = catalogue.identify(spelling).model, product_names.parse(spelling)
    found = {
        "model": spelling if model == UNKNOWN_MODEL else model,
        # The 80GB of "A100-80GB" is the card's, which a partition of it does not have.
        "memory_gb": None if name.profile else catalogue.named_memory(spelling),
        "profile": name.profile,
    }
    return {column: value for column, value in found.items() if value}


@lru_cache(maxsize=1024)
def unit_label(model: str, memory_gb: float | None, profile: str | None, kind: Kind = "whole") -> str:
    return UnitType(model=model, memory_gb=memory_gb, profile=profile, kind=kind).label


def _catching_up(databases: Databases, extents: Table, end: int) -> set[str]:
    """The sources whose record stops before `end` while accounting still has their events to work through."""
    recorded_until = {row[0]: row[3] for row in extents.rows if row[3:] and row[3]}
    behind = set()
    for database, hello in databases.present.items():
        behind.update(hello.catching_up)
        if hello.starting:
            behind.update(recorded_until.keys() & {*hello.sources, *databases.sources.get(database, ())})
    return {name for name in behind if recorded_until.get(name, 0) < end}


@dataclass
class HistoryQuery:
    scope: Scope
    databases: Databases
    start: int
    end: int
    catching_up: list[str]

    async def ask(self, *questions: Question, if_thinned: str = SHARED_OUT) -> list[Table]:
        return self.tables(await self.fetch(*questions), if_thinned)

    async def fetch(self, *questions: Question) -> Replies:
        return await self.databases.fetch(Request([*questions], self.scope.now, self.scope.hide_names))

    def tables(self, replies: Replies, if_thinned: str = SHARED_OUT) -> list[Table]:
        tables = replies.tables()
        if any(table.thinned for table in tables) and if_thinned not in self.scope.notes:
            self.scope.notes.append(if_thinned)
        return tables

    def detached(self) -> "HistoryQuery":
        """A copy for another process, which can neither ask the databases nor look up a model."""
        scope = replace(self.scope, catalogue=cast(Catalogue, None))
        return replace(self, scope=scope, databases=replace(self.databases, connection=None))

    def heading(self) -> dict[str, Any]:
        """The fields of `Answer`."""
        databases = self.databases
        missing = [
            f"The history of {listed(sorted(databases.sources.get(name) or ['one database']), 8)} is missing: {cause}."
            for name, cause in databases.failed.items()
        ]
        if self.catching_up:
            missing.append(
                f"Accounting is still catching up on {listed(self.catching_up, 8)}. "
                "The latest hours are unknown until it has finished, so ask again later."
            )
        return {
            "start": moment_of(self.start),
            "end": moment_of(self.end),
            "timezone": self.scope.zone.key,
            "simulated": any(hello.simulated for hello in databases.present.values()),
            "complete": not missing,
            "missing_sources": sorted({*databases.missing_sources, *self.catching_up}),
            "notes": missing + self.scope.notes,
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


def next_page(query: HistoryQuery, offset: int, total: int) -> str | None:
    return f"{query.start}_{query.end}_{offset}" if offset < total else None


def _require_order(start: int, end: int) -> None:
    if start >= end:
        first, last = (moment_of(moment).isoformat().replace("+00:00", "Z") for moment in (start, end))
        raise InputError(f"start ({first}) must be before end ({last})")
