"""Fills a data directory with a large site's past: intervals written by SQL, then the real rollups."""

from pathlib import Path
from zoneinfo import ZoneInfo

from gputally.base import utc_now
from gputally.periods import DAY, HOUR, micros
from gputally_accounting.history.rollups import roll_up
from gputally_accounting.store import Database
from gputally_runtime.settings import Settings

CHANGES_A_DAY = 4


def fill(data_dir: Path, *, days: int, gpus: int = 40_000, source: str = "past", holders: bool = True) -> int:
    """Each GPU changes four times a day, at moments of its own. Returns when the history ends: the last midnight."""
    end = micros(utc_now()) // DAY * DAY
    start, length = end - days * DAY, DAY // CHANGES_A_DAY
    settings = Settings(history={"threads": 2, "memory_mb": 4096})
    with Database.open(data_dir, settings) as database, database.cursor() as cursor:
        cursor.execute(
            f"""CREATE TEMP TABLE gpus AS SELECT gpu, (hash(gpu) % {length})::BIGINT AS lag, ? AS source,
                false AS imported, 0 AS events, printf('node-%05d', gpu // 8) AS node, 'nvidia.com/gpu' AS device,
                'nvidia' AS vendor, ['H100', 'A100', 'L40S', 'T4', 'H200', 'L4'][gpu // 8 % 6 + 1] AS model,
                [80, 80, 48, 16, 141, 24][gpu // 8 % 6 + 1] AS memory_gb, 'whole' AS kind, 1 AS units,
                if(gpu // 8 % 5 = 0, 'prioritized', 'shared') AS tier
            FROM range({gpus}) AS gpus(gpu) ORDER BY gpu""",
            [source],
        )
        last = days * CHANGES_A_DAY
        for first in range(0, last + 1, 40):
            rows = f"""SELECT * EXCLUDE (gpu, lag, turn),
                greatest({start}, {start} + (turn - 1) * {length} + lag) AS started,
                least({end}, {start} + turn * {length} + lag) AS ended,
                CASE WHEN hash(gpu, turn) % 100 < 60 THEN 'allocated' WHEN hash(gpu, turn) % 100 < 70 THEN 'backfill'
                    WHEN hash(gpu, turn) % 100 < 73 THEN 'unavailable' WHEN tier = 'shared' THEN 'free'
                    ELSE 'reserved' END AS state
                FROM range({first}, {min(first + 40, last + 1)}) AS turns(turn), gpus"""
            cursor.execute(f"INSERT INTO state_intervals BY NAME SELECT *, 0 AS backfill_available FROM ({rows})")
            if holders:
                cursor.execute(
                    f"""INSERT INTO holder_intervals BY NAME SELECT *,
                    'user' || hash(node, started // {DAY}) % 500 AS "user",
                    'project' || hash(node) % 50 AS project, 'job' AS workload, 'job' AS holder
                    FROM ({rows}) WHERE state IN ('allocated', 'backfill')"""
                )
        cursor.execute("INSERT INTO coverage VALUES (?, ?, ?, false, true, ?)", [source, start, end, end - HOUR])
        while roll_up(database, cursor, ZoneInfo("UTC"), most_days=8):
            pass
    return end
