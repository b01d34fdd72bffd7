"""How much users and projects used the GPUs that they held."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from gputally.base import Kind
from gputally.periods import HOUR
from gputally.utilisation import MeasuredUse, MeasuredUses
from gputally_query.history.report.kinds import top_of_each_kind
from gputally_query.history.scope import HistoryQuery
from gputally_runtime.messaging.history_requests import Row, Sums


class Held(NamedTuple):
    bucket: int
    kind: Kind
    state: str
    user: str | None
    project: str | None
    unit_us: float
    measured_us: float
    busy_us: float
    idle_us: float
    events: float

    @classmethod
    def of(cls, row: Row) -> Self:
        """A period that cuts through stored measurements gets its share of them, which may exceed what was held."""
        held = cls(*row)
        if held.measured_us <= held.unit_us:
            return held
        part = held.unit_us / held.measured_us
        return held._replace(measured_us=held.unit_us, busy_us=held.busy_us * part, idle_us=held.idle_us * part)


def held_question(query: HistoryQuery, edges: list[int]) -> Sums:
    return Sums("holder", edges, [*Held._fields[1:5]], [*Held._fields[5:]], query.scope.filters)


def measured_uses(held: Iterable[Held], top: int) -> MeasuredUses:
    rows = list(held)

    def lines(name_of: Callable[[Held], str | None]) -> list[MeasuredUse]:
        groups: dict[tuple[Kind, str | None], list[Held]] = defaultdict(list)
        for row in rows:
            groups[row.kind, name_of(row)].append(row)
        found = [
            MeasuredUse(
                name=name,
                kind=kind,
                held_hours=sum(row.unit_us for row in own) / HOUR,
                measured_hours=measured / HOUR,
                mean_percent=100 * sum(row.busy_us for row in own) / measured,
                idle_hours=sum(row.idle_us for row in own) / HOUR,
            )
            for (kind, name), own in groups.items()
            if (measured := sum(row.measured_us for row in own))
        ]
        found.sort(key=lambda line: (-line.idle_hours, -line.measured_hours, line.name or ""))
        return top_of_each_kind(found, lambda line: line.kind, top)

    return MeasuredUses(
        totals=lines(lambda _: None), by_user=lines(lambda row: row.user), by_project=lines(lambda row: row.project)
    )
