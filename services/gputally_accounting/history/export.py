"""Writes the history as plain tables, with gaps and imports resolved as every question resolves them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import duckdb

from gputally.base import utc_now
from gputally.errors import InputError
from gputally.periods import HOUR, micros
from gputally_accounting.history.copies import consistent_copy, scratch_near
from gputally_accounting.history.questions import measures
from gputally_accounting.history.questions.segments import Segment, Statement, plan, rows_within
from gputally_accounting.history.questions.windows import SourceHistory, read_histories
from gputally_accounting.store.database import Cursor, Database, quoted
from gputally_accounting.store.journal import fold
from gputally_accounting.store.schema import TOPICS
from gputally_core.csv_text import FORMULA
from gputally_runtime.settings import Settings

Format = Literal["parquet", "csv"]
_EVENTS = {"holder": "evictions", "waiting": "jobs_left"}
_HOURS = {
    "unit_us": "gpu_hours",
    "offered_us": "backfill_available_hours",
    "measured_us": "measured_hours",
    "busy_us": "busy_hours",
    "idle_us": "idle_hours",
    "job_us": "job_hours",
}
_CONTROL = r"[\x00-\x1f\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}]"


class Selection(NamedTuple):
    start: int
    end: int
    source: str | None = None


def export(settings: Settings, folder: Path, file_format: Format, selection: Selection) -> dict[Path, int]:
    """Returns the rows of each file. It works on a copy, so accounting may be running."""
    with (
        scratch_near(folder) as scratch,
        Database.open(
            consistent_copy(settings.data_path, settings, scratch).parent, settings, either_sort=True
        ) as database,
        database.cursor() as cursor,
    ):
        fold(database, cursor)
        histories = [past for past in read_histories(cursor).values() if selection.source in (None, past.name)]
        if selection.source and not histories:
            raise InputError(f"there is no history of a source named {selection.source!r}")
        mark = "simulated_" * database.simulated
        tables = {
            folder / f"{mark}{name}.{file_format}": statement
            for name, statement in _tables(histories, selection, settings.hide_names)
        }
        if taken := next((path for path in tables if path.exists()), None):
            raise InputError(f"{taken} exists already; name an empty directory")
        try:
            rows = {path: _write(cursor, table, scratch / path.name, file_format) for path, table in tables.items()}
        except duckdb.IOException as error:
            raise InputError(f"cannot write in {folder}: {error}") from None
        # Only now, so that an export which fails can be run again.
        folder.mkdir(parents=True, exist_ok=True)
        for path in tables:
            (scratch / path.name).rename(path)
        return rows


def _tables(histories: list[SourceHistory], selection: Selection, hide_names: bool) -> Iterator[tuple[str, Statement]]:
    def shown(names: Iterable[str]) -> list[str]:
        return [f'{measures.dimension(name, hide_names)} AS "{name}"' for name in names]

    start, end, source = selection
    # No source has this name. A table without records is still written, with its columns.
    no_records = [Segment("", start, end, start, end)]
    for topic, columns in TOPICS.items():
        segments = plan(topic, histories, [(start, end)], [], micros(utc_now())).segments.get(None)
        rows = rows_within(topic, None, segments or no_records, set(columns))
        values = shown(name for name in columns if name != "since")
        values += [f"{_time('since')} AS since"] * ("since" in columns)
        values += [f"if(ended <= hi, events, 0) AS {_EVENTS[topic]}"] if topic in _EVENTS else []
        values += [f"units * length / {HOUR} AS gpu_hours"] * ("units" in columns)
        sql = f"""SELECT source, {_time("first")} AS start, {_time("last")} AS "end", {", ".join(values)}, imported
            FROM ({rows.sql}) ORDER BY first"""
        yield f"{topic}_intervals", Statement(sql, rows.parameters)
    for rollup in (rollup for rollups in measures.ROLLUPS.values() for rollup in rollups):
        values = shown(rollup.columns)
        values += [
            f"{amount} / {HOUR} AS {_HOURS[amount]}" if amount in _HOURS else "events::BIGINT AS evictions"
            for amount in rollup.amounts
        ]
        sql = f"""SELECT source, {_time("started")} AS start, {_time("ended")} AS "end", {", ".join(values)}
            FROM {rollup.table} r WHERE started >= {start} AND ended <= {end} AND source = coalesce(?::VARCHAR, source)
            AND EXISTS (SELECT 1 FROM rolled_days d
                WHERE d.source = r.source AND d.started <= r.started AND d.ended >= r.ended) ORDER BY started"""
        yield rollup.table, Statement(sql, [source])
    measured = measures.MEASURED
    whole = [Segment(past.name, start, end, start, end) for past in histories] or no_records
    rows = rows_within("holder", measured, whole, set(measured.columns), measured.amounts)
    values = shown(measured.columns)
    values += [f"{amount} / {HOUR} AS {_HOURS[amount]}" for amount in measured.amounts]
    sql = f"""SELECT source, {_time("first")} AS start, {_time("last")} AS "end", {", ".join(values)}
        FROM ({rows.sql}) ORDER BY first"""
    yield measured.table, Statement(sql, rows.parameters)


def _time(column: str) -> str:
    return f"make_timestamp({column})::TIMESTAMPTZ"


def _write(cursor: Cursor, statement: Statement, path: Path, file_format: Format) -> int:
    sql, options = statement.sql, "FORMAT parquet, COMPRESSION zstd"
    if file_format == "csv":
        described = cursor.execute(f"DESCRIBE {sql}", statement.parameters).fetchall()
        sql = f"SELECT {', '.join(_for_a_spreadsheet(name, sql_type) for name, sql_type, *_ in described)} FROM ({sql})"
        texts = ", ".join(f'"{name}"' for name, sql_type, *_ in described if sql_type == "VARCHAR")
        options = f"FORMAT csv, HEADER, FORCE_QUOTE ({texts})"
    [(rows,)] = cursor.execute(f"COPY ({sql}) TO {quoted(path)} ({options})", statement.parameters).fetchall()
    return int(rows)


def _for_a_spreadsheet(name: str, sql_type: str) -> str:
    """As `csv_text` does it: control characters are spelled out, and an apostrophe disarms a formula."""
    column = f'"{name}"'
    if sql_type == "VARCHAR":
        spelled = r"printf(if(unicode(c) < 256, '\x%02x', '\u%04x'), unicode(c))"
        each = f"[if(regexp_matches(c, '{_CONTROL}'), {spelled}, c) FOR c IN string_split({column}, '')]"
        shown = f"if(regexp_matches({column}, '{_CONTROL}'), array_to_string({each}, ''), {column})"
        return rf"regexp_replace({shown}, '{FORMULA.pattern}', '\1''\2', 'g') AS {column}"
    if sql_type.startswith("TIMESTAMP"):
        return f"strftime({column}::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%fZ') AS {column}"
    return column
