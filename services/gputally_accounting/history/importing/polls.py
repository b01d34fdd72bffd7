"""When each poll really was, and for how long its samples stand."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, tzinfo
from itertools import groupby, pairwise
from typing import NamedTuple

import msgspec

from gputally.periods import DAY, SECOND, micros, moment_of
from gputally_accounting.store.database import Cursor
from gputally_core.spans import Span, joined

LATE = 1.5
"""A poll was missed if the next one comes later than this many usual intervals."""
_MINUTE = 60 * SECOND
_KNOWN_INTERVALS = (5 * _MINUTE, 15 * _MINUTE)
_RUN_OF_KNOWN, _RUN_OF_OTHER = 3, 24


class Poll(NamedTuple):
    start: int
    end: int
    usual: int


class Block(NamedTuple):
    """A period that the files cover, missed polls included."""

    start: int
    end: int
    last_poll: int


@dataclass
class Polls:
    polls: list[Poll]
    blocks: list[Block]
    skipped_readings: int
    """Timestamps that the zone's clocks never showed."""

    @property
    def covered(self) -> list[Span]:
        return joined(poll[:2] for poll in self.polls)


def time_polls(cursor: Cursor, zone: tzinfo | None, interval: int | None) -> Polls:
    """Makes the table `polls`, which dates and numbers each reading of the clock. No zone means this machine's."""
    readings = [clock for (clock,) in cursor.execute("SELECT DISTINCT clock FROM samples WHERE NOT in_utc").fetchall()]
    shifts = {clock: _instant(clock, zone, True) - _instant(clock, zone, False) for clock in readings}
    if twice := [clock for clock, shift in shifts.items() if shift > 0]:
        _tell_passes_apart(cursor, twice)
    found = cursor.execute("SELECT DISTINCT file, clock, in_utc, repeated FROM samples").fetchall()
    instants = {tuple(key): key[0] if key[1] else _instant(key[0], zone, key[2]) for _, *key in found}
    by_file: dict[int, set[int]] = defaultdict(set)
    for file, *key in found:
        by_file[file].add(instants[tuple(key)])
    starts = sorted(set(instants.values()))
    usual = dict(zip(starts, [interval] * len(starts) if interval else usual_intervals(starts), strict=True))
    for own in map(sorted, by_file.values()):
        if len(own) > 2 and not interval:
            usual.update(zip(own, usual_intervals(own), strict=True))
    polls = [
        Poll(start, after if after - start <= LATE * usual[start] else start + usual[start], usual[start])
        for start, after in pairwise([*starts, 2**62])
    ]
    ends = {poll.start: poll.end for poll in polls}
    spans = joined((min(own), ends[max(own)]) for own in by_file.values())
    blocks = [Block(start, end, max(poll.start for poll in polls if poll.start < end)) for start, end in spans]

    # Numbers skip one at a missed poll, so that no run of samples reaches across it.
    numbered, number = {}, 0
    for poll, following in pairwise([*polls, polls[-1]]):
        block = next(block for block in blocks if poll.start < block.end)
        numbered[poll.start] = number, poll.start, poll.end, block.start, max(poll.end, min(following.start, block.end))
        number += 1 if poll.end == following.start else 2
    cursor.execute(
        """CREATE TABLE polls AS SELECT item[1] AS clock, item[2] = 1 AS in_utc, item[3] = 1 AS repeated,
            item[4] AS poll, item[5] AS started, item[6] AS ended, item[7] AS block, item[8] AS next_poll
        FROM (SELECT unnest(from_json(?, '[["BIGINT"]]')) AS item)""",
        [msgspec.json.encode([(*map(int, key), *numbered[start]) for key, start in instants.items()]).decode()],
    )
    return Polls(polls, blocks, sum(shift < 0 for shift in shifts.values()))


def usual_intervals(starts: list[int]) -> list[int]:
    """The interval in force at each poll. A site may change it, which shows as a long run of another length."""
    gaps = [_rounded(after - start) for start, after in pairwise(starts)]
    counts = Counter(gaps)
    commonest = min(counts, key=lambda gap: (-counts[gap], gap not in _KNOWN_INTERVALS, gap), default=5 * _MINUTE)
    if commonest not in _KNOWN_INTERVALS:
        # Where more polls are missed than made, the commonest gap is a multiple of the interval.
        often = (gap for gap in _KNOWN_INTERVALS if commonest % gap == 0 and 4 * counts[gap] >= counts[commonest] > 0)
        commonest = next(often, commonest)
    runs = [(gap, len(list(same))) for gap, same in groupby(gaps)]
    settled = [length >= (_RUN_OF_KNOWN if gap in _KNOWN_INTERVALS else _RUN_OF_OTHER) for gap, length in runs]
    current = next((gap for (gap, _), is_settled in zip(runs, settled, strict=True) if is_settled), commonest)
    usual = []
    for (gap, length), is_settled in zip(runs, settled, strict=True):
        current = gap if is_settled else current
        usual += [current] * length
    return [*usual, current]


def _rounded(gap: int) -> int:
    """Cron starts a poll on the minute, and the query takes a few seconds more or less."""
    for known in _KNOWN_INTERVALS:
        if abs(gap - known) <= known / 5:
            return known
    unit = _MINUTE if gap > 0.75 * _MINUTE else SECOND
    return max(SECOND, round(gap / unit) * unit)


def _instant(clock: int, zone: tzinfo | None, second_pass: bool) -> int:
    reading = moment_of(clock).replace(tzinfo=zone, fold=int(second_pass))
    return micros(reading.astimezone(UTC))


def _tell_passes_apart(cursor: Cursor, twice: list[int]) -> None:
    """In the hour that autumn repeats, the second pass begins where the clock runs backwards in the file's order.

    A file that has been sorted or shuffled has lost that, and only a row that occurs twice can be told apart.
    """
    cursor.execute(
        f"""UPDATE samples SET repeated = true WHERE rowid IN (
            WITH marked AS (
                SELECT rowid AS id, file, position, machine, clock // {DAY} AS day,
                    clock < lag(clock) OVER (PARTITION BY file, day ORDER BY position) AS back,
                    clock < lag(clock) OVER (PARTITION BY file, day, machine ORDER BY position) AS own_back,
                    row_number() OVER (PARTITION BY file, clock, slot, gpu ORDER BY position) AS occurrence
                FROM samples WHERE NOT in_utc AND clock IN (SELECT unnest(from_json(?, '["BIGINT"]')))
            )
            SELECT id FROM marked QUALIFY CASE
                WHEN count_if(back) OVER (PARTITION BY file, day) = 1
                    THEN bool_or(back) OVER (PARTITION BY file, day ORDER BY position)
                WHEN count_if(own_back) OVER (PARTITION BY file, day, machine) = 1
                    THEN bool_or(own_back) OVER (PARTITION BY file, day, machine ORDER BY position)
                ELSE occurrence > 1 END
        )""",
        [msgspec.json.encode(twice).decode()],
    )
