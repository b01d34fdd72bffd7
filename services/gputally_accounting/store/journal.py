"""The journal: the writer appends one row a commit, and others later fold those rows into the interval tables.

Closing an interval in place would triple the cost of a commit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from gputally_accounting.store.database import Cursor, Database, parsed, transaction
from gputally_accounting.store.schema import TOPICS

Changes = dict[str, list[Sequence[object]]]
"""Rows by key. `<topic>`: id, source, started, then the topic's columns. `<topic>_ended`: id, ended, events.
`coverage`: source, started, ended, demand_known, heartbeat, and a serial that says which row is the latest."""

_KEYS = (*TOPICS, *(f"{topic}_ended" for topic in TOPICS), "coverage")
_BYTES_A_FOLD = 8_000_000
_ROWS_AN_ENTRY = 5000


@dataclass(frozen=True)
class Batch:
    changes: Changes

    def __bool__(self) -> bool:
        return bool(self.changes)

    def write(self, cursor: Cursor) -> None:
        """Appends to the journal, in the caller's transaction."""
        if sum(map(len, self.changes.values())) <= _ROWS_AN_ENTRY:
            entries = [self.changes] if self.changes else []
        else:
            entries = [
                {key: rows[first : first + _ROWS_AN_ENTRY]}
                for key in _KEYS
                for rows in [self.changes.get(key, [])]
                for first in range(0, len(rows), _ROWS_AN_ENTRY)
            ]
        for entry in entries:
            cursor.execute(parsed("INSERT INTO journal VALUES (?)"), [msgspec.json.encode(entry).decode()])


def fold(database: Database, cursor: Cursor) -> None:
    """Brings the interval tables up to date with all that was committed before the call."""
    with database.upkeep:
        sizes = cursor.execute("SELECT strlen(changes) FROM journal").fetchall()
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
        SELECT entry, unnest(from_json(changes, '{structure}'))
        FROM (SELECT rowid AS entry, changes FROM journal ORDER BY rowid LIMIT {entries})"""
    )
    [counts] = cursor.execute(f"SELECT {', '.join(f'count({key})' for key in _KEYS)} FROM folding").fetchall()
    present = {key for key, count in zip(_KEYS, counts, strict=True) if count}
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
