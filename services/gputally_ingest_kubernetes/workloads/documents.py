"""A job file's YAML or JSON documents, within limits, and with the line of each value.

An error never quotes the file, which may hold secrets, beyond a key or a name.
"""

import re
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
import yaml

from gputally.errors import InputError
from gputally.jobs import LARGEST_JOB_FILE
from gputally_ingest.dumps.yaml_stream import merged, plain_value
from gputally_schedulers.judging import Pace
from gputally_schedulers.verdicts import line_error

MOST_DEPTH = 50
MOST_VALUES = 100_000
"""With every alias written out."""
_TOO_DEEP = f"it is nested too deeply: the limit is {MOST_DEPTH} levels"
Path = tuple[str | int, ...]
Parsed = TypeVar("Parsed")
_PLAIN_WORDS = {
    "`object`": "a mapping",
    "`object | null`": "a mapping",
    "`array`": "a list",
    "`array | null`": "a list",
    "`str`": "text",
    "`str | null`": "text",
    "`int`": "a whole number",
    "`int | null`": "a whole number",
    "`float`": "a number",
    "`int | float | str`": "a quantity",
    "`bool`": "true or false",
    "`bool | null`": "true or false",
    "`null`": "nothing",
    "Object missing required field": "it needs",
    "Invalid enum value": "Kubernetes does not know the value",
    "Expected": "expected",
}


@dataclass
class Place:
    """A value in a document."""

    value: Any
    path: Path
    lines: dict[Path, int]

    def at(self, *steps: str | int) -> "Place":
        value = self.value
        for step in steps:
            listed = isinstance(value, list) and isinstance(step, int) and step < len(value)
            value = value[step] if listed else value.get(step) if isinstance(value, dict) else None
        return Place(value, self.path + steps, self.lines)

    def members(self) -> list["Place"]:
        return [self.at(index) for index in range(len(self.read(list[Any] | None) or ()))]

    def read(self, into: type[Parsed] | Any) -> Parsed | Any:
        try:
            return msgspec.convert(self.value, into)
        except msgspec.ValidationError as error:
            cause, _, where = str(error).partition(" - at `$")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", where)
            place = self.at(*(name or int(index) for name, index in steps))
            if "[...]" in where and isinstance(place.value, dict):
                place = place.at(next((key for key, value in place.value.items() if not isinstance(value, str)), ""))
            if place.value is None:
                raise place.error("it is missing or empty") from None
            quote = "; put it in quotes" if re.match(r"Expected `str.*got `(int|float|bool)`", cause) else ""
            for words, plain in _PLAIN_WORDS.items():
                cause = cause.replace(words, plain)
            raise place.error(cause[:200] + quote) from None

    def error(self, cause: str) -> InputError:
        line = next(self.lines[self.path[:n]] for n in range(len(self.path), -1, -1) if self.path[:n] in self.lines)
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:63]}" for step in self.path[-4:])
        return line_error(line, f"{name.removeprefix('.')}: {cause}" if name else cause)


@dataclass
class _Open:
    """A mapping or list that is being read."""

    value: Any
    path: Path
    anchor: str | None
    values_before: int
    key: str | None = None
    depth: int = 0
    """Of what it holds so far."""


@dataclass
class _Builder:
    documents: list[Place] = field(default_factory=list)
    _open: list[_Open] = field(default_factory=list)
    _lines: dict[Path, int] = field(default_factory=dict)
    _anchors: dict[str, tuple[Any, int, int]] = field(default_factory=dict)
    _values: int = 0

    def take(self, event: Any) -> None:
        line, parent = event.start_mark.line + 1, self._open[-1] if self._open else None
        if isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            value = merged(done.value) if isinstance(done.value, dict) and "<<" in done.value else done.value
            self._add(value, done.anchor, self._values - done.values_before, done.depth + 1)
        elif not isinstance(event, yaml.NodeEvent):
            return
        elif parent and isinstance(parent.value, dict) and parent.key is None:
            if not isinstance(event, yaml.ScalarEvent):
                raise line_error(line, "a key must be text. If this is a template with {{ }}, fill it in first")
            if event.value in parent.value and event.value != "<<":
                raise line_error(line, f"{event.value[:63]!r} is given twice. Between two objects, put a line with ---")
            parent.key = event.value
            self._lines[(*parent.path, event.value)] = line
        else:
            path = (*parent.path, len(parent.value) if parent.key is None else parent.key) if parent else ()
            self._lines.setdefault(path, line)
            self._begin(event, path, line)

    def _begin(self, event: Any, path: Path, line: int) -> None:
        alias = isinstance(event, yaml.AliasEvent)
        if alias and event.anchor not in self._anchors:
            raise line_error(line, "an alias refers to itself or to nothing")
        value, size, depth = self._anchors[event.anchor] if alias else (None, 1, 0)
        self._values += size
        if self._values > MOST_VALUES:
            raise line_error(line, f"with its aliases written out, the file passes the limit of {MOST_VALUES:,} values")
        if len(path) + depth > MOST_DEPTH:
            raise line_error(line, _TOO_DEEP)
        if alias:
            self._add(value, None, size, depth)
        elif isinstance(event, yaml.ScalarEvent):
            self._add(plain_value(event.value) if event.implicit[0] else event.value, event.anchor, 1, 0)
        else:
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(empty, path, event.anchor, self._values - 1))

    def _add(self, value: Any, anchor: str | None, size: int, depth: int) -> None:
        if anchor:
            self._anchors[anchor] = value, size, depth
        if not self._open:
            self.documents.append(Place(value, (), self._lines))
            self._lines = {}
            return
        parent = self._open[-1]
        parent.depth = max(parent.depth, depth)
        if parent.key is None:
            parent.value.append(value)
        else:
            parent.value[parent.key], parent.key = value, None


async def documents_in(text: str, pace: Pace) -> list[Place]:
    if len(text) > LARGEST_JOB_FILE:
        raise InputError(f"the job file is too large: the limit is {LARGEST_JOB_FILE:,} characters")
    if control := re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", text):
        raise line_error(text.count("\n", 0, control.start()) + 1, "it holds a control character")
    builder = _Builder()
    try:
        # Text copied from a web page has no-break spaces.
        for event in yaml.parse(text.replace("\xa0", " "), getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            builder.take(event)
            await pace.pause()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        if "nesting" in str(error.problem):
            raise line_error(line + 1, _TOO_DEEP) from None
        tabs = re.match(" *\t", "".join(text.split("\n")[line : line + 1]))
        cause = "indent with spaces, not tabs" if tabs else error.problem
        raise line_error(line + 1, f"not valid YAML: {cause}") from None
    except UnicodeError:
        raise InputError("not valid YAML: it has an invalid escape") from None
    return builder.documents
