"""Cuts a question's buckets into segments of time, each answered from one table, and joins rows to those segments."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import msgspec

from gputally.periods import DAY, HOUR
from gputally_accounting.history.questions import measures
from gputally_accounting.history.questions.measures import Rollup
from gputally_accounting.history.questions.windows import SourceHistory
from gputally_core.spans import Span, joined, overlap, without

_FEW_SEGMENTS = 3
_MOST_SCANS = 4
_RETURNS_WITHIN = 7 * DAY
_SEGMENT = {
    "source": "VARCHAR", "lo": "BIGINT", "hi": "BIGINT", "bucket": "BIGINT", "bucket_end": "BIGINT",
    "imported": "BOOLEAN", "unrecorded": "BOOLEAN", "cell": "BIGINT",
}  # fmt: skip


class Segment(NamedTuple):
    source: str
    lo: int
    hi: int
    bucket: int
    bucket_end: int
    imported: bool = False
    unrecorded: bool = False


@dataclass
class Plan:
    segments: dict[Rollup | None, list[Segment]] = field(default_factory=dict)
    """By the rollup that answers them; under None, those that need the intervals."""
    thinned: bool = False


class Statement(NamedTuple):
    sql: str
    parameters: list[object]


def plan(topic: str, histories: Iterable[SourceHistory], buckets: list[Span], rollups: list[Rollup], now: int) -> Plan:
    """Whole days come from the first daily rollup, whole hours from the first hourly one, and the rest from intervals.

    Where intervals have been thinned, a part of a rollup's hour or day is taken as its share of the whole.
    """
    daily = next((rollup for rollup in rollups if not rollup.hourly), None)
    hourly = next((rollup for rollup in rollups if rollup.hourly), None)
    finest = hourly or daily
    result = Plan()
    for past in histories:
        starts, ends = [day.start for day in past.days], [day.end for day in past.days]
        rolled = joined(zip(starts, ends, strict=True))
        thinned = past.thinned() if topic != "finding" else []
        windows = [
            window
            for window in past.windows(buckets[0][0], buckets[-1][1], now)
            if not window.unrecorded or topic in ("state", "finding")
        ]
        window_ends = [window.end for window in windows]
        for bucket in buckets:
            left = [bucket]
            for rollup in filter(None, (daily, hourly)):
                whole = [
                    inner
                    for span in overlap(left, rolled)
                    if (inner := _whole_cells(span, starts, ends, rollup.hourly))[0] < inner[1]
                ]
                result.segments.setdefault(rollup, []).extend(Segment(past.name, *span, *bucket) for span in whole)
                left = list(without(left, whole))
            for span in overlap(left, thinned):
                result.thinned = True
                if finest:
                    result.segments.setdefault(finest, []).append(Segment(past.name, *span, *bucket))
            raw = result.segments.setdefault(None, [])
            for start, end in without(left, thinned):
                for position in range(bisect_right(window_ends, start), len(windows)):
                    w = windows[position]
                    if w.start >= end:
                        break
                    raw.append(
                        Segment(past.name, max(start, w.start), min(end, w.end), *bucket, w.imported, w.unrecorded)
                    )
    return result


def buckets_between(edges: list[int]) -> list[Span]:
    return list(pairwise(edges))


def _whole_cells(span: Span, starts: list[int], ends: list[int], hourly: bool) -> Span:
    """The whole days, or hours of days, within a span that rolled-up days cover."""
    start, end = span
    first, last = bisect_right(starts, start) - 1, bisect_left(ends, end)
    if start > starts[first]:
        start = min(start + (starts[first] - start) % HOUR, ends[first]) if hourly else ends[first]
    if end < ends[last]:
        end = end - (end - starts[last]) % HOUR if hourly else starts[last]
    return start, end


def scans(segments: list[Segment]) -> Iterator[list[Segment]]:
    """Segments that lie far apart, such as the two ends of a year, are read apart, so that the rest is skipped."""
    stretches = joined(((segment.lo, segment.hi) for segment in segments), within=2 * DAY)
    if len(stretches) > _MOST_SCANS:
        yield segments
    else:
        yield from ([segment for segment in segments if start <= segment.lo < end] for start, end in stretches)


def _without_returns(low: int, high: int) -> str:
    """Waiting intervals. Jobs that vanished while a queue could not be read, and came back, have not left it."""
    return f"""SELECT * REPLACE (if(next_started > ended, greatest(0, events - next_jobs), events) AS events) FROM (
        SELECT *, lead(started) OVER later AS next_started, lead(jobs) OVER later AS next_jobs FROM (
            SELECT * FROM waiting_intervals WHERE ended > {low} AND started < {high + _RETURNS_WITHIN}
            UNION ALL BY NAME SELECT * EXCLUDE (id), {high + 1} AS ended, false AS imported, 0 AS events
            FROM open_waiting
        ) WINDOW later AS (PARTITION BY source, job, since ORDER BY started)
    ) WHERE started < {high}"""


def rows_within(
    topic: str, rollup: Rollup | None, segments: list[Segment], columns: set[str], amounts: Iterable[str] = ()
) -> Statement:
    """Each row's part of each segment: source, bucket, bucket_end, first, last, the columns and the amounts."""
    low, high = min(segment.lo for segment in segments), max(segment.hi for segment in segments)
    if rollup:
        rows = f"SELECT * FROM {rollup.table} WHERE ended > {low} AND started < {high}"
        selected = [f'"{column}"' for column in sorted(columns)]
        selected += [
            f"{amount if amount in rollup.amounts else 0} * (length / (ended - started)) AS {amount}"
            for amount in amounts
        ]
    else:
        rows = f"""SELECT * FROM {topic}_intervals WHERE ended > {low} AND started < {high}
            UNION ALL BY NAME SELECT * EXCLUDE (id), {high + 1} AS ended, false AS imported, 0 AS events
            FROM open_{topic} WHERE started < {high}"""
        if topic == "waiting" and "events" in amounts:
            rows = _without_returns(low, high)
        selected = [f'{measures.stored(topic, column)} AS "{column}"' for column in sorted(columns)]
        selected += [f"{measures.AMOUNTS[topic][amount]} AS {amount}" for amount in amounts]
        selected += ["started", "ended", "hi", "r.imported", *["events"] * ("events" not in amounts)]

    # A join on ranges compares every row with every segment of its source. Cells of even width make it one on equality.
    each = len(segments) / len({segment.source for segment in segments})
    width = max(1, int((high - low) / each)) if each > _FEW_SEGMENTS else high - low
    cells = [
        (
            segment.source,
            max(segment.lo, low + cell * width),
            min(segment.hi, low + (cell + 1) * width),
            *segment[3:],
            cell,
        )
        for segment in segments
        for cell in range((segment.lo - low) // width, (segment.hi - 1 - low) // width + 1)
    ]
    same = ["r.source = p.source", *["r.imported = p.imported"] * (not rollup)]
    if width < high - low:
        rows = f"""SELECT *, unnest(range((greatest(started, {low}) - {low}) // {width},
            (least(ended, {high}) - 1 - {low}) // {width} + 1)) AS cell FROM ({rows})"""
        same.append("r.cell = p.cell")
    typed = ", ".join(f"item[{n}]::{sql_type} AS {name}" for n, (name, sql_type) in enumerate(_SEGMENT.items(), 1))
    sql = f"""SELECT r.source, bucket, bucket_end, greatest(started, lo) AS first, least(ended, hi) AS last,
            (last - first)::DOUBLE AS length, {", ".join(selected)}
        FROM ({rows}) r JOIN (SELECT {typed} FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS item)) p
        ON {" AND ".join(same)} WHERE least(ended, hi) > greatest(started, lo)"""
    return Statement(sql, [msgspec.json.encode(cells).decode()])
