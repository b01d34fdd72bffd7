"""The journal: commits are appended to it as they are, and other threads later fold them into the other tables.

Closing each interval in place, as it ends, would cost several times as much.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from gputally_accounting.store.commit_log import Page, insert
from gputally_accounting.store.database import Cursor, Database, transaction
from gputally_accounting.store.schema import TOPICS

Changes = dict[str, list[Sequence[object]]]
"""Rows by key. `<topic>`: id, source, started, then the topic's columns. `<topic>_ended`: id, ended, events.
`coverage`: source, started, ended, demand_known, heartbeat, and a serial that says which row is the latest."""

_KEYS = (*TOPICS, *(f"{topic}_ended" for topic in TOPICS), "coverage")
_BYTES_A_FOLD = 8_000_000
_ROWS_AN_ENTRY = 5000
_LOGGED_BYTES = 2**20


@dataclass(frozen=True)
class Batch:
    changes: Changes
    pages: Sequence[Page] = ()

    def __bool__(self) -> bool:
        return bool(self.changes or self.pages)

    @property
    def suits_commit_log(self) -> bool:
        return bool(self.pages) and self._small and sum(len(page.body) for page in self.pages) <= _LOGGED_BYTES

    @property
    def _small(self) -> bool:
        return sum(map(len, self.changes.values())) <= _ROWS_AN_ENTRY

    def write(self, cursor: Cursor) -> None:
        """Appends to the journal, in the caller's transaction."""
        if self._small:
            entries = [self.changes] if self.changes else []
        else:
            entries = [
                {key: rows[first : first + _ROWS_AN_ENTRY]}
                for key in _KEYS
                for rows in [self.changes.get(key, [])]
                for first in range(0, len(rows), _ROWS_AN_ENTRY)
            ]
        insert(cursor, [msgspec.json.encode(entry) for entry in entries], self.pages)


def fold(database: Database, cursor: Cursor) -> None:
    """Brings the other tables up to date with all that was committed before the call."""
    database.commits.drain()
    with database.upkeep:
        sizes = cursor.execute("SELECT strlen(changes) + coalesce(octet_length(body), 0) FROM journal").fetchall()
        entries = size = 0
        for position, (length,) in enumerate(sizes, 1):
            entries, size = entries + 1, size + length
            if size >= _BYTES_A_FOLD or position == len(sizes):
                with transaction(cursor):
                    _fold_oldest(cursor, entries)
                entries = size = 0


def _fold_oldest(cursor: Cursor, entries: int) -> None:
    structure = msgspec.json.encode({key: [["VARCHAR"]] for key in _KEYS}).decode()
    cursor.execute(
        f"""CREATE OR REPLACE TEMP TABLE folding AS
        SELECT * EXCLUDE (changes), unnest(from_json(changes, '{structure}'))
        FROM (SELECT rowid AS entry, * FROM journal ORDER BY rowid LIMIT {entries})"""
    )
    parts = (*_KEYS, "body", "drop_before")
    [counts] = cursor.execute(f"SELECT {', '.join(f'count({part})' for part in parts)} FROM folding").fetchall()
    present = {part for part, count in zip(parts, counts, strict=True) if count}
    if "body" in present:
        cursor.execute("INSERT INTO saved_state SELECT source, serial, body FROM folding WHERE body IS NOT NULL")
    if "drop_before" in present:
        cursor.execute(
            """DELETE FROM saved_state s USING (SELECT source, max(drop_before) AS first FROM folding GROUP BY ALL) kept
            WHERE s.source = kept.source AND s.serial < kept.first"""
        )
    for topic, columns in TOPICS.items():
        if topic in present:
            types = ("BIGINT", "VARCHAR", "BIGINT", *columns.values())
            cursor.execute(f"INSERT INTO open_{topic} {_rows(topic, types)}")
        if f"{topic}_ended" in present:
            ends = f"({_rows(f'{topic}_ended', ('BIGINT',) * 3)}) AS ends(id, ended, events)"
            cursor.execute(
                f"""INSERT INTO {topic}_intervals BY NAME
                SELECT * EXCLUDE (id), false AS imported FROM open_{topic} JOIN {ends} USING (id) WHERE ended > started;
                DELETE FROM open_{topic} WHERE id IN (SELECT id FROM {ends})"""
            )
    if "coverage" in present:
        _fold_coverage(cursor)
    cursor.execute("DELETE FROM journal WHERE rowid IN (SELECT entry FROM folding); DROP TABLE folding")


def _rows(key: str, types: Sequence[str]) -> str:
    values = ", ".join(f"item[{position}]::{sql_type}" for position, sql_type in enumerate(types, 1))
    return f"SELECT {values} FROM (SELECT unnest({key}) AS item FROM folding)"


def _fold_coverage(cursor: Cursor) -> None:
    rows = _rows("coverage", ("VARCHAR", "BIGINT", "BIGINT", "BOOLEAN", "BIGINT", "BIGINT"))
    cursor.execute(
        f"""CREATE OR REPLACE TEMP TABLE vouched AS
        SELECT * EXCLUDE (serial) FROM ({rows}) AS given(source, started, ended, demand_known, heartbeat, serial)
        QUALIFY row_number() OVER (PARTITION BY source, started ORDER BY serial DESC) = 1;
        -- A source's first heartbeat may fall on a day that an import has filled and rolled up.
        DELETE FROM rolled_days d USING vouched v WHERE d.source = v.source AND NOT d.thinned AND d.ended > v.started
            AND v.source NOT IN (SELECT source FROM coverage WHERE NOT imported);
        DELETE FROM coverage c USING vouched v WHERE NOT c.imported AND c.source = v.source AND c.started = v.started;
        INSERT INTO coverage BY NAME SELECT *, false AS imported FROM vouched;
        DROP TABLE vouched"""
    )
