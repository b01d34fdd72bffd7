"""Puts imported intervals in the place of an earlier import's. Live observations are never touched."""

from itertools import pairwise

import msgspec

from gputally_accounting.history.importing.polls import LATE, Block, Polls
from gputally_accounting.store.database import Cursor
from gputally_core.spans import Span, overlap

_TABLES = ("state_intervals", "holder_intervals", "coverage")


def replace_imports(cursor: Cursor, source: str, polls: Polls) -> int:
    """Takes the intervals from the attached database `scratch`. Returns how many thinned days stay as they were."""
    blocks = [_up_to_the_next(cursor, source, block) for block in polls.blocks]
    kept = 0
    for start, end, last_poll in blocks:
        kept += _forget_rollups(cursor, source, (start, end))
        _cut(cursor, source, (start, end), (*_TABLES, "imports"))
        for table, made in (("state_intervals", "states"), ("holder_intervals", "holders")):
            cursor.execute(
                f"""INSERT INTO {table} BY NAME
                SELECT * REPLACE (least(ended, {end}) AS ended), ? AS source, true AS imported
                FROM scratch.{made} WHERE started >= {start} AND started < {end} ORDER BY started""",
                [source],
            )
        _cover(cursor, source, list(overlap([(start, end)], polls.covered)))
        cursor.execute("INSERT INTO imports VALUES (?, ?, ?, ?, ?)", [source, start, end, start, last_poll])
    imports = cursor.execute(
        "SELECT started, ended, last_poll FROM imports WHERE source = ? ORDER BY started", [source]
    ).fetchall()
    edges = {edge for block in blocks for edge in block[:2]}
    for (_, end, last_poll), (start, _, _) in pairwise(imports):
        if end < start and edges & {end, start}:
            _bridge(cursor, source, (end, start), missed=start - last_poll > LATE * (end - last_poll))
    return kept


def _up_to_the_next(cursor: Cursor, source: str, block: Block) -> Block:
    """The last sample stands only until the first poll of a later file, even one that was imported earlier."""
    [(following,)] = cursor.execute(
        "SELECT min(first_poll) FROM imports WHERE source = ? AND first_poll > ? AND first_poll = started",
        [source, block.last_poll],
    ).fetchall()
    return block._replace(end=min(block.end, following or block.end))


def _bridge(cursor: Cursor, source: str, gap: Span, missed: bool) -> None:
    """Between two imports the last sample goes on standing, unless a poll was missed: then its GPUs are unknown."""
    start, end = gap
    _forget_rollups(cursor, source, gap, only_unsampled=True)
    _cut(cursor, source, gap, _TABLES)
    unknown = ", 'unknown' AS state, 'missed_poll' AS reason, 0 AS backfill_available" if missed else ""
    for table in _TABLES[: 1 if missed else 2]:
        cursor.execute(
            f"""INSERT INTO {table} SELECT * REPLACE ({start} AS started, {end} AS ended, 0 AS events {unknown})
            FROM {table} WHERE imported AND source = ? AND ended = {start}""",
            [source],
        )
    if not missed:
        _cover(cursor, source, [gap])


def _cut(cursor: Cursor, source: str, span: Span, tables: tuple[str, ...]) -> None:
    """Takes a span out of what was imported, and keeps the parts of rows that reach beyond it."""
    start, end = span
    for table in tables:
        ours = "source = $1" if table == "imports" else "source = $1 AND imported"
        within = f"{ours} AND started < {end} AND ended > {start}"
        quiet = ", 0 AS events" if table.endswith("intervals") else ""
        cursor.execute(
            f"""INSERT INTO {table}
            SELECT * REPLACE ({start} AS ended {quiet}) FROM {table} WHERE {within} AND started < {start}
            UNION ALL SELECT * REPLACE ({end} AS started) FROM {table} WHERE {within} AND ended > {end}""",
            [source],
        )
        cursor.execute(f"DELETE FROM {table} WHERE {within}", [source])


def _cover(cursor: Cursor, source: str, spans: list[Span]) -> None:
    cursor.execute(
        """INSERT INTO coverage
        SELECT ?, span[1], span[2], true, false, 0 FROM (SELECT unnest(from_json(?, '[["BIGINT"]]')) AS span)""",
        [source, msgspec.json.encode(spans).decode()],
    )


def _forget_rollups(cursor: Cursor, source: str, span: Span, only_unsampled: bool = False) -> int:
    """A thinned day's rollups are all that is left of it, so they go only if the import replaces all that they hold."""
    start, end = span
    touched = f"d.source = ? AND d.started < {end} AND d.ended > {start}"
    replaced = "false" if only_unsampled else f"c.imported AND d.started >= {start} AND d.ended <= {end}"
    cursor.execute(
        f"""DELETE FROM rolled_days d WHERE {touched} AND NOT (d.thinned AND EXISTS (SELECT 1 FROM coverage c
            WHERE c.source = d.source AND c.started < d.ended AND c.ended > d.started AND NOT ({replaced})))""",
        [source],
    )
    return len(cursor.execute(f"SELECT 1 FROM rolled_days d WHERE {touched}", [source]).fetchall())
