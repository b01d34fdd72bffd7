"""Reads Parquet and SQLite files of samples into one table, `samples`, of a scratch database."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from gputally.errors import InputError
from gputally_accounting.store.database import Cursor
from gputally_core.wording import listed

NEEDED = ("Name", "Machine", "AssignedGPUs", "State", "timestamp")
OPTIONAL = (
    "AvailableGPUs", "GPUs_DeviceName", "GPUs_GlobalMemoryMb", "PrioritizedProjects", "GPUsAverageUsage",
    "RemoteOwner", "GlobalJobId", "PreventJobsReason",
)  # fmt: skip
_TABLE = "gpu_state"
_LIKELY_TIMES = "6.3e14 AND 7.3e15"
"""The years 1990 to 2200."""
_PARQUET_ROWS, _SQLITE_ROWS = 1_000_000, 122_880

CREATE_SAMPLES = """CREATE TABLE samples (
    file INT, position BIGINT, clock BIGINT, in_utc BOOLEAN, repeated BOOLEAN, machine VARCHAR, slot VARCHAR,
    gpu VARCHAR, backfill BOOLEAN, state VARCHAR, listed BOOLEAN, prevented BOOLEAN, product VARCHAR, mib DOUBLE,
    owners VARCHAR, "user" VARCHAR, job VARCHAR, usage DOUBLE
)"""
"""`clock` is the timestamp's reading in microseconds; `repeated` marks the second pass through an autumn hour."""


@dataclass
class SampleFile:
    path: Path
    is_sqlite: bool
    columns: dict[str, str]
    """The file's spelling of each column that it has."""
    rows: int
    typed_clock: str | None = None
    """The type of a `timestamp` column that is not text."""


def inspect(cursor: Cursor, path: Path) -> SampleFile:
    with _naming(path):
        with path.open("rb") as file:
            magic = file.read(16)
        if magic.startswith(b"PAR1"):
            described = cursor.execute("DESCRIBE FROM read_parquet(?)", [_literal(path)]).fetchall()
            types = {row[0]: row[1] for row in described}
            [(rows,)] = cursor.execute("SELECT count(*) FROM read_parquet(?)", [_literal(path)]).fetchall()
        elif magic == b"SQLite format 3\0":
            with _sqlite(path) as connection:
                types = {row[1]: "VARCHAR" for row in connection.execute(f"PRAGMA table_info({_TABLE})")}
                if not types:
                    raise InputError(f"{path} has no table `{_TABLE}`, so nothing was imported")
                [(rows,)] = connection.execute(f"SELECT count(*) FROM {_TABLE}").fetchall()
        else:
            what = "neither Parquet nor SQLite" if magic else "empty"
            raise InputError(f"{path} is {what}, so nothing was imported")
    spelled = {name.lower(): name for name in types}
    if lacking := [name for name in NEEDED if name.lower() not in spelled]:
        raise InputError(
            f"{path} lacks the column{'s' * (len(lacking) > 1)} {listed(lacking, 5)}, so nothing was imported"
        )
    columns = {name: spelled[name.lower()] for name in (*NEEDED, *OPTIONAL) if name.lower() in spelled}
    clock_type = types[columns["timestamp"]]
    return SampleFile(path, magic.startswith(b"SQL"), columns, rows, None if clock_type == "VARCHAR" else clock_type)


def load(cursor: Cursor, file: SampleFile, number: int, advance: Callable[[int], None]) -> None:
    with _naming(file.path):
        for rows, parameter, count in _sqlite_batches(file) if file.is_sqlite else _parquet_batches(file):
            cursor.execute(_insert(file, number, rows), [parameter])
            advance(count)
    [(untimed,)] = cursor.execute(
        f"SELECT min(position) FROM samples WHERE file = {number} AND coalesce(clock, 0) NOT BETWEEN {_LIKELY_TIMES}"
    ).fetchall()
    if untimed is not None:
        raise InputError(f"{file.path}: the timestamp of row {untimed + 1:,} is not a time, so nothing was imported")


def _parquet_batches(file: SampleFile) -> Iterator[tuple[str, str, int]]:
    columns = ", ".join(f'"{spelling}" AS "{name}"' for name, spelling in file.columns.items())
    for first in range(0, file.rows, _PARQUET_ROWS):
        rows = f"""SELECT file_row_number AS position, {columns} FROM read_parquet(?, file_row_number = true)
            WHERE file_row_number >= {first} AND file_row_number < {first + _PARQUET_ROWS}"""
        yield rows, _literal(file.path), min(_PARQUET_ROWS, file.rows - first)


