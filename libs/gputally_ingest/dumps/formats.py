"""Finds where a file's data starts and what format it has, or says what the file is instead."""

import re
from collections.abc import Iterator
from itertools import chain

from gputally.base import SourceType
from gputally_ingest.dumps.faults import MIB, DumpFault
from gputally_ingest.dumps.objects import Part
from gputally_ingest.dumps.stray_lines import CHATTER

_LONGEST_PREAMBLE = MIB
_NOT_DATA: list[tuple[re.Pattern[str], str, SourceType | None]] = [
    (re.compile(r"(?:NAMESPACE|NAME)(?:\s+[A-Z]|$)|(?:node|pod)/\S+$"), "is kubectl's table output", "kubernetes"),
    (re.compile(r"\S+ {2,}(?:\S+ {2,})?(?:Ready|NotReady|\d+/\d+)\b"), "is kubectl's table output", "kubernetes"),
    (re.compile(r"Name:\s+\S"), "is `kubectl describe` output", "kubernetes"),
    (
        re.compile(r"\s*(?:Name|Machine)\s+(?:OpSys|Platform|User|ST|[A-Z]\w+\s+[A-Z]\w+)\b|\s+Total\s+Owner|slot\S+@"),
        "is condor_status's table output",
        "htcondor",
    ),
    (re.compile(r"<\?xml|<classads"), "is XML", "htcondor"),
    (re.compile(r"\s*<(?:!DOCTYPE|html)", re.IGNORECASE), "is a web page", None),
    (re.compile(r'\s+"[^"]*": |\s*[}\]],?$'), "is cut short (truncated): it starts in the middle of JSON", None),
]
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[\]{"]|$))')
_JSON_BELOW = re.compile(r'(?:(?!---).*\n){1,10}[{\[]\s*["{]')
_NEW_CLASSAD = re.compile(r"\s*(?:\{\s*)?\[\s*\w+ = ")
_YAML = re.compile(r"%YAML|- +[\w\"'&{]|\{\w+: |\s*[\"']?[a-z]\w*[\"']?:(?:\s|$)|(?:MyType|[A-Z]\w+):(?: \S+)?$")
_LONG = re.compile(r"\s*[A-Za-z_]\w*\s*=(?!=)")


def find_data(pieces: Iterator[str]) -> Iterator[Part]:
    head = ""
    for piece in pieces:
        head += piece
        if len(head) > _LONGEST_PREAMBLE:
            break
    start, said = 0, None
    for number, line in enumerate(head.split("\n"), 1):
        opening = line[:400].rstrip()
        if CHATTER.match(opening):
            said = said or opening
        elif opening:
            for pattern, what, scheduler in _NOT_DATA:
                if pattern.match(opening):
                    raise DumpFault(f"{what}, which does not hold what is needed", scheduler)
            if _NEW_CLASSAD.match(head[start : start + 400]):
                raise DumpFault("is in the new ClassAd syntax, which is not read", "htcondor")
            is_title = not _JSON.match(opening) and _JSON_BELOW.match(head[start : start + 2000])
            if not is_title and (parts := _parser_for(opening, chain([head[start:]], pieces), number)):
                return parts
        start += len(line) + 1
    if said:
        printable = "".join(filter(str.isprintable, said[:200]))
        raise DumpFault(f"holds a message and no data ({printable})")
    raise DumpFault("is not JSON, YAML or `condor_status -long` output" if head.strip() else "is empty")


def _parser_for(opening: str, text: Iterator[str], line: int) -> Iterator[Part] | None:
    if _JSON.match(opening):
        from gputally_ingest.dumps.json_stream import json_parts

        return json_parts(text, line)
    if _LONG.match(opening):
        from gputally_ingest.dumps.long_ads import long_parts

        return long_parts(text)
    if _YAML.match(opening):
        from gputally_ingest.dumps.yaml_stream import yaml_parts

        return yaml_parts(text, line)
    return None
