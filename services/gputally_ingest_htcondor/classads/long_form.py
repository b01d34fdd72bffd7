"""Reads `condor_status -long` into what `condor_status -json` would have given."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from gputally_ingest.dumps.faults import MOST_DEPTH, MOST_OBJECT_BYTES, cut_short, too_deep, too_long
from gputally_ingest.dumps.parts import Object, Part
from gputally_ingest.dumps.stray_lines import STRAY_LINE
from gputally_ingest.dumps.text import whole_lines

UNREADABLE = "gputally unreadable"
"""Set on an ad that has a line which is no attribute. No real attribute's name holds a space."""

_WORDS = {"true": True, "false": False, "undefined": None}
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}|([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?)")
_STRING = r'"(?:[^"\\]++|\\(?!"$).|\\)*+"'
_WHOLE_STRING = re.compile(_STRING)
_LONE_BACKSLASH = re.compile(r'\\(?!")')
_MARKS = re.compile(_STRING + r'|["(){}\[\],;]')

Attribute = tuple[str, str, Any]
"""The name in lower case, the name as written, and the value."""


def long_parts(chunks: Iterator[str]) -> Iterator[Part]:
    ad: dict[str, Attribute] = {}
    always: dict[str, set[str]] = {}
    ended = True
    for block, block_ended in _blocks(chunks):
        if ad and _starts_an_ad(block, ad):
            always[_type(ad)] = always.get(_type(ad), set(ad)) & set(ad)
            yield _part(ad)
            ad = {}
        ad |= {attribute[0]: attribute for attribute in block}
        ended = block_ended
    if not ended and _is_cut(ad, always.get(_type(ad), set())):
        raise cut_short("its last ad stops unfinished")
    yield _part(ad)


def _part(ad: dict[str, Attribute]) -> Part:
    return "value", {name: value for _, name, value in ad.values()}, {}


def _type(ad: dict[str, Attribute]) -> str:
    return str(ad["mytype"][2]).lower() if "mytype" in ad else ""


def _blocks(chunks: Iterator[str]) -> Iterator[tuple[list[Attribute], bool]]:
    """Runs of attributes, and whether a blank line ended each."""
    block: list[Attribute] = []
    size = 0
    for chunk in whole_lines(chunks):
        for line in chunk.removesuffix("\n").split("\n"):
            if attribute := _attribute(line):
                block.append(attribute)
            elif block and not line.strip():
                yield from ((run, True) for run in _split_where_joined(block))
                block, size = [], 0
        if (size := size + len(chunk)) > MOST_OBJECT_BYTES:
            raise too_long("one ad")
    yield from ((run, False) for run in _split_where_joined(block) if run)


def _split_where_joined(block: list[Attribute]) -> Iterator[list[Attribute]]:
    """Parts ads that have lost the blank line between them."""
    if [attribute[0] for attribute in block].count("name") < 2:
        yield block
        return
    run: dict[str, Attribute] = {}
    for attribute in block:
        if _starts_an_ad([attribute], run):
            yield list(run.values())
            run = {}
        run[attribute[0]] = attribute
    yield list(run.values())


def _starts_an_ad(block: list[Attribute], ad: dict[str, Attribute]) -> bool:
    """A blank line alone does not tell: editors and mail put them inside ads too. HTCondor sorts each ad's names."""
    if any(attribute[0] in ad for attribute in block):
        return True
    return "name" in ad and block[0][0] < next(reversed(ad)) and _is_sorted(ad)


def _is_sorted(ad: dict[str, Attribute]) -> bool:
    return all(first < second for first, second in pairwise(name for name in ad if name != UNREADABLE))


def _is_cut(ad: dict[str, Attribute], in_every_other: set[str]) -> bool:
    """For a last ad without the blank line that HTCondor puts after each."""
    last = next(reversed(ad))
    if last == UNREADABLE or not ad.keys() & {"name", "jobstatus"}:
        return True
    expected = {"state"} if _type(ad) == "machine" else set()
    if "requirements" in ad and "withinresourcelimits" in str(ad["requirements"][2]).lower():
        expected.add("withinresourcelimits")
    expected |= {name for name in in_every_other if name.startswith(("state", "total", "updates"))}
    return _is_sorted(ad) and any(name > last for name in expected)


def _attribute(line: str) -> Attribute | None:
    # Most lines recur in every ad.
    return _parse_recurring(line) if len(line) < 2000 else _parse(line)


def _parse(line: str) -> Attribute | None:
    name, _, text = line.partition("=")
    name, text = name.strip(), text.strip()
    if name.isidentifier() and text:
        try:
            return name.lower(), name, _value(text, 0)
        except ValueError:
            pass
    elif not line.strip() or line.lstrip().startswith(("#", "---", "***")) or STRAY_LINE.match(line):
        return None
    return UNREADABLE, UNREADABLE, True


_parse_recurring = lru_cache(maxsize=8192)(_parse)


def _value(text: str, depth: int) -> Any:
    if depth > MOST_DEPTH:
        raise too_deep()
    if _WHOLE_STRING.fullmatch(text):
        return text[1:-1].replace('\\"', '"')
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[1] else int(text)
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    members = _members(text)
    if members is not None and text[0] == "{":
        return [_value(member, depth + 1) for member in members]
    if members is not None and text[0] == "[":
        record: Object = {}
        for name, _, value in (member.partition("=") for member in members):
            record[name.strip()] = _value(value.strip(), depth + 1)
        return record
    # In this form a backslash escapes only a quote. In JSON's expressions it escapes anything.
    return "/Expr(" + _LONE_BACKSLASH.sub(r"\\\\", text) + ")/"


def _members(text: str) -> list[str] | None:
    """What is inside the brackets that enclose the whole text, if some do. ValueError if it is unbalanced."""
    members, depth, start, enclosed = [], 0, 1, text.startswith(("{", "["))
    for match in _MARKS.finditer(text):
        mark = match.group()
        if mark in "({[":
            if (depth := depth + 1) > MOST_DEPTH:
                raise too_deep()
        elif mark in ")}]":
            depth -= 1
            enclosed = enclosed and (depth > 0 or match.end() == len(text))
        elif mark in ",;" and depth == 1:
            members.append(text[start : match.start()].strip())
            start = match.end()
        if mark == '"' or depth < 0:
            raise ValueError
    if depth or not text:
        raise ValueError
    return [member for member in (*members, text[start:-1].strip()) if member] if enclosed else None
