"""Reads JSON documents one item at a time, so that memory does not grow with the file.

ijson is no faster, gives no line numbers, and stops at the warnings that kubectl prints between documents.
"""

import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from gputally_ingest.dumps.faults import MOST_OBJECT_BYTES, DumpFault, cut_short, too_deep, too_long
from gputally_ingest.dumps.parts import Object, Part
from gputally_ingest.dumps.stray_lines import STRAY_LINE

_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"(?:---|\.\.\.|#|//).*\n?|,")
_FEW = 16
_LOOKAHEAD = 65536
_decode = json.JSONDecoder(strict=False).raw_decode


def json_parts(chunks: Iterator[str], first_line: int, long_lists: Collection[str] = ()) -> Iterator[Part]:
    cursor = _Cursor(chunks, first_line)
    while opening := cursor.peek():
        if opening == "{":
            yield from _document(cursor, long_lists)
        elif opening == "[":
            empty = True
            for _ in cursor.members("]"):
                empty = False
                yield "value", cursor.value(), {}
            if empty:
                yield "value", [], {}
        elif not cursor.skip_stray_line():
            raise cursor.invalid("other text follows the data")


def _document(cursor: "_Cursor", long_lists: Collection[str]) -> Iterator[Part]:
    fields: Object = {}
    count = None
    for _ in cursor.members("}"):
        if cursor.peek() != '"':
            raise cursor.invalid("expected a name in double quotes")
        name = cursor.value()
        cursor.take(":")
        if name == "items" and cursor.peek() == "[":
            count = 0
            for _ in cursor.members("]"):
                count += 1
                yield "item", cursor.value(), fields
        elif name in long_lists and cursor.peek() == "[":
            items = (cursor.value() for _ in cursor.members("]"))
            while few := list(islice(items, _FEW)):
                yield "value", {name: few}, {}
            fields[name] = []
        else:
            fields[name] = cursor.value()
            if len(fields) > 100_000:
                raise too_long("one object")
    yield ("value", fields, {}) if count is None else ("list", count, fields)


class _Cursor:
    """A window on the text. The standard decoder reads each value, and the window widens when one runs off its end."""

    def __init__(self, chunks: Iterator[str], first_line: int) -> None:
        self._chunks = chunks
        self._text = ""
        self._at = 0
        self._line = first_line

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        skipped = 0
        while True:
            self._at = space.end() if (space := _SPACE.match(self._text, self._at)) else self._at
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._widen():
                return ""
            if (skipped := skipped + len(self._text)) > MOST_OBJECT_BYTES:
                raise too_long("a run of white space")

    def take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise self.invalid(f"expected {' or '.join(map(repr, expected))}")
        self._at += 1
        return found

    def members(self, closing: str) -> Iterator[None]:
        """Stops before each member of the array or object that opens here."""
        self._at += 1
        if self.peek() == closing:
            self._at += 1
            return
        yield
        while self.take("," + closing) == ",":
            yield

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                ran_off = error.msg.startswith("Unterminated string") or len(self._text) - error.pos < 10
                if ran_off and self._widen():
                    continue
                self._at = len(self._text) if ran_off and not self._closes() else error.pos
                raise self.invalid(error.msg.removesuffix(" at").removesuffix(" starting").lower()) from None
            except RecursionError:
                raise too_deep() from None
            except ValueError:
                raise self.invalid("a number is too long") from None
            # A number at the window's end may go on in the next chunk.
            start = self._at
            if len(self._text) - end > 2 or not self._widen():
                self._at += end - start
                return value

    def skip_stray_line(self) -> bool:
        if len(self._text) - self._at < _LOOKAHEAD:
            self._widen()
        match = STRAY_LINE.match(self._text[self._at : self._at + _LOOKAHEAD]) or _SEPARATOR.match(self._text, self._at)
        self._at += len(match.group()) if match else 0
        return match is not None

    def invalid(self, why: str) -> DumpFault:
        line = self._line + self._text.count("\n", 0, self._at)
        if self._at >= len(self._text):
            return cut_short(f"its JSON stops unfinished at line {line}")
        return DumpFault(f"is not valid JSON at line {line}: {why}")

    def _closes(self) -> bool:
        """Whether the text ends as a whole document does, so that a fault near its end is not a cut."""
        return self._text.rstrip().endswith(("\n}", "\n]"))

    def _widen(self) -> bool:
        """Drops what has been read and at least doubles the rest. False, and no change, at the end of the text."""
        rest = self._text[self._at :]
        if len(rest) > MOST_OBJECT_BYTES:
            raise too_long("one object")
        more, size = [], 0
        for chunk in self._chunks:
            more.append(chunk)
            if (size := size + len(chunk)) > len(rest):
                break
        if more:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join((rest, *more)), 0
        return bool(more)
