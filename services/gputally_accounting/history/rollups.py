"""Sums each finished day into the rollups, and deletes the intervals that retention no longer keeps."""

from zoneinfo import ZoneInfo

import msgspec

from gputally.periods import DAY, HOUR, midnights
from gputally_accounting.history.questions import measures
from gputally_accounting.history.questions.segments import Segment, plan, rows_within
from gputally_accounting.history.questions.windows import SourceHistory, read_histories
from gputally_accounting.store.database import Cursor, Database, transaction
from gputally_accounting.store.journal import fold
from gputally_core.spans import Span, joined, without

_FAR_FUTURE = 2**62
_THINNED_TOPICS = ("state", "holder", "waiting")


def roll_up(database: Database, cursor: Cursor, zone: ZoneInfo, most_days: int = 32) -> bool:
    """Rolls up the oldest few days of one source. False once there is nothing left to do."""
    with database.upkeep:
        fold(database, cursor)
        for past in read_histories(cursor).values():
            if days := pending_days(past, zone, most_days):
                with transaction(cursor):
                    roll_days(cursor, past, days)
                return True
        return False


def pending_days(past: SourceHistory, zone: ZoneInfo, most: int) -> list[Span]:
    """Adjacent days that are final and not rolled up. After a change of zone, one is cut short to fit the others."""
    first, last = past.extent(0)
    if past.heartbeat is None:
        end = next(moment for moment in midnights(last, zone) if moment >= last)
    else:
        end = next(midnights(past.heartbeat - 1, zone))
    for start, stop in without([(next(midnights(first, zone)), end)], joined(day[:2] for day in past.days)):
        days: list[Span] = []
        for moment in midnights(start, zone):
            if moment > start:
                days.append((start, min(moment, stop)))
                start = moment
            if start >= stop or len(days) == most:
                return days
    return []


def roll_days(cursor: Cursor, past: SourceHistory, days: list[Span]) -> None:
    start, end = days[0][0], days[-1][1]
    if past.heartbeat is not None:
        _cut_open_intervals(cursor, past.name, end)
    hours = [(hour, min(hour + HOUR, last)) for first, last in days for hour in range(first, last, HOUR)]
    for topic, rollups in measures.ROLLUPS.items():
        for rollup in reversed(rollups):
            cursor.execute(
                f"DELETE FROM {rollup.table} WHERE source = ? AND started < {end} AND ended > {start}", [past.name]
            )
            hourly = next((r for r in rollups if r.hourly and r != rollup and r.columns == rollup.columns), None)
            if hourly:
                segments = [Segment(past.name, *day, *day) for day in days]
            else:
                segments = plan(topic, [past], hours if rollup.hourly else days, [], _FAR_FUTURE).segments.get(None, [])
            if segments:
                rows = rows_within(topic, hourly, segments, set(rollup.columns), rollup.amounts)
                columns = ", ".join(f'"{column}"' for column in rollup.columns)
                sums = ", ".join(f"sum({amount}) AS {amount}" for amount in rollup.amounts)
                cursor.execute(
                    f"""INSERT INTO {rollup.table} BY NAME
                    SELECT source, bucket AS started, bucket_end AS ended, {columns}, {sums}
                    FROM ({rows.sql}) GROUP BY source, bucket, bucket_end, {columns} ORDER BY bucket""",
                    rows.parameters,
                )
    cursor.execute(
        """INSERT INTO rolled_days
        SELECT ?, day[1], day[2], false FROM (SELECT unnest(from_json(?, '[["BIGINT"]]')) AS day)""",
        [past.name, msgspec.json.encode(days).decode()],
    )


def _cut_open_intervals(cursor: Cursor, source: str, moment: int) -> None:
    """Keeps closed intervals short and in order of time, so that a question about one day skips all the others."""
    for topic in ("state", "holder"):
        cursor.execute(
            f"""INSERT INTO {topic}_intervals BY NAME SELECT * EXCLUDE (id), {moment} AS ended, false AS imported,
            0 AS events FROM open_{topic} WHERE source = ? AND started < {moment}""",
            [source],
        )
        cursor.execute(f"UPDATE open_{topic} SET started = {moment} WHERE source = ? AND started < {moment}", [source])


def thin(database: Database, cursor: Cursor, now: int, keep_days: int) -> int:
    """Deletes the intervals of rolled-up days older than `keep_days`, and returns how many days that was."""
    with database.upkeep, transaction(cursor):
        # A day on which an import begins or ends stays whole: the next month's file will share it.
        days = cursor.execute(
            f"""UPDATE rolled_days d SET thinned = true WHERE NOT thinned AND ended <= {now - keep_days * DAY}
            AND NOT EXISTS (SELECT 1 FROM imports i WHERE i.source = d.source
                AND (i.started BETWEEN d.started AND d.ended OR i.ended BETWEEN d.started AND d.ended))
            RETURNING source"""
        ).fetchall()
        histories = read_histories(cursor) if days else {}
        for name in {name for (name,) in days}:
            for start, end in histories[name].thinned():
                for topic in _THINNED_TOPICS:
                    old = f"source = ? AND started >= {start} AND started < {end}"
                    cursor.execute(f"DELETE FROM {topic}_intervals WHERE {old} AND ended <= {end}", [name])
                    cursor.execute(f"UPDATE {topic}_intervals SET started = {end} WHERE {old}", [name])
        return len(days)
