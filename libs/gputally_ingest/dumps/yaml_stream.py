"""Reads YAML one item at a time from the parser's events, with JSON's types and limits on depth and aliases.

PyYAML's own loaders hold a whole List, overflow the C stack on deep nesting, and keep only the last of two
documents that were appended without `---`.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from gputally_ingest.dumps.faults import (
    MOST_ALIAS_EXPANSION,
    MOST_ALIASED_VALUES,
    MOST_DEPTH,
    MOST_OBJECT_BYTES,
    DumpFault,
    cut_short,
    too_deep,
    too_long,
)
from gputally_ingest.dumps.parts import Object, Part
from gputally_ingest.dumps.stray_lines import STRAY_LINE
from gputally_ingest.dumps.text import whole_lines

_WORDS = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+(?:[eE][-+][0-9]+)?)?")


def yaml_parts(chunks: Iterator[str], first_line: int) -> Iterator[Part]:
    text = _Lines(chunks)
    try:
        last = None
        for part in _Builder(text).documents():
            last = last if part[0] == "list" else part[1]
            yield part
        if not text.ends_a_line and _lacks_its_end(last):
            raise cut_short("its last object stops before its `status`")
    except yaml.MarkedYAMLError as error:
        if "nesting" in str(error.problem):
            raise too_deep() from None
        line = error.problem_mark.line if error.problem_mark else 0
        if not text.read(0) and line >= text.lines:
            raise cut_short(f"its YAML stops unfinished at line {first_line + line}") from None
        raise DumpFault(f"is not valid YAML at line {first_line + line}: {error.problem}") from None
    except yaml.YAMLError:
        raise DumpFault("is not valid YAML: it holds control characters") from None


def _lacks_its_end(last: object) -> bool:
    """Most cuts leave valid YAML. The API server gives every node and pod a status, which kubectl writes last."""
    if not isinstance(last, dict) or last.get("kind") not in ("Node", "Pod") or isinstance(last.get("status"), dict):
        return False
    metadata = last.get("metadata")
    return not isinstance(metadata, dict) or "uid" in metadata or not isinstance(last.get("spec"), dict)


class _Lines:
    """The text as a file, without stray lines."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = whole_lines(chunks)
        self.lines = 0
        self.in_object = 0
        self.ends_a_line = True

    def read(self, _size: int) -> str:
        # Text copied from a web page has no-break spaces.
        chunk = STRAY_LINE.sub("\n", next(self._chunks, "")).replace("\xa0", " ")
        self.lines += chunk.count("\n")
        self.in_object += len(chunk)
        self.ends_a_line = chunk.endswith("\n") if chunk else self.ends_a_line
        if self.in_object > MOST_OBJECT_BYTES:
            raise too_long("one object")
        return chunk


class _Builder:
    def __init__(self, text: _Lines) -> None:
        loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        self._text = text
        self._next = loader(text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._written = 0
        self._aliased = 0
        self._aliased_before = 0

    def documents(self) -> Iterator[Part]:
        while (event := self._next()) is not None:
            if type(event) is MappingStartEvent:
                yield from self._mapping()
            elif type(event) is SequenceStartEvent:
                yield from (("value", item, {}) for item in self._items())
            elif type(event) is ScalarEvent and event.value not in _WORDS:
                raise cut_short("a YAML document is only a word")

    def _mapping(self) -> Iterator[Part]:
        fields: Object = {}
        count = None
        while type(event := self._next()) is not MappingEndEvent:
            name = str(self._value(event, 1))
            if name in fields or (name == "items" and count is not None):
                yield self._ended(fields, count)
                fields, count = {}, None
            event = self._next()
            if name == "items" and type(event) is SequenceStartEvent:
                count = 0
                for item in self._items():
                    count += 1
                    yield "item", item, fields
            else:
                fields[name] = self._value(event, 1)
        yield self._ended(fields, count)

    def _ended(self, fields: Object, count: int | None) -> Part:
        """kubectl writes a List's kind after its items, so a List without one has lost its end."""
        self._text.in_object = 0
        self._aliased_before = self._aliased
        kind = fields.get("kind")
        if count is not None and not (isinstance(kind, str) and kind.endswith("List")):
            raise cut_short("its YAML list has no closing `kind: List`")
        if count is None and "apiVersion" in fields and not (kind and fields.keys() - {"apiVersion", "kind"}):
            raise cut_short("a YAML document stops before its `metadata`")
        return ("value", fields, {}) if count is None else ("list", count, fields)

    def _items(self) -> Iterator[Any]:
        while type(event := self._next()) is not SequenceEndEvent:
            self._text.in_object = 0
            self._aliased_before = self._aliased
            yield self._value(event, 2)

    def _value(self, event: Any, depth: int) -> Any:
        sort = type(event)
        if sort is AliasEvent:
            return self._alias(event.anchor)
        before = self._written + self._aliased
        self._written += 1
        value: Any
        if sort is ScalarEvent:
            value = plain_value(event.value) if event.implicit[0] else event.value
        elif depth > MOST_DEPTH:
            raise too_deep()
        elif sort is SequenceStartEvent:
            value = []
            while type(inner := self._next()) is not SequenceEndEvent:
                value.append(self._value(inner, depth + 1))
        else:
            value = {}
            while type(key := self._next()) is not MappingEndEvent:
                name = key.value if type(key) is ScalarEvent and not key.anchor else str(self._value(key, depth + 1))
                value[name] = self._value(self._next(), depth + 1)
            if "<<" in value:
                value = merged(value)
        if event.anchor:
            self._anchors[event.anchor] = value, self._written + self._aliased - before
        return value

    def _alias(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            raise DumpFault("is not valid YAML: an alias refers to itself or to nothing")
        value, size = self._anchors[anchor]
        self._aliased += size
        in_all = MOST_ALIASED_VALUES + MOST_ALIAS_EXPANSION * self._written
        if self._aliased - self._aliased_before > MOST_ALIASED_VALUES or self._aliased > in_all:
            raise DumpFault(f"is too large: its YAML aliases pass the limit of {MOST_ALIASED_VALUES:,} values")
        return value


def plain_value(text: str) -> Any:
    """A scalar that was written without quotes."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] <= "9" and (number := _NUMBER.fullmatch(text)):
        return float(text) if number[1] else int(text)
    return text


def merged(mapping: Object) -> Object:
    """A mapping with YAML's merge key."""
    bases = mapping.pop("<<")
    inherited: Object = {}
    for base in reversed(bases) if isinstance(bases, list) else [bases]:
        inherited |= base if isinstance(base, dict) else {}
    return inherited | mapping
