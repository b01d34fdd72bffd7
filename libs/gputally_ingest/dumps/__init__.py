"""A scheduler's saved output, however it was saved, as a stream of plain objects."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gputally.errors import InputError
from gputally_ingest.dumps.faults import MOST_OBJECTS, DumpFault, JobFileError, JobFileFault
from gputally_ingest.dumps.formats import find_data
from gputally_ingest.dumps.parts import DumpFormat, Object, Part
from gputally_ingest.dumps.stray_lines import noting_errors
from gputally_ingest.dumps.text import text_of
from gputally_schedulers.table import SCHEDULERS

__all__ = ["objects_of", "sniff"]

_MOST_UNRECOGNISED = 1000


def sniff(path: str | Path) -> str:
    """Which scheduler a file is from. `-` is standard input; it and other pipes can be read more than once."""
    formats = _formats()
    with _refusing(str(path), formats.values()):
        unrecognised = 0
        for part in _parts(text_of(str(path)), formats):
            if source_type := _origin(part, formats):
                return source_type
            if (unrecognised := unrecognised + (part[0] == "value")) > _MOST_UNRECOGNISED:
                break
        raise DumpFault("holds no objects of a scheduler")


def objects_of(paths: Iterable[str], source_type: str) -> Iterator[Object]:
    """The objects in all the files of one source, one at a time. A fault raises `InputError` when it is reached."""
    formats = _formats()
    for path in paths:
        if (found := sniff(path)) != source_type:
            raise InputError(f"{_name(path)} is from {found}, but its source is of type {source_type}")
        format = formats[source_type]
        errors: list[str] = []
        with _refusing(path, [format]):
            parts = _parts(noting_errors(text_of(path), errors), formats)
            yield from format.objects(_unmixed(parts, source_type, formats))
        if format.error:
            yield from map(format.error, errors)


def _formats() -> dict[str, DumpFormat]:
    return {name: scheduler.dump_format() for name, scheduler in SCHEDULERS.items()}


def _parts(text: Iterator[str], formats: dict[str, DumpFormat]) -> Iterator[Part]:
    for count, part in enumerate(find_data(text, formats.values())):
        if count >= MOST_OBJECTS:
            raise DumpFault(f"is too large: the limit is {MOST_OBJECTS:,} objects")
        pending = [part]
        while pending:
            role, value, fields = part = pending.pop()
            if isinstance(value, list) and value:
                pending += [(role, member, fields) for member in reversed(value)]
            else:
                yield part


def _origin(part: Part, formats: dict[str, DumpFormat]) -> str | None:
    return next((name for name, format in formats.items() if format.recognises(part)), None)


def _unmixed(parts: Iterator[Part], source_type: str, formats: dict[str, DumpFormat]) -> Iterator[Part]:
    for part in parts:
        is_foreign = isinstance(part[1], dict) and not formats[source_type].recognises(part)
        if is_foreign and (other := _origin(part, formats)):
            raise DumpFault(f"mixes objects of {source_type} and {other}, which need a file each")
        yield part


def _name(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def _refusing(path: str, formats: Iterable[DumpFormat]) -> Iterator[None]:
    try:
        yield
    except JobFileFault as fault:
        saved = "` or `".join(format.command for format in formats)
        raise JobFileError(f"{_name(path)} {fault}. A dump is the output of `{saved}`") from None
    except DumpFault as fault:
        commands = [fault.command] if fault.command else [format.command for format in formats]
        raise InputError(f"{_name(path)} {fault}. Save it with `{'` or `'.join(commands)}`") from None
    except OSError as error:
        raise InputError(f"cannot read {_name(path)}: {error.strerror or error}") from None
