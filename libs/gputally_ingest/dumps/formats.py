"""Finds where a file's data starts and what format it has, or says what the file is instead."""

import re
from collections.abc import Collection, Iterator
from itertools import chain

from gputally_ingest.dumps.faults import MIB, DumpFault, JobFileFault
from gputally_ingest.dumps.parts import DumpFormat, Part
from gputally_ingest.dumps.stray_lines import STRAY_LINE

_LONGEST_PREAMBLE = MIB
_NOT_DATA = {
    r"(?i:\s*<(?:!DOCTYPE|html))": "a web page",
    r'\s+"[^"]*": |\s*[}\]],?$': "cut short (truncated): it starts in the middle of JSON",
}
_JOB_FILES = {
    r"(?i)^(?:executable|request_gpus|container_image)[ \t]*=": "a submit file",
    r"^#(?:SBATCH|PBS|BSUB)\s": "a batch script",
}
_JOB_FILE_HEAD = 4000
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[\]{"]|$))')
_JSON_BELOW = re.compile(r'(?:(?!---).*\n){1,10}[{\[]\s*["{]')
_YAML = re.compile(r"%YAML|- +[\w\"'&{]|\{\w+: |\s*[\"']?[a-z]\w*[\"']?:(?:\s|$)|(?:MyType|[A-Z]\w+):(?: \S+)?$")


def find_data(chunks: Iterator[str], formats: Collection[DumpFormat]) -> Iterator[Part]:
    head = ""
    for chunk in chunks:
        head += chunk
        if len(head) > _LONGEST_PREAMBLE:
            break
    for pattern, what in _JOB_FILES.items():
        if re.search(pattern, head[:_JOB_FILE_HEAD], re.MULTILINE):
            raise JobFileFault(what)
    start, said = 0, None
    for number, line in enumerate(head.split("\n"), 1):
        opening = line[:400].rstrip()
        if STRAY_LINE.match(opening):
            said = said or opening
        elif opening:
            _refuse_unusable(opening, head[start : start + 400], formats)
            is_title = not _JSON.match(opening) and _JSON_BELOW.match(head[start : start + 2000])
            if not is_title and (parts := _parser_for(opening, chain([head[start:]], chunks), number, formats)):
                return parts
        start += len(line) + 1
    if said:
        printable = "".join(filter(str.isprintable, said[:200]))
        raise DumpFault(f"holds a message and no data ({printable})")
    raise DumpFault("is binary or other text, not JSON, YAML or a scheduler's output" if head.strip() else "is empty")


def _refuse_unusable(line: str, start: str, formats: Collection[DumpFormat]) -> None:
    for format in formats:
        for pattern, what in format.unusable.items():
            if re.match(pattern, start, re.MULTILINE):
                raise DumpFault(f"is {what}, which gputally cannot use", format.command)
    for pattern, what in _NOT_DATA.items():
        if re.match(pattern, line):
            raise DumpFault(f"is {what}")


def _parser_for(opening: str, text: Iterator[str], line: int, formats: Collection[DumpFormat]) -> Iterator[Part] | None:
    if _JSON.match(opening):
        from gputally_ingest.dumps.json_stream import json_parts

        return json_parts(text, line, {name for format in formats for name in format.long_lists})
    parsers = ((re.match(pattern, opening), parser) for format in formats for pattern, parser in format.parsers.items())
    if matching := {match.end(): parser for match, parser in parsers if match}:
        return matching[max(matching)](text)  # Several formats are NAME=VALUE, so the longest match counts.
    if _YAML.match(opening):
        from gputally_ingest.dumps.yaml_stream import yaml_parts

        return yaml_parts(text, line)
    return None