def _sqlite_batches(file: SampleFile) -> Iterator[tuple[str, str, int]]:
    """DuckDB's SQLite extension is a download, so the rows cross as JSON."""
    values = ", ".join(f'CAST("{spelling}" AS TEXT)' for spelling in file.columns.values())
    columns = ", ".join(f'item[{n}] AS "{name}"' for n, name in enumerate(file.columns, 1))
    first = 0
    with _sqlite(file.path) as connection, tempfile.TemporaryDirectory(prefix="gputally-import-") as folder:
        connection.text_factory = bytes
        found = connection.execute(f"SELECT json_array({values}) FROM {_TABLE}")
        while batch := found.fetchmany(_SQLITE_ROWS):
            # A parameter of this size would take much longer than a file.
            lines = Path(folder) / f"{first}.json"
            lines.write_text(b"\n".join(row for (row,) in batch).decode(errors="replace"), encoding="utf-8")
            rows = f"""SELECT {first} + row_number() OVER () - 1 AS position, {columns}
                FROM read_json(?, format = 'newline_delimited', records = false, columns = {{item: 'VARCHAR[]'}})"""
            yield rows, _literal(lines), len(batch)
            lines.unlink()
            first += len(batch)


def _insert(file: SampleFile, number: int, rows: str) -> str:
    def text(name: str) -> str:
        return f"""nullif(trim("{name}"::VARCHAR), '')""" if name in file.columns else "NULL::VARCHAR"

    def said(name: str) -> str:
        """Undefined and empty both mean none, however the collector script wrote them."""
        return f"if(lower({text(name)}) IN ('undefined', 'none', 'nan', 'null'), NULL, {text(name)})"

    def number_in(name: str) -> str:
        value = f'try_cast("{name}" AS DOUBLE)' if name in file.columns else "NULL::DOUBLE"
        return f"if({value} BETWEEN 0 AND 1e9, {value}, NULL)"

    if file.typed_clock:
        in_utc, clock = str("TIME ZONE" in file.typed_clock), 'try_cast("timestamp" AS TIMESTAMP)'
    else:
        in_utc = r"""regexp_matches("timestamp", ':[0-9.]+ ?(Z|UTC|[+-][0-9]{2}(:?[0-9]{2})?)$')"""
        clock = f"""if({in_utc}, try_cast("timestamp" AS TIMESTAMPTZ)::TIMESTAMP, try_cast("timestamp" AS TIMESTAMP))"""
    # The collector script spells an id with - in one column and with _ in another.
    return f"""INSERT INTO samples SELECT {number}, position, clock, in_utc, false, machine, slot, gpu,
            coalesce(contains(lower(replace(slot, machine, '')), 'backfill'), false), state,
            coalesce(contains(available || ',', replace(gpu, '/', '-') || ','), false),
            prevented, product, mib, owners, "user", job, usage
        FROM (SELECT *, trim(unnest(string_split(gpus, ','))) AS gpu FROM (SELECT
            position, try(epoch_us({clock})) AS clock, {in_utc} AS in_utc, {text("Name")} AS slot,
            coalesce({text("Machine")}, split_part("Name"::VARCHAR, '@', -1)) AS machine,
            replace({said("AssignedGPUs")}, '_', '-') AS gpus, lower({text("State")}) AS state,
            rtrim(replace(replace(replace({text("AvailableGPUs")}, '_', '-'), '/', '-'), ' ', ''), ']}}') AS available,
            {said("PreventJobsReason")} IS NOT NULL AS prevented, {said("GPUs_DeviceName")} AS product,
            {number_in("GPUs_GlobalMemoryMb")} AS mib, {said("PrioritizedProjects")} AS owners,
            {said("RemoteOwner")} AS "user", {said("GlobalJobId")} AS job, {number_in("GPUsAverageUsage")} AS usage
        FROM ({rows}))) WHERE gpu <> '' AND machine <> ''"""


def _literal(path: Path) -> str:
    """DuckDB takes a file's name as a pattern."""
    return "".join(f"[{character}]" if character in "*?[" else character for character in str(path.absolute()))


def _sqlite(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise
    except (duckdb.Error, sqlite3.Error, UnicodeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{path} is corrupt or cannot be read, so nothing was imported ({cause})") from None
