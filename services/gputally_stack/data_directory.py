"""Keeps a data directory to one stack, and simulated hours apart from real ones."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gputally.errors import InputError

NATS_FOLDER = "nats"
FULL_BELOW_BYTES = 2**20
_DEMO_MARK = "SIMULATED"


def is_demo(directory: Path) -> bool:
    return (directory / _DEMO_MARK).exists()


def check_kind(directory: Path, *, demo: bool) -> None:
    if is_demo(directory) and not demo:
        raise InputError(
            f"the data directory {directory} holds the demo's simulated history; "
            "give real sources another with --data-dir, or add --demo"
        )
    if demo and not is_demo(directory) and _holds_real_data(directory):
        raise InputError(f"the data directory {directory} is for real sources; give the demo another with --data-dir")


def _holds_real_data(directory: Path) -> bool:
    if any(directory.glob("*.duckdb")):
        from gputally_accounting.store.database import FILE_NAME, identify

        # A restored backup of the demo has no mark, but the database itself knows.
        if (directory / FILE_NAME).exists() and (identity := identify(directory / FILE_NAME)):
            return not identity.simulated
    return (directory / NATS_FOLDER).exists()


def prepare(directory: Path, *, demo: bool) -> None:
    with _naming(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        check_kind(directory, demo=demo)
        if demo and not is_demo(directory):
            (directory / _DEMO_MARK).write_text("Everything in this folder comes from `gputally run --demo`.\n")


@contextmanager
def held(directory: Path, *, demo: bool) -> Iterator[None]:
    """The kernel drops the lock when this process ends, however it ends."""
    with _naming(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (directory / "run.lock").open("a+")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise InputError(
                f"the data directory {directory} is in use by another `gputally run` (process {lock.read().strip()}); "
                "stop that one, or give this one another with --data-dir"
            ) from None
        prepare(directory, demo=demo)
        # The id is only for the message above, so a full disk must not stop the stack here.
        with suppress(OSError):
            lock.truncate(0)
            os.write(lock.fileno(), f"{os.getpid()}\n".encode())
        yield


@contextmanager
def _naming(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot use the data directory {directory}: {why}") from None
