"""From a file or a pipe to chunks of text."""

import gzip
import io
import json
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from gputally_ingest.dumps.faults import (
    MIB,
    MOST_BYTES,
    MOST_EXPANSION,
    MOST_OBJECT_BYTES,
    DumpFault,
    cut_short,
    too_long,
)

CHUNK = MIB // 4

_pipes: dict[object, tuple[IO[bytes], IO[bytes]]] = {}
"""Each pipe, and a copy of what has been read from it."""


class _PipeReader(io.RawIOBase):
    """Reads a pipe from its start, even if it has been read before."""

    def __init__(self, pipe: IO[bytes], copy: IO[bytes]) -> None:
        self._pipe, self._copy, self._offset = pipe, copy, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        self._copy.seek(self._offset)
        if not (chunk := self._copy.read(len(buffer))):
            self._copy.write(chunk := self._pipe.read(len(buffer)))
        buffer[: len(chunk)] = chunk
        self._offset += len(chunk)
        return len(chunk)


def is_pipe(path: str) -> bool:
    return path == "-" or stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


def text_of(path: str) -> Iterator[str]:
    """The text, without byte-order marks and with every line ended by a line feed."""
    with _open(path) as file:
        try:
            data: Any = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
            text = io.TextIOWrapper(data, json.detect_encoding(data.peek(4)), errors="replace")
            size = 0
            while chunk := text.read(CHUNK):
                _check_size(size := size + len(chunk))
                if size > max(16 * MIB, file.tell() * MOST_EXPANSION):
                    raise DumpFault(f"is too large: it passes the limit of {MOST_EXPANSION} times its gzipped size")
                if "\0" in chunk:
                    raise DumpFault("is binary, and only plain or gzipped text is read: unpack zip, bzip2 or xz first")
                # Files that were joined have a mark at each seam.
                if chunk := chunk.replace("\ufeff", ""):
                    yield chunk
        except EOFError:
            raise cut_short("its gzip stream does not end") from None
        except (gzip.BadGzipFile, zlib.error):
            raise DumpFault("is a damaged gzip file") from None


def whole_lines(chunks: Iterator[str]) -> Iterator[str]:
    """The same text, cut only at the ends of lines."""
    held: list[str] = []
    for chunk in chunks:
        lines, end, rest = chunk.rpartition("\n")
        if end:
            yield "".join((*held, lines, end))
            held = []
        held.append(rest)
        if sum(map(len, held)) > MOST_OBJECT_BYTES:
            raise too_long("one line")
    if rest := "".join(held):
        yield rest


def _open(path: str) -> io.BufferedReader:
    if "\0" in path:
        raise DumpFault("is not a file's name")
    if not is_pipe(path):
        _check_size(os.path.getsize(path))
        return open(path, "rb")
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise DumpFault("is not a pipe or a file")
    key = sys.stdin if path == "-" else path
    if key not in _pipes:
        pipe = sys.stdin.buffer if path == "-" else open(path, "rb")  # noqa: SIM115 - both live as long as the process
        _pipes[key] = pipe, tempfile.SpooledTemporaryFile(8 * MIB)  # noqa: SIM115
    return io.BufferedReader(_PipeReader(*_pipes[key]))


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise DumpFault(f"is too large: the limit is {MOST_BYTES // 2**30} GiB")
