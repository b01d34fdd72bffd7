"""Checks this machine: its data directory, disk and clock, and who may reach it."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from gputally.errors import GputallyError
from gputally.hosts import is_loopback
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings
from gputally_runtime.settings.http import require_protection
from gputally_stack import data_directory

_SPARE_BYTES = 2**30
_MOST_SKEW_SECONDS = 5
_WRITE_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "Free some space on its disk. `gputally backup` to another disk works meanwhile.",
    errno.EROFS: "Check its disk, and mount it for writing. `gputally backup` to another disk works meanwhile.",
}
_SET_THE_CLOCK = "Turn time synchronisation on, on both machines: timedatectl set-ntp true"


def check_storage(settings: Settings) -> Iterator[Check]:
    from gputally_cli.doctor.database import check_database

    yield from _directory(settings)
    yield from check_database(settings)


def _directory(settings: Settings) -> Iterator[Check]:
    directory = settings.data_path.absolute()
    try:
        existing = next(path for path in (directory, *directory.parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
        data_directory.check_kind(directory, demo=settings.demo)
    except OSError as error:
        remedy = _WRITE_REMEDIES.get(error.errno, "Run as the user that owns it, or choose another with --data-dir.")
        yield Check("data directory", False, f"cannot write in {directory}: {error.strerror}", remedy)
        return
    except GputallyError as error:
        yield Check("data directory", False, str(error), "Keep one data directory for the demo and one for the site.")
        return
    yield Check("data directory", True, f"{directory} can be {'written' if existing == directory else 'created'}")
    yield _disk(existing, settings)


def _disk(directory: Path, settings: Settings) -> Check:
    free = shutil.disk_usage(directory).free
    stored = sum(file.stat().st_size for file in directory.glob(f"{data_directory.NATS_FOLDER}/**/*.blk"))
    needed = _SPARE_BYTES + (0 if settings.nats.url else max(0, settings.nats.max_inventory_bytes - stored))
    if free < data_directory.FULL_BELOW_BYTES:
        remedy = "Free some space. A running stack then recovers by itself."
        return Check("disk", False, f"the disk of {directory} is full, so nothing is being recorded", remedy)
    if free >= needed:
        return Check("disk", True, f"{free / 2**30:.1f} GiB free")
    return Check(
        "disk",
        False,
        f"{free / 2**30:.1f} GiB free, and the database and NATS's store need {needed / 2**30:.1f} GiB to grow into",
        "Free some space, move --data-dir, or lower nats.max_inventory_bytes.",
    )


def check_clock(settings: Settings) -> Check:
    """What can be told without another machine: the clock is not before the things that it has dated."""
    now = datetime.now(UTC)
    try:
        written = {file: file.stat().st_mtime for file in (Path(__file__), *settings.data_path.glob("*.duckdb*"))}
    except OSError:
        written = {}
    for file, at in written.items():
        if at > now.timestamp() + 60:
            then = datetime.fromtimestamp(at, UTC)
            detail = f"it is {now:%Y-%m-%d %H:%M} UTC here, but {file} was written at {then:%Y-%m-%d %H:%M}"
            return Check("clock", False, detail, "Set the clock, and keep it right: timedatectl set-ntp true")
    return Check("clock", True, f"{now:%Y-%m-%d %H:%M:%S} UTC, which is after everything that was written here")


def compare_clock(whose: str, theirs: datetime, asked: datetime, answered: datetime) -> Check:
    """Their clock was read at some moment between `asked` and `answered`."""
    skew = (theirs - min(max(theirs, asked), answered)).total_seconds()
    name = f"clock against {whose}"
    if abs(skew) <= _MOST_SKEW_SECONDS:
        return Check(name, True, f"within {_MOST_SKEW_SECONDS} s")
    way = "behind" if skew > 0 else "ahead"
    return Check(
        name, False, f"this machine is {abs(skew):.0f} s {way}, so figures expire at the wrong time", _SET_THE_CLOCK
    )


def check_exposure(settings: Settings) -> Check:
    http = settings.http
    try:
        require_protection(http)
    except GputallyError as error:
        return Check("HTTP", False, str(error), "A token can be made with: openssl rand -hex 24")
    who = "with the token" if http.token else "this machine only" if is_loopback(http.host) else "open to anybody"
    return Check("HTTP", True, f"on {http.host}, {who}")
