"""A submit file's `name = value` lines, and the expansion of `$(name)` in them."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from gputally_schedulers.verdicts import line_error

LONGEST_VALUE = 131_072
MOST_NESTING = 30
MOST_STEPS = 300_000
MOST_STEPS_IN_A_VALUE = 5000
UNKNOWN = "\ue000"
"""Stands in a value for what only the submitting machine knows, such as `$ENV(HOME)`."""
_CALL = re.compile(r"(?<!\$)\$([A-Za-z_]{0,20})\(")
_BRACKET = re.compile(r"[()]")
_NAME = re.compile(r"[\w.+/]+")
_BUILT_IN = {"dollar": "$", "cluster": "1", "clusterid": "1", "node": "0", "islinux": "true", "iswindows": "false"}
_BUILT_IN |= {"opsys": "LINUX"}
_OF_THE_SUBMITTER = "arch opsysandver opsysmajorver opsysver submit_file submit_time year month day spool"
_BUILT_IN |= dict.fromkeys(_OF_THE_SUBMITTER.split(), UNKNOWN)
_FUNCTION = re.compile(r"ENV|INT|REAL|STRING|EVAL|CHOICE|SUBSTR|RANDOM_\w+|BASENAME|DIRNAME|F[fpduwnxbqa]*", re.I)
_ARITHMETIC = re.compile(r"(\d{1,15})(?:\s*([-+*/%])\s*(\d{1,15}))?", re.ASCII)


def key_of(name: str) -> str:
    """`+Name` is another way to write `MY.Name`."""
    return f"my.{name[1:].lower()}" if name.startswith("+") else name.lower()


class Macros:
    """Values are expanded when they are used, so a later line can change an earlier one."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.lines: dict[str, int] = {}
        self.of_the_process: Mapping[str, str] = {}
        """`$(Process)` and the variables of a `queue` statement."""
        self.varies = False
        """Set when one of those is used."""
        self.undefined: dict[str, int] = {}
        """Names that were used and not defined, with the line. They count as empty."""
        self._steps = self._value_began = 0

    def define(self, name: str, value: str, line: int) -> None:
        key = key_of(name)
        before = self.values.get(key)
        parts = re.split(rf"\$\({re.escape(name)}(?::([^()]*))?\)", value, flags=re.I) if "$(" in value else [value]
        self.spend(len(parts) * len(before or "") // 100, line)
        parts[1::2] = [before or default or "" for default in parts[1::2]]
        self.values[key], self.lines[key] = _bounded("".join(parts), line), line

    def value(self, key: str) -> str:
        return self.expanded(self.values[key], self.lines[key]).strip()

    def spend(self, steps: int, line: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise line_error(line, f"the file's macros take more than {MOST_STEPS:,} steps to expand")

    def expanded(self, text: str, line: int, depth: int = 0) -> str:
        if depth > MOST_NESTING:
            raise line_error(line, f"a macro refers to itself, or macros are nested more than {MOST_NESTING} deep")
        self._value_began = self._value_began if depth else self._steps
        if self._steps - self._value_began > MOST_STEPS_IN_A_VALUE:
            raise line_error(line, f"its macros take more than {MOST_STEPS_IN_A_VALUE:,} steps to expand")
        self.spend(1 + len(text) // 100, line)
        done, position = "", 0
        while call := _CALL.search(text, position):
            if (end := _closing(text, call.end())) is None:
                break
            if call[1] and not _FUNCTION.fullmatch(call[1]):
                value = text[call.start() : end + 1]
            else:
                inside = self.expanded(text[call.end() : end], line, depth + 1)
                value = self._call(call[1], inside, line, depth + 1)
            done, position = _bounded(done + text[position : call.start()] + value, line), end + 1
        return _bounded(done + text[position:], line)

    def _call(self, function: str, inside: str, line: int, depth: int) -> str:
        if UNKNOWN in inside:
            return UNKNOWN
        if not function:
            name, colon, default = inside.partition(":")
            if not _NAME.fullmatch(name):
                return f"$({inside})"
            if (value := self._named(name, line, depth)) is None and not colon:
                self.undefined.setdefault(name, line)
            return value or default
        if function.upper() not in ("INT", "CHOICE", "FN", "FNX"):
            return UNKNOWN
        first, *rest = (argument.strip() for argument in inside.split(","))
        value = self._named(first, line, depth)
        number = whole_number(first if value is None else value)
        match function.upper():
            case "INT" if number is not None and not rest:
                return str(number)
            case "CHOICE" if number is not None:
                if len(rest) == 1:
                    rest = [choice.strip() for choice in (self._named(rest[0], line, depth) or "").split(",")]
                if not 0 <= number < len(rest):
                    raise line_error(line, f"$CHOICE has no entry number {number}")
                return rest[number]
            case "FN" | "FNX" if value:
                return PurePosixPath(value).stem if function.upper() == "FN" else PurePosixPath(value).name
        return UNKNOWN

    def _named(self, name: str, line: int, depth: int) -> str | None:
        key = key_of(name)
        if key in self.of_the_process:
            self.varies = True
            return self.expanded(self.of_the_process[key], line, depth)
        return self.expanded(self.values[key], line, depth) if key in self.values else _BUILT_IN.get(key)


def whole_number(text: str) -> int | None:
    """A number, or one operation on two."""
    if not (found := _ARITHMETIC.fullmatch(text.strip())):
        return None
    left, right = int(found[1]), int(found[3] or 0)
    if found[2] in ("/", "%"):
        return divmod(left, right)[found[2] == "%"] if right else None
    return left * right if found[2] == "*" else left - right if found[2] == "-" else left + right


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for bracket in _BRACKET.finditer(text, start):
        if not (depth := depth + (1 if bracket[0] == "(" else -1)):
            return bracket.start()
    return None


def _bounded(value: str, line: int) -> str:
    if len(value) > LONGEST_VALUE:
        raise line_error(line, f"its value grows to more than {LONGEST_VALUE:,} characters")
    return value
