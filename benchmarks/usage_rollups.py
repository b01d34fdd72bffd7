"""GPU-hours by model, tier and state over a year of 40,000 GPUs, against a scan of the raw intervals."""

import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.long_history import fill
from benchmarks.results import report
from gputally.periods import DAY, HOUR, SECOND
from gputally_accounting.history.questions.answers import View
from gputally_accounting.store import Database
from gputally_accounting.store.journal import fold
from gputally_runtime.messaging.history_requests import Sums
from gputally_runtime.settings import Settings
from tests.accounting.history.asking import table_of


def measured(work, times):
    """The median CPU seconds, and the last answer."""
    seconds = []
    for _ in range(times):
        began = time.process_time()
        answer = work()
        seconds.append(time.process_time() - began)
    return statistics.median(seconds), answer


def main() -> None:
    days = 30 if "--quick" in sys.argv else 365
    with tempfile.TemporaryDirectory() as folder:
        last = fill(Path(folder), days=days, holders=False)
        # Both ends fall inside an hour, so that the rollups alone cannot answer.
        start, end = last - days * DAY + 7 * HOUR + 1234 * SECOND, last - 9 * HOUR - 777 * SECOND
        with Database.open(Path(folder), Settings()) as database, database.cursor() as cursor:
            [(intervals,)] = cursor.execute("SELECT count(*) FROM state_intervals").fetchall()

            def scan():
                return cursor.execute(
                    f"""SELECT kind, model, tier, state, sum(units * (least(ended, {end}) - greatest(started, {start})))
                    FROM state_intervals WHERE ended > {start} AND started < {end} GROUP BY ALL"""
                ).fetchall()

            def ask():
                fold(database, cursor)
                question = Sums("state", [start, end], ["kind", "model", "tier", "state"], ["unit_us"])
                return table_of(View(cursor, last), question).rows

            (raw, truth), (ours, answer) = measured(scan, 3), measured(ask, 11)
    expected = {row[:-1]: row[-1] for row in truth}
    assert len(answer) == len(expected)
    assert all(math.isclose(row[-1], expected[tuple(row[1:-1])], rel_tol=1e-12) for row in answer)
    report(
        f"GPU-hours by model, tier and state: {days} days of 40,000 GPUs, {intervals / 1e6:.0f} million intervals",
        f"Scanning the intervals: {raw * 1000:,.0f} ms CPU",
        f"{ours * 1000:.0f} ms CPU ({raw / ours:.0f} times less)",
        "10 times faster" if days == 365 else "Faster (10 times over a year)",
        raw >= (10 if days == 365 else 1) * ours,
    )


if __name__ == "__main__":
    main()
