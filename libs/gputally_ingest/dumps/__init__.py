"""Saved `kubectl get` and `condor_status` output, however it was saved, as a stream of plain objects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gputally.base import SourceType
from gputally.errors import InputError
from gputally_ingest.dumps.faults import COMMANDS, DumpFault
from gputally_ingest.dumps.formats import find_data
from gputally_ingest.dumps.objects import Object, typed_objects
from gputally_ingest.dumps.text import text_of

__all__ = ["Dump", "load", "objects_of", "sniff"]


@dataclass(frozen=True)
class Dump:
    path: str
    type: SourceType

    @property
    def objects(self) -> Iterator[Object]:
        """Reads the file afresh, one object at a time. A fault raises `InputError` only when it is reached.

        A Kubernetes list is flattened, and an empty one is kept as `{"kind": "PodList", "items": []}`.
        """
        return (found for _, found in _read(self.path) if found is not None)


def load(path: str | Path) -> Dump:
    """`-` is standard input. It and other pipes can be read more than once."""
    return Dump(str(path), sniff(path))


def sniff(path: str | Path) -> SourceType:
    """Which scheduler a file is from, by its first object."""
    return next(_read(str(path)))[0]


def objects_of(paths: Iterable[str], source_type: SourceType) -> Iterator[Object]:
    """The objects in all the files of one source."""
    for path in paths:
        dump = load(path)
        if dump.type != source_type:
            raise InputError(f"{_name(path)} is from {dump.type}, but its source is of type {source_type}")
        yield from dump.objects


def _name(path: str) -> str:
    return "standard input" if path == "-" else path


def _read(path: str) -> Iterator[tuple[SourceType, Object | None]]:
    seen: SourceType | None = None
    try:
        for seen, found in typed_objects(find_data(text_of(path))):
            yield seen, found
        if seen is None:
            raise DumpFault("holds no objects")
    except DumpFault as fault:
        scheduler = fault.scheduler or seen
        commands = COMMANDS[scheduler] if scheduler else " or ".join(COMMANDS.values())
        raise InputError(f"{_name(path)} {fault}. Save it with {commands}") from None
    except OSError as error:
        raise InputError(f"cannot read {_name(path)}: {error.strerror or error}") from None
