"""An import from end to end. It works in a scratch database, so that the real one changes in one step."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from pathlib import Path

import duckdb

from gputally.errors import GputallyError, InputError
from gputally.periods import HOUR, SECOND, moment_of, zone_named
from gputally_accounting.history.importing import files, intervals
from gputally_accounting.history.importing.polls import Polls, time_polls
from gputally_accounting.history.importing.replacing import replace_imports
from gputally_accounting.history.questions.windows import read_histories
from gputally_accounting.history.rollups import roll_up
from gputally_accounting.store.database import FILE_NAME, Cursor, Database, identify, limits, quoted, transaction
from gputally_accounting.store.faults import LockedError
from gputally_accounting.store.journal import fold
from gputally_core.spans import length, overlap
from gputally_core.wording import counted, duration
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings

Progress = Callable[[str, float], None]
"""Told what is being done, and how much of the whole is done, from 0 to 1."""
_WITHOUT = {
    "GPUs_DeviceName": "its GPUs are of unknown model",
    "PrioritizedProjects": "all its GPUs count as shared",
    "RemoteOwner": "its hours have no user",
}


@dataclass
class Imported:
    rows: int
    polls: int
    start: datetime
    end: datetime
    usual_seconds: list[int]
    missed_hours: float
    machines: int
    gpus: int
    warnings: list[str] = field(default_factory=list)


def import_samples(
    settings: Settings,
    source: str,
    paths: Sequence[Path],
    *,
    zone: tzinfo | None,
    interval_seconds: int | None = None,
    progress: Progress = lambda doing, done: None,
) -> Imported:
    """`zone` is that of the files' clocks; None means this machine's."""
    try:
        _require_stopped(settings.data_path / FILE_NAME)
        with tempfile.TemporaryDirectory(prefix="gputally-import-") as folder:
            scratch = Path(folder) / "scratch.duckdb"
            with duckdb.connect(scratch, config=limits(min(2, os.cpu_count() or 1), settings)) as cursor:
                cursor.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                cursor.execute("SET enable_external_file_cache = false")
                polls, result = _work_through(cursor, settings, source, paths, zone, interval_seconds, progress)
            progress("Storing", 0.95)
            result.warnings += _store(settings, source, scratch, polls)
    except (duckdb.Error, OSError) as error:
        raise GputallyError(f"the import failed: {str(error).splitlines()[0]}") from None
    progress("Done", 1)
    return result


def _require_stopped(path: Path) -> None:
    try:
        identity = identify(path) if path.exists() else None
    except LockedError:
        raise LockedError(f"the database {path} is locked: stop accounting (`gputally run`), then import") from None
    if identity and identity.simulated:
        raise InputError(f"{path.parent} holds the demo's simulated history; import into another --data-dir")


def _work_through(
    cursor: Cursor,
    settings: Settings,
    source: str,
    paths: Sequence[Path],
    zone: tzinfo | None,
    interval_seconds: int | None,
    progress: Progress,
) -> tuple[Polls, Imported]:
    found = [files.inspect(cursor, path) for path in paths]
    rows, done, doing = sum(file.rows for file in found), 0, ""

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(doing, 0.9 * min(1, done / (2 * rows)))

    cursor.execute(files.CREATE_SAMPLES)
    for number, file in enumerate(found):
        doing = f"Reading {file.path.name}"
        files.load(cursor, file, number, advance)
    filled = {number for (number,) in cursor.execute("SELECT DISTINCT file FROM samples").fetchall()}
    warnings = [f"{file.path} has no samples of GPUs" for number, file in enumerate(found) if number not in filled]
    if not filled:
        raise InputError(f"{warnings[0]}, so nothing was imported")
    polls = time_polls(cursor, zone, interval_seconds and interval_seconds * SECOND)
    doing = "Finding intervals"
    intervals.find_runs(cursor, advance)
    intervals.make_intervals(cursor, source, load_catalogue(settings), settings.rules, settings.hide_names)
    [(machines, gpus)] = cursor.execute(
        "SELECT count(DISTINCT node), count(DISTINCT (node, device)) FROM states"
    ).fetchall()
    for file in found:
        warnings += [f"{file.path} has no {name}, so {so}" for name, so in _WITHOUT.items() if name not in file.columns]
    if polls.skipped_readings:
        warnings.append(
            f"{counted(polls.skipped_readings, 'poll')} have a time that the clocks skipped; is --timezone right?"
        )
    if len(polls.polls) == 1 and not interval_seconds:
        warnings.append("one poll does not show the interval, so 5 minutes is assumed; --interval sets another")
    start, end = polls.blocks[0].start, polls.blocks[-1].end
    return polls, Imported(
        rows=rows,
        polls=len(polls.polls),
        start=moment_of(start),
        end=moment_of(end),
        usual_seconds=sorted({poll.usual // SECOND for poll in polls.polls}),
        missed_hours=(length(block[:2] for block in polls.blocks) - length(polls.covered)) / HOUR,
        machines=machines,
        gpus=gpus,
        warnings=warnings,
    )


def _store(settings: Settings, source: str, scratch: Path, polls: Polls) -> list[str]:
    warnings = []
    with Database.open(settings.data_path, settings) as database, database.cursor() as cursor:
        fold(database, cursor)
        cursor.execute(f"ATTACH {quoted(scratch)} AS scratch (READ_ONLY)")
        with transaction(cursor):
            kept = replace_imports(cursor, source, polls)
        cursor.execute("DETACH scratch")
        # Accounting would finish these by itself, so being stopped here loses nothing.
        while roll_up(database, cursor, zone_named(settings.history.timezone)):
            pass
        live = [window[:2] for window in read_histories(cursor)[source].live]
    if shadowed := length(overlap(polls.covered, live)):
        warnings.append(f"{duration(shadowed / SECOND)} of this period was observed live, and that record is kept")
    if kept:
        warnings.append(
            f"the files cover only part of {counted(kept, 'day')} whose detail was deleted; those are not changed"
        )
    return warnings
