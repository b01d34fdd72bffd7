"""Checks every block of the database, as it is on the disk."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gputally.errors import GputallyError
from gputally_accounting.history.copies import verified_snapshot
from gputally_accounting.store.database import FILE_NAME, verify
from gputally_accounting.store.faults import DamagedError, LockedError
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings


def check_database(settings: Settings) -> Iterator[Check]:
    file = settings.data_path.absolute() / FILE_NAME
    try:
        if file.exists():
            yield Check("database", True, f"{file.stat().st_size / 2**20:.0f} MiB, {_condition(file, settings)}")
    except DamagedError as error:
        yield Check("database", False, error.cause, error.remedy)
    except (GputallyError, OSError) as error:
        yield Check("database", False, str(error), "Fix that, or choose another directory with --data-dir.")


def _condition(file: Path, settings: Settings) -> str:
    try:
        identity = verify(file, settings)
    except LockedError:
        return f"open in a running service, {_running_condition(file, settings)}"
    return f"schema version {identity.version if identity else 0}, no damage"


def _running_condition(file: Path, settings: Settings) -> str:
    """Only one process can open the file, so a copy is checked."""
    try:
        with tempfile.TemporaryDirectory(prefix="gputally-doctor-") as folder:
            if shutil.disk_usage(folder).free < 2 * file.stat().st_size:
                return "not checked for damage: TMPDIR has no room for a copy"
            if verified_snapshot(file, settings, Path(folder)):
                return "no damage"
    except OSError as error:
        return f"not checked for damage: it cannot be copied to TMPDIR ({error.strerror})"
    return "not checked for damage: it kept changing"
