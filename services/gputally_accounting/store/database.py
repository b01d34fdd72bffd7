"""Opens the DuckDB file, or says why it cannot be used."""

import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import duckdb

from gputally.errors import GputallyError, InputError
from gputally_accounting.store.commit_log import CommitLog
from gputally_accounting.store.faults import check_log, explained, log_of, shows_damage, stamped
from gputally_accounting.store.schema import MIGRATIONS
from gputally_runtime.logs import log
from gputally_runtime.settings import Settings

FILE_NAME = "gputally.duckdb"
Cursor = duckdb.DuckDBPyConnection
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# By default each thread keeps up to 128 MiB of what it has freed.
_THRIFTY = {"allocator_flush_threshold": "1MiB", "allocator_bulk_deallocation_flush_threshold": "1MiB"}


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
        self.damage: duckdb.Error | None = None
        """The error that has shown the file to be damaged since it was opened."""
        self._connection = connection
        self.commits = CommitLog(path, self.cursor())

    @classmethod
    def open(cls, data_dir: Path, settings: Settings, *, either_sort: bool = False) -> Self:
        """Creates or upgrades it. A database is simulated or real for life; `either_sort` is for copying it."""
        path = data_dir.absolute() / FILE_NAME
        try:
            data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not path.exists() and (moved := move_aside(path, "orphan")):
                log.warning("a log without its database was set aside", file=str(log_of(moved)))
        except OSError as error:
            raise InputError(f"cannot use {data_dir} as the data directory: {error.strerror}") from None
        identity = verify(path, settings) if path.exists() else None
        if identity and identity.simulated != settings.demo and not either_sort:
            held, wanted = ("the demo's simulated", "real sources") if identity.simulated else ("real", "the demo")
            raise InputError(f"{data_dir} holds {held} history; give {wanted} another --data-dir")
        with explained(path, reading=False):
            connection = duckdb.connect(path, config=limits(_threads(settings), settings) | _THRIFTY)
            try:
                connection.execute("SET GLOBAL TimeZone = 'UTC'")
                return cls(path, connection, _migrate(connection, identity, settings.demo))
            except BaseException as error:
                connection.close()
                if isinstance(error, OSError):
                    raise InputError(f"cannot use {error.filename}: {error.strerror}") from None
                raise

    def cursor(self) -> Cursor:
        cursor = self._connection.cursor()
        cursor.execute("SET enable_progress_bar = false")
        return cursor

    def log_bytes(self) -> int:
        """The size of the write-ahead log, which a checkpoint empties."""
        try:
            return log_of(self.path).stat().st_size
        except FileNotFoundError:
            return 0

    def note(self, error: Exception) -> None:
        """Takes any error that a thread has met while using this database."""
        if isinstance(error, duckdb.Error) and shows_damage(error):
            self.damage = error

    def close(self) -> None:
        with suppress(duckdb.Error, OSError):
            self.commits.close(drain=not self.damage)
        if self.damage:
            with suppress(duckdb.Error):
                self._connection.execute("PRAGMA disable_checkpoint_on_shutdown")
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def limits(threads: int, settings: Settings) -> dict[str, Any]:
    return {"threads": threads, "memory_limit": f"{settings.history.memory_mb}MiB", **_OFFLINE}


def _threads(settings: Settings) -> int:
    return settings.history.threads or min(8, max(1, (os.cpu_count() or 2) // 2))


def quoted(path: Path) -> str:
    """For the few statements that take no parameters."""
    return "'" + str(path.absolute()).replace("'", "''") + "'"


def move_aside(path: Path, word: str) -> Path | None:
    """Renames a database and its logs, which must not be replayed onto another file. None if there was neither."""
    kept, files = stamped(path, word), [*path.parent.glob(f"{path.name}.wal*"), *path.parent.glob(path.name)]
    for file in files:
        file.rename(f"{kept}{file.name.removeprefix(path.name)}")
    return kept if files else None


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
    with read_only(path, {"threads": 1, **_OFFLINE}) as connection:
        return _identity(connection, path)


def verify(path: Path, settings: Settings) -> Identity | None:
    """As `identify`, but reads every block, since DuckDB checks a block's checksum only then."""
    with read_only(path, limits(_threads(settings), settings) | _THRIFTY) as connection:
        identity = _identity(connection, path)
        for (table,) in connection.execute("SELECT table_name FROM duckdb_tables()").fetchall():
            name = table.replace('"', '""')
            connection.execute(f'SELECT max(hash(COLUMNS(*))) FROM "{name}"').fetchall()
        return identity


@contextmanager
def read_only(path: Path, config: dict[str, Any]) -> Iterator[Cursor]:
    # DuckDB would take the `word:` of a relative name for an extension.
    path = path.absolute()
    with explained(path, reading=True), duckdb.connect(path, read_only=True, config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        check_log(path)
        yield connection


def _identity(connection: Cursor, path: Path) -> Identity | None:
    if not connection.execute("SELECT table_name FROM duckdb_tables()").fetchall():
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
