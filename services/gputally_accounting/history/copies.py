"""Copies the database as of one moment, whether or not accounting is running.

Only one process can open the file. So the files of a running database are copied between two checkpoints, which needs
nothing of accounting or of its disk. If the file keeps changing, accounting is asked for a copy, through a folder in
the data directory.
"""

import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from gputally.errors import GputallyError, InputError, UnreachableError
from gputally_accounting.store.commit_log import replay
from gputally_accounting.store.database import FILE_NAME, Cursor, Database, identify, limits, quoted, verify
from gputally_accounting.store.faults import DamagedError, LockedError, logs_of
from gputally_runtime.logs import describe
from gputally_runtime.settings import Settings

_FOLDER = "copies"
_ANSWER_SECONDS = 60
_ABANDONED_SECONDS = 86400
_TRIES = 3
_HEADER_BYTES = 3 * 4096


@contextmanager
def scratch_near(folder: Path) -> Iterator[Path]:
    """A private, temporary folder on the disk that holds `folder`, or will."""
    try:
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".gputally-", dir=existing) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


def consistent_copy(data_dir: Path, settings: Settings, scratch: Path) -> Path:
    """Makes a compact copy in the empty folder `scratch`."""
    path, copy = data_dir.absolute() / FILE_NAME, scratch / FILE_NAME
    if not os.path.exists(path):
        raise InputError(f"there is no database that can be read in {data_dir}; name the directory with --data-dir")
    try:
        verify(path, settings)
    except LockedError:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            if files := verified_snapshot(path, settings, Path(folder)):
                _copy_closed(files, copy, settings)
            else:
                _ask_for_copy(data_dir, copy)
    else:
        _copy_closed(path, copy, settings)
    return copy


def verified_snapshot(path: Path, settings: Settings, folder: Path) -> Path | None:
    """A running database's files as a crash would leave them. None if a checkpoint came in between each time."""
    for _ in range(_TRIES):
        before = _last_checkpoint(path)
        snapshot = copy_files(path, folder)
        if _last_checkpoint(path) == before:
            try:
                verify(snapshot, settings)
            except DamagedError as error:
                raise error.of_original(path) from None
            return snapshot
    return None


def copy_files(path: Path, folder: Path) -> Path:
    """The logs go first, since what leaves one is in the next, and DuckDB's may point to blocks of the file."""
    copy = folder / FILE_NAME
    for log, copied in zip(logs_of(path), logs_of(copy), strict=True):
        copied.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(log, copied)
    return shutil.copyfile(path, copy)


def _last_checkpoint(path: Path) -> bytes:
    """A checkpoint writes only to free blocks, and then changes the header."""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _copy_closed(path: Path, copy: Path, settings: Settings) -> None:
    try:
        with duckdb.connect(config=limits(1, settings) | {"temp_directory": f"{copy}.tmp"}) as cursor:
            # Read-only, since a backup taken before an upgrade must not be what upgrades it.
            cursor.execute(f"SET enable_progress_bar = false; ATTACH {quoted(path)} AS original (READ_ONLY)")
            cursor.execute("USE original")
            _copy(cursor, copy)
            cursor.execute(f"ATTACH {quoted(copy)} AS copied; USE copied")
            replay(path, cursor)
            cursor.execute("CHECKPOINT copied")
    except duckdb.Error as error:
        raise GputallyError(f"cannot copy the database: {describe(error)}") from None


def _copy(cursor: Cursor, copy: Path) -> None:
    [(name,)] = cursor.execute("SELECT current_database()").fetchall()
    cursor.execute(f"ATTACH {quoted(copy)} AS copied")
    try:
        cursor.execute(f'COPY FROM DATABASE "{name}" TO copied')
        # The checkpoint of a DETACH could fail unseen on a full disk, and leave a file without its rows.
        cursor.execute("CHECKPOINT copied")
    finally:
        cursor.execute("DETACH copied")


def serve_copies(database: Database, cursor: Cursor) -> None:
    """Makes the copies that have been asked of this running database. Whatever else is in the folder is passed over."""
    for folder in (database.path.parent / _FOLDER).glob("*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
            (folder / "wanted").rename(folder / "begun")
            try:
                database.commits.drain()
                _copy(cursor, folder / FILE_NAME)
                (folder / "begun").rename(folder / "done")
            except duckdb.Error as error:
                database.note(error)
                # Renaming works on a full disk, where the message may not fit.
                with suppress(OSError):
                    (folder / "begun").write_text(f"cannot copy the database: {describe(error)}")
                (folder / "begun").rename(folder / "failed")


def _ask_for_copy(data_dir: Path, copy: Path) -> None:
    folder = data_dir / _FOLDER / secrets.token_hex(8)
    try:
        try:
            folder.mkdir(parents=True)
            hand_over(data_dir, folder.parent, folder)
            (folder / "wanted").touch()
        except OSError as error:
            raise InputError(f"cannot write in {data_dir}: {error.strerror}") from None
        _wait_for_copy(folder)
        shutil.move(folder / FILE_NAME, copy)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _wait_for_copy(folder: Path) -> None:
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


def hand_over(data_dir: Path, *made: Path) -> None:
    """An administrator may run a command as root, for a service that is not."""
    owner = data_dir.stat()
    for path in made:
        with suppress(PermissionError):
            os.chown(path, owner.st_uid, owner.st_gid)
