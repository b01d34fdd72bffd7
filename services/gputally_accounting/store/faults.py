"""Why a database cannot be used, what that loses, and what to do about it."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import duckdb

from gputally.base import utc_now
from gputally.errors import InputError

_DAMAGE = re.compile(r"Corrupt database file|Could not read enough bytes|not a valid DuckDB database")
_NOT_DAMAGE = re.compile(
    r"Permission denied|No space left on device|Disk quota exceeded|Read-only file system|Is a directory"
    r"|No such file or directory|Too many open files|Out of Memory"
)
_UNREPLAYABLE = "this log of the latest changes cannot be replayed"
_LOG_START, _LOG_HEADER_END = b"d\0be\0", b"\xff\xff"
_LARGEST_LOG_ENTRY = 2**32


class LockedError(InputError):
    """Another process has the database open."""


class DamagedError(InputError):
    """The database's own file is damaged."""

    def __init__(self, path: Path, evidence: str) -> None:
        self._evidence = evidence
        file, self.remedy = self._file_and_remedy(path)
        self.cause = f"{file} is corrupt, and was left untouched ({evidence})"
        super().__init__(f"{self.cause}. {self.remedy}")

    def of_original(self, path: Path) -> Self:
        """For damage that was found in a copy."""
        return type(self)(path, self._evidence)

    @staticmethod
    def _file_and_remedy(path: Path) -> tuple[Path, str]:
        return path, (
            f"Stop gputally, and put a backup in place: `gputally restore --data-dir {shlex.quote(str(path.parent))} "
            "BACKUP`. What came after the backup is lost, unless NATS still has those events. With no backup, "
            f"`{_move(path, stamped(path, 'damaged'))}` lets gputally start again, without the history in that file."
        )


class DamagedLogError(DamagedError):
    @staticmethod
    def _file_and_remedy(path: Path) -> tuple[Path, str]:
        return log_of(path), (
            f"Stop gputally, move the log away with `{_move(log_of(path), log_of(stamped(path, 'damaged')))}`, and "
            "start again. It holds about the last minute of history, which is lost unless NATS still has those events."
        )


def log_of(path: Path) -> Path:
    """The write-ahead log, which holds the commits that are not in the database's file yet."""
    return Path(f"{path}.wal")


def commit_logs_of(path: Path) -> list[Path]:
    """The files that hold the commits which DuckDB does not have yet."""
    return [Path(f"{path}.wal.commits-{turn}") for turn in (1, 2)]


def logs_of(path: Path) -> list[Path]:
    """All that belongs to the database beside its own file, in the order in which a commit passes through them."""
    return [*commit_logs_of(path), log_of(path)]


def stamped(path: Path, word: str) -> Path:
    """A new name beside `path`, under which to keep it."""
    return path.with_name(f"{word}-{utc_now():%Y%m%dT%H%M%S.%f}.duckdb")


def shows_damage(error: BaseException) -> bool:
    return bool(_DAMAGE.search(str(error)))


@contextmanager
def explained(path: Path, *, reading: bool) -> Iterator[None]:
    """When only reading, an error that has no cause in the machine has it in the file."""
    try:
        yield
    except (duckdb.Error, UnicodeDecodeError) as error:
        text = str(error).partition("\n")[0]
        if "Could not set lock" in text or "same database file" in text or "already attached" in text:
            holder = f" (PID {pid[1]})" if (pid := re.search(r"PID ([0-9]+)", text)) else ""
            raise LockedError(
                f"the database {path} is locked by another process{holder}; stop it, or use another --data-dir"
            ) from None
        if cause := _NOT_DAMAGE.search(text):
            raise InputError(f"cannot open the database {path}: {cause[0].lower()}") from None
        if "WAL" in text.replace(str(path), "") and reading and not shows_damage(error):
            raise DamagedLogError(path, _UNREPLAYABLE) from None
        if "version number" in text or "newer version" in text:
            raise InputError(f"the database {path} was written by a newer DuckDB; upgrade gputally") from None
        if reading or shows_damage(error):
            raise DamagedError(path, _evidence(text)) from None
        raise InputError(f"cannot open the database {path}: {text[:200]}") from None


def check_log(path: Path) -> None:
    """DuckDB 2 takes a damaged header or length for the work of a crash, and cuts the log there without a word."""
    if not (duckdb.__version__.startswith("2.") and log_of(path).exists()):
        return
    # A crash may leave the last entry short, or zeros in its place.
    log = log_of(path).read_bytes().rstrip(b"\0")
    if not _LOG_START.startswith(log[: len(_LOG_START)]):
        raise DamagedLogError(path, _UNREPLAYABLE)
    # Each entry is its length, a checksum and its content. Both numbers take 8 bytes.
    position = len(log) - len(log.partition(_LOG_HEADER_END)[2])
    while position + 8 <= len(log):
        length = int.from_bytes(log[position : position + 8], "little")
        if not 0 < length < _LARGEST_LOG_ENTRY:
            raise DamagedLogError(path, _UNREPLAYABLE)
        position += 16 + length


def _evidence(text: str) -> str:
    if "enough bytes" in text:
        return "the file has been cut short"
    if block := re.search(r"in block at location ([0-9]+)", text):
        return f"the block at byte {int(block[1]):,} fails its checksum"
    return "it does not begin as a database does" if "not a valid DuckDB" in text else text[:120]


def _move(file: Path, to: Path) -> str:
    return shlex.join(["mv", str(file), str(to)])
