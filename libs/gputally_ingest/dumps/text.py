"""From a file or a pipe to pieces of text, through gzip and whichever encoding it has."""

import codecs
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import IO

from gputally_ingest.dumps.faults import (
    MIB,
    MOST_BYTES,
    MOST_EXPANSION,
    MOST_OBJECT_BYTES,
    DumpFault,
    cut_short,
    too_long,
)

PIECE = MIB // 4
_GZIP = b"\x1f\x8b"
_ARCHIVES = {b"PK\x03\x04": "zip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PAR1": "Parquet"}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class _Pipe:
    """Keeps what has been read from a pipe in an unnamed file, so that it can be read again."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source
        self._kept = tempfile.SpooledTemporaryFile(8 * MIB)  # noqa: SIM115 - lives as long as the process
        self._ended = False

    def pieces(self) -> Iterator[bytes]:
        offset = 0
        while True:
            self._kept.seek(offset)
            piece = self._kept.read(PIECE)
            if not piece and not self._ended:
                piece = self._source.read(PIECE)
                self._kept.write(piece)
            if not piece:
                self._ended = True
                return
            offset += len(piece)
            yield piece


_pipes: dict[object, _Pipe] = {}


def is_pipe(path: str) -> bool:
    return path == "-" or stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


def text_of(path: str) -> Iterator[str]:
    """The text, without byte-order marks and with every line ended by a line feed."""
    first, pieces = _peek(_bytes_of(path))
    if first.startswith(_GZIP):
        first, pieces = _peek(_gunzip(pieces))
    if archive := next((name for magic, name in _ARCHIVES.items() if first.startswith(magic)), None):
        raise DumpFault(f"is a {archive} file, and only plain or gzipped text is read")
    decoder = codecs.getincrementaldecoder(_encoding(first))(errors="replace")
    size, held = 0, ""
    for piece in pieces:
        size += len(piece)
        _check_size(size)
        text = held + decoder.decode(piece)
        if "\0" in text:
            raise DumpFault("is binary, or mixes text encodings")
        held = "\r" if text.endswith("\r") else ""
        if "\r" in text:
            text = text.removesuffix("\r").replace("\r\n", "\n").replace("\r", "\n")
        # Files that were joined have a mark at each seam.
        if text := text.replace("\ufeff", ""):
            yield text
    if held:
        yield "\n"


def whole_lines(pieces: Iterator[str]) -> Iterator[str]:
    """The same text, cut only at the ends of lines."""
    held: list[str] = []
    for piece in pieces:
        lines, end, rest = piece.rpartition("\n")
        if end:
            yield "".join((*held, lines, end))
            held = []
        held.append(rest)
        if sum(map(len, held)) > MOST_OBJECT_BYTES:
            raise too_long("one line")
    if rest := "".join(held):
        yield rest


def _bytes_of(path: str) -> Iterator[bytes]:
    if "\0" in path:
        raise DumpFault("is not a file's name")
    if not is_pipe(path):
        with open(path, "rb") as file:
            _check_size(os.fstat(file.fileno()).st_size)
            while piece := file.read(PIECE):
                yield piece
        return
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise DumpFault("is not a pipe or a file")
    key = sys.stdin if path == "-" else path
    if key not in _pipes:
        _pipes[key] = _Pipe(sys.stdin.buffer if path == "-" else open(path, "rb"))  # noqa: SIM115
    yield from _pipes[key].pieces()


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise DumpFault(f"is too large: the limit is {MOST_BYTES // 2**30} GiB")


def _peek(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = next(pieces, b"")
    return first, chain([first], pieces)


def _gunzip(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Reads every member, since `gzip >>` appends one."""
    inflater = zlib.decompressobj(wbits=31)
    taken = given = 0
    for data in pieces:
        taken += len(data)
        while data:
            if inflater.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(wbits=31)
            try:
                piece = inflater.decompress(data, PIECE)
            except zlib.error:
                raise DumpFault("is a damaged gzip file") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            given += len(piece)
            if given > 16 * MIB and given > (taken - len(data)) * MOST_EXPANSION:
                raise DumpFault(f"is too large: it passes the limit of {MOST_EXPANSION} times its gzipped size")
            if piece:
                yield piece
    if not inflater.eof:
        raise cut_short("its gzip stream does not end")


def _encoding(first: bytes) -> str:
    if marked := next((name for mark, name in _MARKS.items() if first.startswith(mark)), None):
        return marked
    zeros = [byte == 0 for byte in first[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8"
