"""What accounting needs to carry on after a restart, kept as a log so that a commit only ever appends one row."""

import json
import zlib
from itertools import islice
from typing import Any

import msgspec

from gputally_accounting.store.commit_log import PAGES, Page
from gputally_accounting.store.database import Cursor

Key = tuple[str, str]
"""A part (`node`, `job`, `standing` for the SourceState, `place` for the Progress) and a name."""

_SLACK_BYTES = 4 * 2**20


class SavedState:
    """Each page holds the entries that changed and a few of the oldest, so that old pages can go with no long pause."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._entries: dict[Key, tuple[int, bytes]] = {}
        """Each entry's page and its line, oldest first."""
        self._changed: dict[Key, bytes | None] = {}
        self._page_sizes: dict[int, int] = {}
        self._serial = self._live_bytes = self._written_bytes = 0

    def load(self, cursor: Cursor) -> dict[Key, Any]:
        values: dict[Key, Any] = {}
        cursor.execute(f"SELECT serial, body FROM ({PAGES}) WHERE source = ? ORDER BY serial", [self._source])
        while row := cursor.fetchone():
            self._serial, body = row[0], zlib.decompress(row[1])
            self._count_page(len(body))
            for part, name, value in json.loads(body):
                values.pop((part, name), None)
                if value is not None:
                    values[part, name] = self._serial, value
        for key, (serial, value) in values.items():
            self._keep(key, serial, json.dumps([*key, value], separators=(",", ":")).encode())
        return {key: value for key, (_, value) in values.items()}

    def __bool__(self) -> bool:
        return bool(self._changed)

    def put(self, key: Key, value: bytes | None) -> None:
        """`value` is JSON; None deletes the entry."""
        self._changed[key] = value

    def take(self) -> Page:
        self._serial += 1
        lines = []
        for key, value in self._changed.items():
            line = b"%b,%b]" % (msgspec.json.encode(key)[:-1], value or b"null")
            lines.append(line)
            self._forget(key)
            if value is not None:
                self._keep(key, self._serial, line)
        drop_before = None
        if self._written_bytes > 3 * self._live_bytes + _SLACK_BYTES:
            for key, (serial, line) in list(islice(self._entries.items(), len(lines) + 2)):
                if serial < self._serial:
                    lines.append(line)
                    self._forget(key)
                    self._keep(key, self._serial, line)
            drop_before = self._droppable()
        self._changed.clear()
        body = b"[%b]" % b",".join(lines)
        self._count_page(len(body))
        return Page(self._source, self._serial, body, drop_before)

    def _droppable(self) -> int | None:
        """Deleting costs more than appending, so it waits until a good many pages are dead."""
        oldest = next(iter(self._entries.values()), (self._serial, b""))[0]
        dead, size = [], 0
        for serial, page_size in self._page_sizes.items():
            if serial >= oldest:
                break
            dead.append(serial)
            size += page_size
        if size < _SLACK_BYTES / 4:
            return None
        for serial in dead:
            del self._page_sizes[serial]
        self._written_bytes -= size
        return oldest

    def _count_page(self, size: int) -> None:
        self._page_sizes[self._serial] = size
        self._written_bytes += size

    def _keep(self, key: Key, serial: int, line: bytes) -> None:
        self._entries[key] = serial, line
        self._live_bytes += len(line)

    def _forget(self, key: Key) -> None:
        if old := self._entries.pop(key, None):
            self._live_bytes -= len(old[1])


def saved_sources(cursor: Cursor) -> list[str]:
    return [name for (name,) in cursor.execute(f"SELECT DISTINCT source FROM ({PAGES}) ORDER BY 1").fetchall()]
