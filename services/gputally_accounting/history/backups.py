"""Consistent copies of the database, whether or not accounting is running, and their restoring.

Only one process can open the file. So a copy of a running database is asked for by a file in the data directory, which
needs no credentials beyond the right to read that history anyway.
"""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from gputally.base import utc_now
from gputally.errors import GputallyError, InputError, UnreachableError
from gputally_accounting.store.database import FILE_NAME, Cursor, Database, LockedError, identify, limits
from gputally_runtime.settings import Settings

_FOLDER = "copies"
_ANSWER_SECONDS = 60
_ABANDONED_SECONDS = 86400


def back_up(data_dir: Path, settings: Settings, target: Path) -> None:
    if target.exists():
        raise InputError(f"{target} exists already; name a new file")
    if not target.absolute().parent.is_dir():
        raise InputError(f"cannot write {target}: there is no directory {target.parent}")
    with consistent_copy(data_dir, settings) as copy:
        _put_in_place(copy, target)


@contextmanager
def consistent_copy(data_dir: Path, settings: Settings) -> Iterator[Path]:
    """A file that holds the database as of one moment, and is deleted afterwards."""
    if not (data_dir / FILE_NAME).exists():
        raise InputError(f"there is no database in {data_dir}; name the directory with --data-dir")
    folder = data_dir / _FOLDER / secrets.token_hex(8)
    try:
        folder.mkdir(parents=True)
        _hand_over(data_dir, folder.parent, folder)
    except OSError as error:
        raise InputError(f"cannot write in {data_dir}: {error.strerror}") from None
    try:
        try:
            identify(data_dir / FILE_NAME)
        except LockedError:
            _ask_for_copy(folder)
        else:
            # Read-only, since a backup taken before an upgrade must not be what upgrades it.
            with duckdb.connect(config=limits(1, settings)) as cursor:
                cursor.execute("SET enable_progress_bar = false")
                _copy(cursor, folder, closed=data_dir / FILE_NAME)
        yield folder / FILE_NAME
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def serve_copies(database: Database, cursor: Cursor) -> None:
    """Makes the copies that have been asked of this running database."""
    for folder in (database.path.parent / _FOLDER).glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
            (folder / "wanted").rename(folder / "begun")
            try:
                _copy(cursor, folder)
                (folder / "begun").rename(folder / "done")
            except GputallyError as error:
                # Renaming works on a full disk, where the message may not fit.
                with suppress(OSError):
                    (folder / "begun").write_text(str(error))
                (folder / "begun").rename(folder / "failed")


def _ask_for_copy(folder: Path) -> None:
    (folder / "wanted").touch()
    deadline = time.monotonic() + _ANSWER_SECONDS
    while not (folder / "done").exists():
        if (folder / "failed").exists():
            raise GputallyError((folder / "failed").read_text() or "accounting could not copy the database")
        if time.monotonic() > deadline:
            if (folder / "wanted").exists():
                raise UnreachableError("the database is locked by a process that does not answer; is accounting hung?")
            with suppress(LockedError):
                identify(folder.parents[1] / FILE_NAME)
                raise UnreachableError("accounting stopped while it was copying the database; try again")
            deadline = time.monotonic() + 5
        time.sleep(0.05)


def _copy(cursor: Cursor, folder: Path, closed: Path | None = None) -> None:
    """Copies the cursor's own database, or a `closed` one."""
    try:
        if closed:
            cursor.execute(f"ATTACH {quoted(closed)} AS original (READ_ONLY); USE original")
        [(name,)] = cursor.execute("SELECT current_database()").fetchall()
        cursor.execute(f"ATTACH {quoted(folder / FILE_NAME)} AS copied")
        try:
            cursor.execute(f'COPY FROM DATABASE "{name}" TO copied')
        finally:
            cursor.execute("DETACH copied")
    except duckdb.Error as error:
        raise GputallyError(f"cannot copy the database: {str(error).splitlines()[0]}") from None


def restore(data_dir: Path, backup: Path) -> Path | None:
    """Returns where the database that was there has been kept, if there was one."""
    if not backup.is_file():
        raise InputError(f"there is no file {backup}")
    path = data_dir / FILE_NAME
    if path.exists() and path.samefile(backup):
        raise InputError(f"{backup} is the database itself")
    _verify(backup)
    try:
        if path.exists():
            identify(path)
    except LockedError:
        raise
    except InputError:
        pass  # A database that is corrupt, or too new, is just what a restore is for.
    kept = path.with_name(f"before-restore-{utc_now():%Y%m%dT%H%M%S.%f}.duckdb") if path.exists() else None
    try:
        data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        incoming = Path(shutil.copyfile(backup, path.with_suffix(".incoming")))
        if kept:
            path.rename(kept)
        # A log left behind would be replayed onto the wrong file.
        with suppress(FileNotFoundError):
            Path(f"{path}.wal").rename(f"{kept or path.with_name('orphan.duckdb')}.wal")
    except OSError as error:
        raise InputError(f"cannot write in {data_dir}: {error.strerror}") from None
    _put_in_place(incoming, path)
    _hand_over(data_dir, path)
    return kept


def _hand_over(data_dir: Path, *made: Path) -> None:
    """An administrator may run a command as root, for a service that is not."""
    owner = data_dir.stat()
    for path in made:
        with suppress(PermissionError):
            os.chown(path, owner.st_uid, owner.st_gid)


def _verify(backup: Path) -> None:
    """Reads every block, since DuckDB checks a block's checksum only then."""
    try:
        if identify(backup) is None:
            raise InputError(f"{backup} is empty")
        with duckdb.connect(backup, read_only=True) as connection:
            for (table,) in connection.execute("SELECT table_name FROM duckdb_tables()").fetchall():
                name = table.replace('"', '""')
                connection.execute(f'SELECT max(hash(COLUMNS(*))) FROM "{name}"').fetchall()
    except (duckdb.Error, InputError) as error:
        cause = str(error).splitlines()[0].partition(". Put a backup")[0]
        raise InputError(f"cannot restore {backup}, so nothing was changed: {cause}") from None


def _put_in_place(file: Path, target: Path) -> None:
    """The target appears whole or not at all."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        shutil.move(file, partial)
        partial.chmod(0o600)
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.rename(target)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def quoted(path: Path) -> str:
    """For the few statements that take no parameters."""
    return "'" + str(path.absolute()).replace("'", "''") + "'"
