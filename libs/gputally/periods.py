"""Times as people write them, and the local hours, days and months that history is cut into."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from gputally.errors import InputError

SECOND = 1_000_000
"""History counts in microseconds since 1970, so that sums are exact."""
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"([0-9]{1,9})([smhdw]?)")
_AGO = re.compile(r"(?:now-|-)?([0-9]{1,9}[smhdw])")
# In a URL, the + of an offset turns into a space unless it is escaped.
_LOST_PLUS = re.compile(r"(.*[T ][0-9]{2}:[0-9:.]+) ([0-9]{2}:?[0-9]{2})")


def micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def moment_of(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, RecursionError):
        raise InputError(f"{name[:60]!r} is not a time zone; name one like UTC or America/Chicago") from None


def seconds_in(duration: str) -> int:
    """`90`, `90s`, `15m`, `6h`, `1d` or `2w`."""
    match = _DURATION.fullmatch(duration.strip())
    if not match or not int(match[1]):
        raise InputError(f"{duration[:40]!r} is not a length of time; write it like 90s, 15m, 6h or 1d")
    return int(match[1]) * _UNITS[match[2] or "s"]


def parse_time(name: str, text: str, zone: ZoneInfo, now: datetime) -> datetime:
    """RFC 3339, a date, a month, `now`, or so long ago (`7d`). Without an offset it is local to `zone`."""
    text = text.strip()
    try:
        if text == "now":
            moment = now
        elif ago := _AGO.fullmatch(text):
            moment = now - timedelta(seconds=seconds_in(ago[1]))
        else:
            whole = f"{text}-01" if re.fullmatch(r"[0-9]{4}-[0-9]{2}", text) else text.upper()
            lost = _LOST_PLUS.fullmatch(whole)
            moment = datetime.fromisoformat(f"{lost[1]}+{lost[2]}" if lost else whole)
        moment = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{name}: {text[:40]!r} is not a time; write it like 2026-03-01, 2026-03-01T08:00:00Z, 7d or now"
        ) from None
    if not 1900 <= moment.year <= 9000:
        raise InputError(f"{name}: {text[:40]!r} is not between the years 1900 and 9000")
    return moment


def local(microseconds: int, zone: ZoneInfo) -> datetime:
    return moment_of(microseconds).astimezone(zone)


def midnight(day: date, zone: ZoneInfo) -> int:
    """When a day begins. Where the clocks skip midnight, that is the moment of the skip."""
    return micros(datetime.combine(day, time(), zone))


def midnights(start: int, zone: ZoneInfo, days: int = 1) -> Iterator[int]:
    """The beginning of the local day that holds `start`, then of every `days`-th one after it."""
    day = local(start, zone).date()
    while True:
        yield midnight(day, zone)
        day += timedelta(days=days)


def month_starts(start: int, zone: ZoneInfo) -> Iterator[int]:
    day = local(start, zone).date().replace(day=1)
    while True:
        yield midnight(day, zone)
        day = (day + timedelta(days=32)).replace(day=1)


def steps(start: int, zone: ZoneInfo, seconds: int) -> Iterator[int]:
    """Even steps from at or before `start`. Whole days, and steps that divide a day, keep to local midnights."""
    step = seconds * SECOND
    if step % DAY == 0:
        yield from midnights(start, zone, step // DAY)
    days = midnights(start, zone)
    begins = next(days)
    first = begins + (start - begins) // step * step
    if DAY % step:
        yield from range(first, 2**62, step)
    for ends in days:
        yield from range(first, ends, step)
        first = ends


def edges(start: int, end: int, marks: Iterator[int], most: int) -> list[int] | None:
    """`start`, the marks between, and `end`; None if that makes more than `most` buckets."""
    found = [start]
    for mark in marks:
        if mark >= end:
            break
        if mark > found[-1]:
            found.append(mark)
        if len(found) > most:
            return None
    return [*found, end]


def period_before(start: int, end: int, zone: ZoneInfo) -> int:
    """Where the period before begins: as many calendar months or days earlier if these are whole, else as long."""
    first, last = local(start, zone).date(), local(end, zone).date()
    earliest = micros(datetime(1800, 1, 1, tzinfo=UTC))
    if start - (end - start) <= earliest:
        return earliest
    if (midnight(first, zone), midnight(last, zone)) != (start, end):
        return start - (end - start)
    if first.day == last.day == 1:
        year, month = divmod(2 * (first.year * 12 + first.month) - (last.year * 12 + last.month) - 1, 12)
        return midnight(date(year, month + 1, 1), zone)
    return midnight(first - (last - first), zone)
