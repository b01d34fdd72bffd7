"""Opens the DuckDB file, or says why it cannot be used."""

import os
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import duckdb

from gputally.errors import GputallyError, InputError
from gputally_accounting.store.schema import MIGRATIONS
from gputally_runtime.settings import Settings

FILE_NAME = "gputally.duckdb"
Cursor = duckdb.DuckDBPyConnection
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# By default each thread keeps up to 128 MiB of what it has freed.
_THRIFTY = {"allocator_flush_threshold": "1MiB", "allocator_bulk_deallocation_flush_threshold": "1MiB"}


class LockedError(InputError):
    """Another process has the database open."""


@dataclass(frozen=True)
class Identity:
    version: int
    id: str
    simulated: bool


class Database:
    """One open database. Each thread works through a `cursor()` of its own."""

    def __init__(self, path: Path, connection: Cursor, identity: Identity) -> None:
        self.path = path
        self.id = identity.id
        self.simulated = identity.simulated
        self.upkeep = threading.RLock()
        """Held to change any table that the journal feeds. The writer only appends to that, and never takes it."""
        self._connection = connection

    @classmethod
    def open(cls, data_dir: Path, settings: Settings, *, either_sort: bool = False) -> Self:
        """Creates or upgrades it. A database is simulated or real for life; `either_sort` is for copying it."""
        path = data_dir / FILE_NAME
        try:
            data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise InputError(f"cannot use {data_dir} as the data directory: {error.strerror}") from None
        identity = identify(path) if path.exists() else None
        if identity and identity.simulated != settings.demo and not either_sort:
            held, wanted = ("the demo's simulated", "real sources") if identity.simulated else ("real", "the demo")
            raise InputError(f"{data_dir} holds {held} history; give {wanted} another --data-dir")
        threads = settings.history.threads or min(8, max(1, (os.cpu_count() or 2) // 2))
        with _explained(path):
            connection = duckdb.connect(path, config=limits(threads, settings) | _THRIFTY)
            try:
                connection.execute("SET GLOBAL TimeZone = 'UTC'")
                return cls(path, connection, _migrate(connection, identity, settings.demo))
            except BaseException:
                connection.close()
                raise

    def cursor(self) -> Cursor:
        cursor = self._connection.cursor()
        cursor.execute("SET enable_progress_bar = false")
        return cursor

    def log_bytes(self) -> int:
        """The size of the write-ahead log, which a checkpoint empties."""
        try:
            return os.stat(f"{self.path}.wal").st_size
        except FileNotFoundError:
            return 0

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def limits(threads: int, settings: Settings) -> dict[str, Any]:
    return {"threads": threads, "memory_limit": f"{settings.history.memory_mb}MiB", **_OFFLINE}


@cache
def parsed(sql: str) -> duckdb.Statement:
    """For a statement of every commit, where parsing it again would add to each change's delay."""
    with duckdb.connect(config={"threads": 1, **_OFFLINE}) as connection:
        return connection.extract_statements(sql)[0]


@contextmanager
def transaction(cursor: Cursor) -> Iterator[None]:
    cursor.begin()
    try:
        yield
        cursor.commit()
    except BaseException:
        # A failed commit has ended the transaction already.
        with suppress(duckdb.Error):
            cursor.rollback()
        raise


def identify(path: Path) -> Identity | None:
    """Reads a database's identity without changing a byte, and refuses one that is newer. None if it is empty."""
    with _explained(path), duckdb.connect(path, read_only=True, config={"threads": 1, **_OFFLINE}) as connection:
        tables = {name for (name,) in connection.execute("SELECT table_name FROM duckdb_tables()").fetchall()}
        if not tables:
            return None
        try:
            [(version,)] = connection.execute("SELECT schema_version FROM meta").fetchall()
            if version > len(MIGRATIONS):
                raise InputError(
                    f"the database {path} has schema version {version}, and this gputally knows up to "
                    f"{len(MIGRATIONS)}. It was left untouched: upgrade gputally, or restore an older backup"
                )
            return Identity(version, *connection.execute("SELECT id, simulated FROM meta").fetchall()[0])
        except (duckdb.CatalogException, duckdb.BinderException, ValueError) as error:
            if isinstance(error, GputallyError):
                raise
            raise InputError(f"{path} is not a gputally database, and was left untouched") from None


def _migrate(connection: Cursor, found: Identity | None, simulated: bool) -> Identity:
    identity = found or Identity(0, uuid.uuid4().hex[:16], simulated)
    current = Identity(len(MIGRATIONS), identity.id, identity.simulated)
    if identity != current:
        with transaction(connection):
            for statements in MIGRATIONS[identity.version :]:
                connection.execute(statements)
            connection.execute("DELETE FROM meta")
            connection.execute("INSERT INTO meta VALUES (?, ?, ?)", [current.version, current.id, current.simulated])
        # So that the version is in the file itself, where a release that cannot replay this log will look.
        connection.execute("CHECKPOINT")
    return current


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, UnicodeDecodeError) as error:
        text = str(error).partition("\n")[0]
        if "Could not set lock" in text or "same database file" in text or "already attached" in text:
            holder = f" (PID {pid[1]})" if (pid := re.search(r"PID ([0-9]+)", text)) else ""
            raise LockedError(
                f"the database {path} is locked by another process{holder}; stop it, or use another --data-dir"
            ) from None
        if cause := re.search(r"Permission denied|No space left on device|Read-only file system|Is a directory", text):
            raise InputError(f"cannot open the database {path}: {cause[0].lower()}") from None
        if "version number" in text or "newer version" in text:
            raise InputError(f"the database {path} was written by a newer DuckDB; upgrade gputally") from None
        raise InputError(
            f"the database {path} is corrupt, and was left untouched ({text[:200]}). "
            "Put a backup in its place with `gputally restore`, or move it away to start afresh"
        ) from None
