"""Mean units over time: for the site, and node by node."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from typing import Any, Generic, TypeVar

from gputally.base import KINDS, STATES, TIERS
from gputally.errors import InputError
from gputally.history import MOST_ROWS, MOST_STEPS, BackfillSeries, Heatmap, HeatmapRow, History, KindSeries, Means
from gputally.periods import DAY, SECOND, edges, moment_of, seconds_in, steps
from gputally_core.spans import Span, joined
from gputally_query.history.recording import Recording, time_in
from gputally_query.history.scope import HistoryQuery, next_page
from gputally_query.history.waiting import Queues, mean_wanted
from gputally_runtime.messaging.history_requests import Extent, Observed, Question, Sums, Table

_USUAL_STEPS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 2 * 86400, 7 * 86400)
_LONGEST_STEP = 36500 * 86400
Key = TypeVar("Key", bound=Hashable)


class Axis:
    def __init__(self, query: HistoryQuery, step: str | None, about: int) -> None:
        """Without a `step`, takes the shortest usual one that gives at most `about` steps."""
        least = (query.end - query.start) / SECOND / about
        usual = next((seconds for seconds in _USUAL_STEPS if seconds >= least), -int(-least // 86400) * 86400)
        self.seconds = min(seconds_in(step) if step else usual, _LONGEST_STEP)
        found = edges(query.start, query.end, steps(query.start, query.scope.zone, self.seconds), MOST_STEPS)
        if found is None:
            days = (query.end - query.start) / DAY
            raise InputError(
                f"the answer would be too large: {days:,.1f} days have over {MOST_STEPS:,} steps of {self.seconds} s; "
                "give a longer step, or none"
            )
        self.edges = found
        self.spans = list(pairwise(found))

    def fields(self) -> dict[str, Any]:
        return {"step_seconds": self.seconds, "times": [moment_of(edge) for edge in self.edges[:-1]]}


class _Curves(Generic[Key]):
    def __init__(self, axis: Axis, history: list[Span] | None = None) -> None:
        """A mean is over the part of its step that lies within `history`: the time before that is not a zero."""
        self._lengths = {step[0]: time_in(step, history or []) or step[1] - step[0] for step in axis.spans}
        self.sums: dict[Key, dict[int, float]] = defaultdict(lambda: defaultdict(float))

    def means(self, key: Key, recorded: Iterable[int]) -> Means:
        """Null outside the steps that begin at `recorded`."""
        sums, steps_recorded = self.sums.get(key, {}), set(recorded)
        return [
            round(sums.get(start, 0) / length, 6) if start in steps_recorded else None
            for start, length in self._lengths.items()
        ]


def history_questions(query: HistoryQuery, axis: Axis, of_waiting_jobs: dict[str, Any]) -> list[Question]:
    filters = query.scope.unit_filters
    return [
        Sums("state", axis.edges, ["kind", "tier", "state"], ["unit_us", "offered_us"], filters),
        Sums("state", [query.start, query.end], ["source"], ["unit_us"], filters),
        Sums("waiting", axis.edges, ["kind", "source"], ["unit_us"], of_waiting_jobs),
        Observed(query.start, query.end),
        Extent(),
    ]


def history_of(query: HistoryQuery, axis: Axis, tables: list[Table]) -> History:
    states, sources, waiting, observed, extents = tables
    recording = Recording(query, observed, (row[-2] for row in (*sources.rows, *waiting.rows)))
    queues = Queues(recording, {row[0]: (row[1], row[2]) for row in extents.rows})
    curves = _Curves[tuple[str, ...]](axis, joined(queues.extents[s] for s in recording.sources if s in queues.extents))
    for bucket, kind, tier, state, amount, offered in states.rows:
        for key in ((kind,), (kind, state), (kind, state, tier)):
            curves.sums[key][bucket] += amount
        curves.sums[kind, "offered", tier][bucket] += offered
    wanted: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for bucket, kind, source, amount in waiting.rows:
        wanted[kind, bucket][source] += amount
    known = [queues.is_known(step) and "node" not in query.scope.filters for step in axis.spans]
    partial = [queues.is_partial(step) for step in axis.spans]

    def waits(kind: str) -> Means:
        means = (round(mean_wanted(recording, step, wanted.get((kind, step[0]), {})), 6) for step in axis.spans)
        # While a queue is not recorded, "no job waits" is not a fact.
        return [m if seen and (m or not part) else None for m, seen, part in zip(means, known, partial, strict=True)]

    series = []
    for kind in KINDS:
        if (kind,) in curves.sums or (any(known) and any(key[0] == kind for key in wanted)):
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
            series.append(KindSeries(kind=kind, states=by_state, backfill=backfill, waiting=waits(kind)))
    share = recording.share((query.start, query.end))
    return History(**query.heading(), **axis.fields(), recorded=share, waiting_partial=partial, series=series)


def history_rows(history: History) -> Iterator[list[object]]:
    """For CSV, where a gap is an empty cell."""
    uses = [(tier, use) for tier in TIERS for use in ("offered", "used")]
    yield ["time", "kind", *STATES, *(f"backfill_{use}_{tier}" for tier, use in uses), "waiting"]
    for series in history.series:
        curves = [*series.states.values(), *(getattr(series.backfill[tier], use) for tier, use in uses), series.waiting]
        for time, *values in zip(history.times, *curves, strict=True):
            yield [time.isoformat().replace("+00:00", "Z"), series.kind, *values]


async def heatmap_of(query: HistoryQuery, axis: Axis, offset: int, limit: int) -> Heatmap:
    if limit * len(axis.spans) > MOST_ROWS // 4:
        raise InputError(f"the answer would be too large: {limit} nodes by {len(axis.spans):,} steps; lower `limit`")
    filters = query.scope.filters
    [listed] = await query.ask(
        Sums("state", [query.start, query.end], ["source", "node", "kind", "model"], ["unit_us"], filters)
    )
    models: dict[tuple[str, str, Any], set[str]] = defaultdict(set)
    for _, source, node, kind, model, _ in listed.rows:
        models[source, node, kind].add(model)
    page = sorted(models)[offset : offset + limit]
    curves = _Curves[tuple[str, ...]](axis)
    if page:
        only = filters | {"source": sorted({key[0] for key in page}), "node": sorted({key[1] for key in page})}
        [cells] = await query.ask(Sums("state", axis.edges, ["source", "node", "kind", "state"], ["unit_us"], only))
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
    more = next_page(query, offset + limit, len(models))
    return Heatmap(**query.heading(), **axis.fields(), nodes=rows, total=len(models), next=more)
