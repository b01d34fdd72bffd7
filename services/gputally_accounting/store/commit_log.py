"""Makes a small commit durable with one write to a file, at a tenth of what a DuckDB transaction costs.

Its records move to the table `journal` in bulk. Two files take turns, so that one can be written over once DuckDB has
all that it held. The serials of the pages tell which records DuckDB has, so none is ever stored twice.
"""

import errno
import os
import struct
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import duckdb
import msgspec

from gputally_accounting.store.faults import commit_logs_of

PAGES = "SELECT * FROM saved_state UNION ALL SELECT source, serial, body FROM journal WHERE body IS NOT NULL"
_HEADER = struct.Struct("<II")
"""A record's length and checksum."""
_MOST_WAITING_BYTES = 8 * 2**20


class Page(NamedTuple):
    """A part of a source's saved state, as a JSON array. Its pages with a serial below `drop_before` can go."""

    source: str
    serial: int
    body: bytes
    drop_before: int | None


class _Record(msgspec.Struct, array_like=True, gc=False):
    number: int
    changes: dict[str, bytes]
    """Each key's rows, as a JSON array."""
    pages: Sequence[Page]


class CommitLog:
    """One thread appends, and any may drain."""

    def __init__(self, database: Path, cursor: duckdb.DuckDBPyConnection) -> None:
        self._paths, self._cursor = commit_logs_of(database), cursor
        self._files: list[int] = []
        """The first is being written."""
        self._waiting: list[_Record] = []
        self._number = self._position = 0
        self._appending, self._draining = threading.Lock(), threading.Lock()
        self._failure: Exception | None = None
        replay(database, cursor)
        self._remove_files()

    @property
    def has_room(self) -> bool:
        return self._position < _MOST_WAITING_BYTES

    def append(self, changes: Mapping[str, object], pages: Sequence[Page]) -> None:
        """Returns once they are on the disk. There must be a page."""
        self._number += 1
        record = _Record(self._number, {key: msgspec.json.encode(rows) for key, rows in changes.items()}, pages)
        body = msgspec.msgpack.encode(record)
        framed = _HEADER.pack(len(body), zlib.crc32(body)) + body
        with self._appending:
            if self._failure:
                raise self._failure
            if not self._files:
                self._make_files()
            if os.pwrite(self._files[0], framed, self._position) < len(framed):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._paths[0].parent))
            self._position += len(framed)
            self._waiting.append(record)

    def drain(self) -> None:
        """Gives DuckDB all that was appended before the call. After a failure, the database must be opened again."""
        with self._draining:
            with self._appending:
                if self._failure:
                    raise self._failure
                if not self._waiting:
                    return
                records, self._waiting, self._position = self._waiting, [], 0
                self._files.reverse()
            try:
                _store(self._cursor, records)
            except Exception as error:
                self._failure = error
                raise

    def close(self, *, drain: bool) -> None:
        """The files stay if DuckDB does not have all that they hold."""
        try:
            if drain:
                self.drain()
                self._remove_files()
        finally:
            while self._files:
                os.close(self._files.pop())

    def _make_files(self) -> None:
        self._files = [os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DSYNC, 0o600) for path in self._paths]
        folder = os.open(self._paths[0].parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _remove_files(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)


def replay(database: Path, cursor: duckdb.DuckDBPyConnection) -> None:
    """Stores through `cursor` what the files beside `database` hold and it lacks, up to the first that is missing."""
    records = [record for path in commit_logs_of(database) if path.exists() for record in _read(path.read_bytes())]
    if not records:
        return
    last = dict(cursor.execute(f"SELECT source, max(serial) FROM ({PAGES}) GROUP BY source").fetchall())
    lacking = []
    for record in sorted(records, key=lambda record: record.number):
        if (step := max(page.serial - last.get(page.source, 0) for page in record.pages)) > 1:
            break
        if step == 1:
            lacking.append(record)
            last |= {page.source: page.serial for page in record.pages}
    if lacking:
        _store(cursor, lacking)


def insert(cursor: duckdb.DuckDBPyConnection, entries: Sequence[bytes], pages: Sequence[Page]) -> None:
    """Appends to the journal, in the caller's transaction. An entry is a JSON object of rows by key."""
    for entry, page in zip_longest(entries, pages):
        saved = page._replace(body=zlib.compress(page.body, 1)) if page else (None,) * 4
        cursor.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", [(entry or b"{}").decode(), *saved])


def _read(content: bytes) -> Iterator[_Record]:
    """Up to a record that a crash cut short, or the remains of the file's last turn."""
    position = 0
    while (start := position + _HEADER.size) < len(content):
        length, checksum = _HEADER.unpack_from(content, position)
        body, position = content[start : start + length], start + length
        if not body or zlib.crc32(body) != checksum:
            return
        yield msgspec.msgpack.decode(body, type=_Record)


def _store(cursor: duckdb.DuckDBPyConnection, records: list[_Record]) -> None:
    """As one entry, and one page for each source."""
    rows: dict[str, list[bytes]] = {}
    pages: dict[str, list[Page]] = {}
    for record in records:
        for key, array in record.changes.items():
            rows.setdefault(key, []).append(array)
        for page in record.pages:
            pages.setdefault(page.source, []).append(page)
    entry = msgspec.json.encode({key: msgspec.Raw(_joined(arrays)) for key, arrays in rows.items()})
    merged = [
        parts[-1]._replace(
            body=_joined([page.body for page in parts]),
            drop_before=max((page.drop_before for page in parts if page.drop_before), default=None),
        )
        for parts in pages.values()
    ]
    cursor.begin()
    insert(cursor, [entry], merged)
    cursor.commit()


def _joined(arrays: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(array[1:-1] for array in arrays if array != b"[]")
