from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from gputally.periods import HOUR, edges, micros, parse_time, period_before, steps

CHICAGO = ZoneInfo("America/Chicago")
NOW = datetime(2026, 7, 10, 12, tzinfo=UTC)


def read(text, zone=CHICAGO):
    return micros(parse_time("start", text, zone, NOW))


@pytest.mark.parametrize(
    "text",
    [
        "2026-07-01T05:00:00Z",
        "2026-07-01t05:00:00.000000000z",
        "2026-07-01T07:00:00+02:00",
        "2026-07-01T07:00:00 02:00",
        "2026-07-01 00:00",
        "2026-07-01",
        "2026-07",
        "223h",
        "now-223h",
    ],
)
def test_a_time_may_be_written_in_many_ways(text):
    assert read(text) == micros(datetime(2026, 7, 1, 5, tzinfo=UTC))


@pytest.mark.parametrize(
    ("zone", "day", "step", "lengths"),
    [
        ("America/Chicago", "2026-03-08", 86400, [23]),
        ("America/Chicago", "2026-11-01", 6 * 3600, [6, 6, 6, 6, 1]),
        ("America/Havana", "2026-03-08", 86400, [23]),
        ("Australia/Lord_Howe", "2026-04-05", 86400, [24.5]),
    ],
)
def test_steps_keep_to_local_midnights(zone, day, step, lengths):
    start = read(day, ZoneInfo(zone))
    found = edges(start, start + 30 * HOUR, steps(start, ZoneInfo(zone), step), 99)
    assert [(end - start) / HOUR for start, end in pairwise(found)][: len(lengths)] == lengths


@pytest.mark.parametrize(
    ("start", "end", "before"),
    [
        ("2026-03", "2026-04", "2026-02"),
        ("2026-01", "2026-04", "2025-10"),
        ("2026-03-09", "2026-03-16", "2026-03-02"),
        ("2026-06-01 06:00", "2026-06-01 08:00", "2026-06-01 04:00"),
    ],
)
def test_the_period_before_follows_the_calendar(start, end, before):
    assert period_before(read(start), read(end), CHICAGO) == read(before)
