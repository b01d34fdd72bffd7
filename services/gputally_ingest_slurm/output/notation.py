"""Slurm's small notations: host lists, gres, TRES, sizes and time limits. Each raises ValueError on other text."""

import math
import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple

UNLIMITED = 2**53
MOST_HOSTS = 200_000
_OUTSIDE_BRACKETS = re.compile(r"(?:[^,\s\[(]|\[[^\]\[]*\]|\([^()]*\)|[\[(])+")
_GRES = re.compile(r"(?:gres[/:])?([\w.+-]+)((?::[^:=()]+)*?)(?:[:=](\d{1,15})([KMGT]?))?(?:\((.*)\))?", re.IGNORECASE)
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?)(?:([KMGTP])B?)?", re.IGNORECASE)
_DURATION = re.compile(r"(?:(\d{1,6})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?")


class Gres(NamedTuple):
    name: str
    type: str | None
    amount: int
    detail: str
    """What stood in the brackets."""
    consumed: bool


def numbers(ranges: str) -> list[str]:
    """ "01-03,7" as 01, 02, 03 and 7."""
    found: list[str] = []
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        if not 0 <= int(last or first) - int(first) < MOST_HOSTS - len(found):
            raise ValueError(f"the range {part} runs backwards or is too long")
        found += [str(each).zfill(len(first)) for each in range(int(first), int(last or first) + 1)]
    return found


def hosts(hostlist: str) -> list[str]:
    if "[" not in hostlist:
        return hostlist.replace(",", " ").split()
    found: list[str] = []
    for name in _OUTSIDE_BRACKETS.findall(hostlist):
        parts = [numbers(part) if at % 2 else [part] for at, part in enumerate(re.split(r"\[([^\]\[]*)\]", name))]
        if len(found) + math.prod(map(len, parts)) > MOST_HOSTS:
            raise ValueError(f"a host list names more than {MOST_HOSTS:,} nodes")
        found += map("".join, product(*parts))
    return found


@lru_cache(maxsize=8192)
def gres(text: str) -> tuple[Gres, ...]:
    """A node's gres, a job's share of them, or a request, whose count may be left out."""
    found = []
    for item in _OUTSIDE_BRACKETS.findall(text.replace(":(null)", "")):
        if item in ("(null)", "N/A"):
            continue
        if not (match := _GRES.fullmatch(item)):
            raise ValueError(f"{item[:80]!r} is not of the form NAME[:TYPE]:COUNT")
        name, middle, count, unit, detail = match.groups()
        words = middle.split(":")[1:]
        kind = ":".join(word for word in words if word != "no_consume")
        amount = int(count or 1) * 1024 ** (" KMGT".index(unit.upper()) if unit else 0)
        found.append(Gres(name.lower(), kind or None, amount, detail or "", "no_consume" not in words))
    return tuple(found)


def megabytes(size: str) -> int:
    if not (match := _SIZE.fullmatch(size)):
        raise ValueError(f"{size[:80]!r} is not a size such as 4000, 500M or 16G")
    return math.ceil(float(match[1]) * math.pow(1024, "KMGTP".index((match[2] or "M").upper()) - 1))


@lru_cache(maxsize=8192)
def tres(text: str) -> dict[str, int]:
    """ "cpu=4,mem=8G,gres/gpu=1", with memory in MB. What is no amount is left out."""
    pairs = (item.rpartition("=") for item in text.split(","))
    return {name: megabytes(amount) for name, _, amount in pairs if name and _SIZE.fullmatch(amount)}


def seconds(duration: str) -> int:
    """MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]."""
    if duration.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return UNLIMITED
    if not (match := _DURATION.fullmatch(duration)):
        raise ValueError(f"{duration[:80]!r} is not a time such as 30, 4:00:00 or 2-00:00:00")
    days, *parts = match.groups()
    units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    return int(days or 0) * 86400 + sum(int(part or 0) * unit for part, unit in zip(parts, units, strict=True))


def minutes(duration: str) -> int:
    return UNLIMITED if (length := seconds(duration)) == UNLIMITED else -(-length // 60)


def duration_text(length: int) -> str:
    """Minutes, as Slurm writes a time limit."""
    if length >= UNLIMITED:
        return "unlimited"
    days, rest = divmod(length, 1440)
    return f"{f'{days}-' if days else ''}{rest // 60:02}:{rest % 60:02}:00"
