"""Mean units over time: for the site, and node by node."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from typing import Any, Generic, TypeVar

from gputally.base import KINDS, STATES, TIERS
from gputally.errors import InputError
from gputally.history import MOST_ROWS, MOST_STEPS, BackfillSeries, Heatmap, HeatmapRow, History, KindSeries, Means
from gputally.periods import DAY, SECOND, edges, moment_of, seconds_in, steps
from gputally_core.spans import joined, length, overlap
from gputally_query.history.scope import Inquiry, next_page
from gputally_runtime.messaging.history_requests import Observed, Question, Sums, Table

_USUAL_STEPS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 2 * 86400, 7 * 86400)
_LONGEST_STEP = 36500 * 86400
_OF_WAITING_JOBS = ("source", "kind", "model")
Key = TypeVar("Key", bound=Hashable)


class Axis:
    def __init__(self, inquiry: Inquiry, step: str | None, about: int) -> None:
        """Without a `step`, takes the shortest usual one that gives at most `about` steps."""
        least = (inquiry.end - inquiry.start) / SECOND / about
        usual = next((seconds for seconds in _USUAL_STEPS if seconds >= least), -int(-least // 86400) * 86400)
        self.seconds = min(seconds_in(step) if step else usual, _LONGEST_STEP)
        found = edges(inquiry.start, inquiry.end, steps(inquiry.start, inquiry.scope.zone, self.seconds), MOST_STEPS)
        if found is None:
            days = (inquiry.end - inquiry.start) / DAY
            raise InputError(
                f"the answer would be too large: {days:,.1f} days have over {MOST_STEPS:,} steps of {self.seconds} s; "
                "give a longer step, or none"
            )
        self.edges = found
        self.spans = list(pairwise(found))

    def fields(self) -> dict[str, Any]:
        return {"step_seconds": self.seconds, "times": [moment_of(edge) for edge in self.edges[:-1]]}


class _Curves(Generic[Key]):
    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        self.sums: dict[Key, dict[int, float]] = defaultdict(lambda: defaultdict(float))

    def means(self, key: Key, recorded: Iterable[int]) -> Means:
        """Null outside the steps that begin at `recorded`."""
        sums, steps_recorded = self.sums.get(key, {}), set(recorded)
        return [
            round(sums.get(start, 0) / (end - start), 6) if start in steps_recorded else None
            for start, end in self._axis.spans
        ]


def history_questions(inquiry: Inquiry, axis: Axis) -> list[Question]:
    filters = inquiry.scope.filters
    return [
        Sums("state", axis.edges, ["kind", "tier", "state"], ["unit_us", "offered_us"], filters),
        Sums("waiting", axis.edges, ["kind"], ["unit_us"], waiting_filters(inquiry)),
        Observed(inquiry.start, inquiry.end),
    ]


def waiting_filters(inquiry: Inquiry) -> dict[str, Any]:
    """A waiting job is on no node and in no tier."""
    return {name: value for name, value in inquiry.scope.filters.items() if name in _OF_WAITING_JOBS}


def queue_known(inquiry: Inquiry, observed: Table) -> list[tuple[int, int]]:
    source = inquiry.scope.filters.get("source")
    return joined((start, end) for name, start, end, known, _ in observed.rows if known and source in (None, name))


def history_of(inquiry: Inquiry, axis: Axis, tables: list[Table]) -> History:
    states, waiting, observed = tables
    curves = _Curves[tuple[str, ...]](axis)
    for bucket, kind, tier, state, amount, offered in states.rows:
        for key in ((kind,), (kind, state), (kind, state, tier)):
            curves.sums[key][bucket] += amount
        curves.sums[kind, "offered", tier][bucket] += offered
    for bucket, kind, amount in waiting.rows:
        curves.sums[kind, "waiting"][bucket] += amount
    known = queue_known(inquiry, observed) if "node" not in inquiry.scope.filters else []
    with_queue = [start for start, end in axis.spans if length(overlap([(start, end)], known))]
    series = []
    for kind in KINDS:
        if (kind,) in curves.sums or ((kind, "waiting") in curves.sums and known):
            recorded = curves.sums.get((kind,), {})
            # In a step that was all unknown, no backfill is not a fact.
            seen = [step for step in recorded if recorded[step] > curves.sums.get((kind, "unknown"), {}).get(step, 0)]
            backfill = {
                tier: BackfillSeries(
                    offered=curves.means((kind, "offered", tier), seen),
                    used=curves.means((kind, "backfill", tier), seen),
                )
                for tier in TIERS
            }
            by_state = {state: curves.means((kind, state), recorded) for state in STATES}
            waits = curves.means((kind, "waiting"), with_queue)
            series.append(KindSeries(kind=kind, states=by_state, backfill=backfill, waiting=waits))
    return History(**inquiry.heading(), **axis.fields(), series=series)


def history_rows(history: History) -> Iterator[list[object]]:
    """For CSV, where a gap is an empty cell."""
    uses = [(tier, use) for tier in TIERS for use in ("offered", "used")]
    yield ["time", "kind", *STATES, *(f"backfill_{use}_{tier}" for tier, use in uses), "waiting"]
    for series in history.series:
        curves = [*series.states.values(), *(getattr(series.backfill[tier], use) for tier, use in uses), series.waiting]
        for time, *values in zip(history.times, *curves, strict=True):
            yield [time.isoformat().replace("+00:00", "Z"), series.kind, *values]


async def heatmap_of(inquiry: Inquiry, axis: Axis, offset: int, limit: int) -> Heatmap:
    if limit * len(axis.spans) > MOST_ROWS // 4:
        raise InputError(f"the answer would be too large: {limit} nodes by {len(axis.spans):,} steps; lower `limit`")
    filters = inquiry.scope.filters
    [listed] = await inquiry.ask(
        Sums("state", [inquiry.start, inquiry.end], ["source", "node", "kind", "model"], ["unit_us"], filters)
    )
    models: dict[tuple[str, str, Any], set[str]] = defaultdict(set)
    for _, source, node, kind, model, _ in listed.rows:
        models[source, node, kind].add(model)
    page = sorted(models)[offset : offset + limit]
    curves = _Curves[tuple[str, ...]](axis)
    if page:
        only = filters | {"source": sorted({key[0] for key in page}), "node": sorted({key[1] for key in page})}
        [cells] = await inquiry.ask(Sums("state", axis.edges, ["source", "node", "kind", "state"], ["unit_us"], only))
        for bucket, source, node, kind, state, amount in cells.rows:
            curves.sums[source, node, kind][bucket] += amount
            curves.sums[source, node, kind, state][bucket] += amount
    rows = [
        HeatmapRow(
            source=key[0],
            node=key[1],
            kind=key[2],
            models=sorted(models[key]),
            states={s: curves.means((*key, s), curves.sums[key]) for s in STATES if (*key, s) in curves.sums},
        )
        for key in page
    ]
    more = next_page(inquiry, offset + limit, len(models))
    return Heatmap(**inquiry.heading(), **axis.fields(), nodes=rows, total=len(models), next=more)
