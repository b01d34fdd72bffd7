"""Writes a backup, and puts one in place."""

import os
from pathlib import Path

from gputally.errors import InputError
from gputally_accounting.history.copies import consistent_copy, copy_files, hand_over, scratch_near
from gputally_accounting.store.database import FILE_NAME, identify, move_aside, verify
from gputally_accounting.store.faults import DamagedError, LockedError, logs_of
from gputally_runtime.settings import Settings


def back_up(data_dir: Path, settings: Settings, target: Path) -> None:
    if os.path.lexists(target):
        raise InputError(f"{target} exists already; name a new file")
    if not os.path.isdir(target.parent):
        raise InputError(f"cannot write {target}: there is no directory {target.parent}")
    with scratch_near(target.parent) as scratch:
        _put_in_place(consistent_copy(data_dir, settings, scratch), target)


def restore(data_dir: Path, settings: Settings, backup: Path) -> Path | None:
    """Returns where the database that was there has been kept, if there was one."""
    if not (os.path.isfile(backup) and os.access(backup, os.R_OK)):
        raise InputError(f"there is no file {backup} that can be read")
    path = data_dir / FILE_NAME
    with scratch_near(data_dir) as scratch:
        if path.exists() and path.samefile(backup):
            raise InputError(f"{backup} is the database itself")
        # Checked under our own name, since DuckDB reads meaning into a file's. One that a restore kept may have a log.
        incoming = copy_files(backup, scratch)
        _require_sound(incoming, backup, settings)
        replaces = path.exists()
        try:
            if replaces:
                identify(path)
        except LockedError:
            raise
        except InputError:
            pass  # A database that is corrupt, or too new, is just what a restore is for.
        data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        kept = move_aside(path, "before-restore")
        for file, place in ((incoming, path), *zip(logs_of(incoming), logs_of(path), strict=True)):
            if file.exists():
                hand_over(data_dir, file)
                _put_in_place(file, place)
    return kept if replaces else None


def _require_sound(incoming: Path, backup: Path, settings: Settings) -> None:
    try:
        if verify(incoming, settings) is None:
            raise InputError(f"{backup} is empty")
    except InputError as error:
        cause = (error.cause if isinstance(error, DamagedError) else str(error)).replace(str(incoming), str(backup))
        raise InputError(f"cannot restore {backup}, so nothing was changed: {cause}") from None


def _put_in_place(file: Path, target: Path) -> None:
    """The target appears whole or not at all."""
    file.chmod(0o600)
    with file.open("rb") as written:
        os.fsync(written.fileno())
    file.rename(target)
