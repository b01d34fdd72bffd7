"""The lines of a submit file: definitions, `if`, and `queue`."""

import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from gputally.fit import MOST_COPIES
from gputally_ingest_htcondor.submit.macros import UNKNOWN, Macros, key_of, whole_number
from gputally_schedulers.verdicts import line_error

_DEFINITION = re.compile(r"(\+?[\w.]+)\s*(@?)=\s*(.*)", re.DOTALL | re.ASCII)
_KEYWORD = re.compile(r"(\w+)\b\s*(.*)", re.DOTALL)
_LOOP = re.compile(r"(?:^|(?<=[\s,]))(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_SLICE = re.compile(r"\[ ?(-?\d{1,9})? ?: ?(-?\d{1,9})? ?(?:: ?([1-9]\d{0,8})? ?)?\]", re.ASCII)
_SEPARATOR = re.compile(r"[\s,]+")
_VERSION = re.compile(r"version\s*([<>=!]=|[<>])\s*(\d{1,9}(?:\.\d{1,9}){0,2})", re.ASCII)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_COMPARISONS |= {">": operator.gt, ">=": operator.ge}
TRUTH = {"true": True, "yes": True, "t": True, "1": True, "false": False, "no": False, "f": False, "0": False}

Lines = Iterator[tuple[int, str]]
Version = tuple[int, ...]


def version_in(text: str | None) -> Version:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", text or "")))


class Queue(NamedTuple):
    line: int
    processes: list[dict[str, str]]
    """The macros that each job has for itself."""


def queue_statements(text: str, macros: Macros, version: Version) -> Iterator[Queue | int]:
    """At each `queue`, `macros` holds the lines above it. Each line first gives its number."""
    lines, queued, number = _logical_lines(text), 0, 1
    branches: list[tuple[int, bool, bool]] = []  # Each open `if`: its line; is this branch taken; was any?
    for number, line in lines:
        yield number
        active = not branches or branches[-1][1]
        if definition := _DEFINITION.fullmatch(line):
            name, tagged, value = definition.groups()
            value = "\n".join(_until(lines, f"@{value}", number)) if tagged else value
            if active:
                macros.define(name, value, number)
            continue
        keyword, rest = (found[1].lower(), found[2]) if (found := _KEYWORD.fullmatch(line)) else ("", "")
        if keyword == "if":
            taken = active and _holds(rest, macros, version, number)
            branches.append((number, taken, taken or not active))
        elif keyword in ("elif", "else", "endif"):
            if not branches:
                raise line_error(number, f"this {keyword} has no if")
            opened, _, settled = branches.pop()
            if keyword != "endif":
                taken = not settled and (keyword == "else" or _holds(rest, macros, version, number))
                branches.append((opened, taken, taken or settled))
        elif active and keyword == "queue":
            queue = Queue(number, _processes(macros.expanded(rest, number), lines, number, queued))
            queued += len(queue.processes)
            yield queue
        elif active and not (keyword == "warning" and rest.startswith(":")):
            raise line_error(number, _why_refused(keyword, rest))
    if branches:
        raise line_error(branches[-1][0], "this if has no endif")
    if not queued:
        raise line_error(number, "the file ends without queuing a job. Add the line: queue")


def _why_refused(keyword: str, rest: str) -> str:
    if keyword == "include" and (rest.lower().startswith("command") or rest.endswith("|")):
        return "this runs a command, which gputally never does. Paste the command's output in its place"
    if keyword == "include":
        return "this includes another file, which gputally never opens. Paste that file's lines in its place"
    if keyword == "use" and ":" in rest:
        return "this uses a template that only the submitting machine has. Paste its lines in its place"
    if keyword == "error" and rest.startswith(":"):
        return "the file stops itself here with an error"
    return "expected NAME = VALUE or queue. A comment begins with #"


def _logical_lines(text: str) -> Lines:
    """Without comments and blank lines. A backslash at the end joins a line to the next."""
    parts: list[str] = []
    first = 0
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        if (line := raw.strip()).startswith("#"):
            if parts and not line.endswith("\\"):
                raise line_error(number, "a comment inside a continued line must end with a backslash too")
            continue
        first = first if parts else number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield first, whole
            parts = []


def _until(lines: Lines, end: str, opened: int) -> Iterator[str]:
    for _, line in lines:
        if line.startswith(end):
            return
        yield line
    raise line_error(opened, f"no later line begins with {end[:40]}, which would end this list or value")


def _holds(condition: str, macros: Macros, version: Version, line: int) -> bool:
    test = macros.expanded(condition, line).strip().lower()
    negated, test = test.startswith("!"), test.removeprefix("!").strip()
    if UNKNOWN in test:
        raise line_error(line, "this condition depends on the submitting machine. Write true or false in its place")
    if test.split()[:1] == ["defined"]:
        name = test.removeprefix("defined").strip()
        return negated != bool(macros.values.get(key_of(name)) if re.fullmatch(r"[a-z_+][\w.]*", name) else name)
    if (compared := _VERSION.fullmatch(test)) and version:
        wanted = version_in(compared[2])
        actual = version[: len(wanted)]
        return negated != bool(_COMPARISONS[compared[1]](actual, wanted))
    if test in TRUTH or not test or whole_number(test) is not None:
        return negated != TRUTH.get(test, bool(whole_number(test)))
    raise line_error(line, "cannot evaluate this condition. Use true, false, a number, defined NAME or version >= N")


def _processes(arguments: str, lines: Lines, line: int, queued: int) -> list[dict[str, str]]:
    head, names, rows = arguments, list[str](), [list[str]()]
    if loop := _LOOP.search(arguments):
        words = list(filter(None, _SEPARATOR.split(arguments[: loop.start()])))
        names = [word.lower() for word in words if word[0].isalpha() or word[0] == "_"] or ["item"]
        head = " ".join(word for word in words if word.lower() not in names)
        items = _items(loop[1].lower(), arguments[loop.end() :].strip(), lines, line)
        if len(names) > 100:
            raise line_error(line, "this queue statement has more than 100 variables")
        rows = [_SEPARATOR.split(item, len(names) - 1) if names[1:] else [item] for item in items]
    if (count := whole_number(head or "1")) is None or count < 0:
        raise line_error(line, "expected a number of jobs after queue, such as: queue 4")
    if queued + count * len(rows) > MOST_COPIES:
        raise line_error(line, f"the file queues more than {MOST_COPIES:,} jobs, the most that gputally judges")
    processes: list[dict[str, str]] = []
    for index, row in enumerate(rows):
        own = (
            dict.fromkeys(names, "")
            | dict(zip(names, row, strict=False))
            | dict.fromkeys(("row", "itemindex"), str(index))
        )
        for step in range(count):
            number = str(queued + len(processes))
            processes.append({"process": number, "procid": number, "step": str(step)} | own)
    return processes


def _items(keyword: str, text: str, lines: Lines, line: int) -> list[str]:
    chosen = slice(None)
    if sliced := _SLICE.match(text):
        chosen, text = slice(*(part and int(part) for part in sliced.groups())), text[sliced.end() :].strip()
    if keyword == "from" and text.endswith("|"):
        raise line_error(line, "this runs a command, which gputally never does. Write the number of jobs: queue N")
    if keyword == "matching" or (keyword == "from" and not text.startswith("(")):
        raise line_error(line, "this reads other files, which gputally never opens. Write the number of jobs: queue N")
    listed = [text.removeprefix("(").removesuffix(")") if text.startswith("(") else text]
    if text.startswith("(") and not text.endswith(")"):
        listed += _until(lines, ")", line)
    items = listed if keyword == "from" else _SEPARATOR.split(" ".join(listed))
    return [item.strip() for item in items if item.strip()][chosen]
