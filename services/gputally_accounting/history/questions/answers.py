"""Answers the query service's questions from one view of the database."""

import msgspec

from gputally.errors import InputError
from gputally.history import MOST_ROWS
from gputally_accounting.history.questions import measures
from gputally_accounting.history.questions.measures import MEASURED
from gputally_accounting.history.questions.segments import (
    Plan,
    Segment,
    Statement,
    buckets_between,
    plan,
    rows_within,
    scans,
)
from gputally_accounting.history.questions.windows import SourceHistory, read_histories
from gputally_accounting.store.database import Cursor
from gputally_core.spans import overlap, without
from gputally_runtime.messaging.history_requests import (
    Extent,
    Filters,
    Intervals,
    Observed,
    Question,
    Row,
    Stretches,
    Sums,
)

_MOST_INTERVALS = 50_000


class Answer(msgspec.Struct):
    """Encodes as a `Table`. DuckDB writes the rows, since making Python objects of them would stall the writer."""

    rows: msgspec.Raw = msgspec.Raw(b"[]")
    thinned: bool = False

    @classmethod
    def of(cls, rows: list[Row]) -> "Answer":
        return cls(msgspec.Raw(msgspec.json.encode(rows)))


class View:
    """Use it within one transaction. `use_rollups` is turned off only to check and to time them."""

    def __init__(self, cursor: Cursor, now: int, *, hide_names: bool = False, use_rollups: bool = True) -> None:
        self._cursor, self._now, self._hide_names, self._use_rollups = cursor, now, hide_names, use_rollups
        self._histories = read_histories(cursor)

    def answer(self, question: Question) -> Answer:
        match question:
            case Extent():
                return Answer.of(
                    [
                        [name, *past.extent(self._now), past.live[-1].end if past.live else None]
                        for name, past in self._histories.items()
                    ]
                )
            case Sums():
                return self._sums(question)
            case Observed():
                return Answer.of([row for past in self._histories.values() for row in self._observed(past, question)])
            case Intervals():
                return self._intervals(question)
            case Stretches():
                return self._stretches(question)

    def _sums(self, question: Sums) -> Answer:
        topic, filters = question.topic, self._checked(question.filters)
        columns = measures.needed_columns(topic, [*question.by, *filters, *question.measures])
        amounts = {measures.amount_behind(measure) for measure in question.measures}
        if len(question.edges) < 2 or not amounts or amounts - measures.AMOUNTS[topic].keys():
            raise InputError(f"this database cannot sum {question.measures} of {topic} intervals")
        rollups = [
            rollup
            for rollup in measures.ROLLUPS[topic]
            if self._use_rollups and columns <= set(rollup.columns) and amounts <= set(rollup.amounts)
        ]
        sources, buckets = self._sources(filters), buckets_between(question.edges)
        planned = plan(topic, sources, buckets, rollups, self._now)
        keys = ["bucket", *(measures.dimension(name, self._hide_names) for name in question.by)]
        where, values = measures.condition(filters)
        parts = [
            rows_within(topic, rollup, scan, columns, amounts)
            for rollup, segments in planned.segments.items()
            for scan in scans(segments)
        ]
        if topic == "holder" and amounts & {*MEASURED.amounts} and columns <= {*MEASURED.columns}:
            whole = [Segment(past.name, *span, *span) for past in sources for span in buckets]
            parts += [rows_within(topic, MEASURED, whole, columns, amounts)] if whole else []
        if not parts:
            return Answer(thinned=planned.thinned)
        selected = [*keys, *map(measures.total, question.measures)]
        sql = " UNION ALL ".join(
            f"SELECT {', '.join(selected)} FROM ({part.sql}) WHERE {where} GROUP BY ALL" for part in parts
        )
        if len(parts) > 1:
            names = [f"c{index}" for index in range(len(selected))]
            merged = [*names[: len(keys)], *(f"sum({name})" for name in names[len(keys) :])]
            sql = f"SELECT {', '.join(merged)} FROM ({sql}) AS parts({', '.join(names)}) GROUP BY ALL"
        parameters = [value for part in parts for value in (*part.parameters, *values)]
        return Answer(self._fetch(Statement(sql, parameters), len(selected), MOST_ROWS), planned.thinned)

    def _observed(self, past: SourceHistory, question: Observed) -> list[Row]:
        thinned = past.thinned()
        return [
            [past.name, *span, window.demand_known, kept]
            for window in past.windows(question.start, question.end, self._now)
            if not window.unrecorded
            for spans in [list(overlap([window[:2]], past.polled)) if window.imported else [window[:2]]]
            for kept, parts in ((True, without(spans, thinned)), (False, overlap(spans, thinned)))
            for span in parts
        ]

    def _intervals(self, question: Intervals) -> Answer:
        planned, rows = self._raw(question.topic, question.start, question.end, question.filters, question.columns)
        if not rows:
            return Answer(thinned=planned.thinned)
        columns = ", ".join(measures.dimension(name, self._hide_names) for name in question.columns)
        sql = f"SELECT first, last, if(ended <= hi, events, 0), {columns} FROM ({rows.sql})"
        found = self._fetch(rows._replace(sql=sql), 3 + len(question.columns), _MOST_INTERVALS, in_order=True)
        return Answer(found, planned.thinned)

    def _stretches(self, question: Stretches) -> Answer:
        planned, rows = self._raw(
            "state", question.start, question.end, question.filters, ["node", "state", "units", "owners"]
        )
        if not rows:
            return Answer(thinned=planned.thinned)
        sql = f"""WITH idle AS (
                SELECT source, node, first, last, units FROM ({rows.sql}) WHERE state = 'free'
                OR (state = 'reserved' AND list_contains(string_split(lower(owners), ','), lower(?::VARCHAR)))
            ), changes AS (
                SELECT source, node, moment, sum(change) AS change
                FROM (SELECT source, node, unnest([first, last]) AS moment, unnest([units, -units]) AS change FROM idle)
                GROUP BY ALL
            ), levels AS (
                SELECT moment, change, sum(change) OVER (PARTITION BY source, node ORDER BY moment) AS level
                FROM changes
            ), turns AS (
                SELECT moment, sum((level >= {question.units})::INT - (level - change >= {question.units})::INT) AS turn
                FROM levels GROUP BY moment HAVING turn <> 0
            ), edges AS (
                SELECT moment, nodes, lead(moment) OVER (ORDER BY moment) AS following
                FROM (SELECT moment, turn, sum(turn) OVER (ORDER BY moment) AS nodes FROM turns)
                WHERE nodes = 0 OR nodes = turn
            )
            SELECT moment, following FROM edges WHERE nodes > 0"""
        found = self._fetch(Statement(sql, [*rows.parameters, question.project]), 2, MOST_ROWS, in_order=True)
        return Answer(found, planned.thinned)

    def _raw(
        self, topic: str, start: int, end: int, filters: Filters, names: list[str]
    ) -> tuple[Plan, Statement | None]:
        columns = measures.needed_columns(topic, [*names, *self._checked(filters)])
        planned = plan(topic, self._sources(filters), [(start, end)], [], self._now)
        if not planned.segments.get(None):
            return planned, None
        rows = rows_within(topic, None, planned.segments[None], columns)
        where, values = measures.condition(filters)
        return planned, Statement(f"SELECT * FROM ({rows.sql}) WHERE {where}", rows.parameters + values)

    def _checked(self, filters: Filters) -> Filters:
        if self._hide_names and filters.keys() & {"user", "workload"}:
            raise InputError("names are hidden (the `hide_names` setting), so history cannot be narrowed to one user")
        return filters

    def _sources(self, filters: Filters) -> list[SourceHistory]:
        wanted = filters.get("source")
        names = self._histories if wanted is None else wanted if isinstance(wanted, list) else [wanted]
        return [past for name, past in self._histories.items() if name in names]

    def _fetch(self, statement: Statement, width: int, most: int, *, in_order: bool = False) -> msgspec.Raw:
        """The rows as a JSON array of arrays; `in_order` sorts them by their first column."""
        names = ", ".join(f"c{index}" for index in range(width))
        joined = f"string_agg(json_array({names})::VARCHAR, ',' {'ORDER BY c0' if in_order else ''})"
        [(count, text)] = self._cursor.execute(
            f"""SELECT count(*), encode(concat('[', {joined}, ']'))
            FROM ({statement.sql} LIMIT {most + 1}) AS found({names})""",
            statement.parameters,
        ).fetchall()
        if count > most:
            raise InputError(
                f"the answer would have over {most:,} rows; ask for a shorter period or fewer dimensions, "
                "add a filter, or take everything with `gputally export`"
            )
        return msgspec.Raw(text)
