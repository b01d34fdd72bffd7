"""The whole real stack on a replayed cluster of Kubernetes's largest size, for the benchmarks that ask it things."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path

from benchmarks.replay import Replay
from gputally_accounting.history.rollups import roll_up
from gputally_accounting.store import Database
from gputally_runtime.settings import Settings
from tests.harness import Stack

CHANGES_A_SECOND = 200
_HOUR = 3600 * 10**6


def size(quick: bool) -> tuple[int, int]:
    """Nodes and pods."""
    return (500, 5_000) if quick else (5_000, 150_000)


@contextmanager
def stack_on(replay: Replay, *, nodes_in_past: int = 0) -> Iterator[Stack]:
    with tempfile.TemporaryDirectory(prefix="gputally-bench-") as folder:
        if nodes_in_past:
            _write_past(Path(folder), nodes_in_past)
        with Stack("--kubeconfig", replay.kubeconfig, data_dir=folder) as stack:
            stack.wait_until(lambda: stack.get("/v1/fit")["placements"], "the first complete snapshot", timeout=600)
            yield stack


def _write_past(folder: Path, nodes: int) -> None:
    """A week of another cluster, on each node of which a new job started every two hours."""
    end = int(time.time() // 86400 - 1) * 24 * _HOUR
    start, step = end - 7 * 24 * _HOUR, 2 * _HOUR
    spans = f"""
        'archive' AS source, t AS started, t + {step} AS ended, false AS imported, 0 AS events,
        'gpu-' || n AS node, 'nvidia.com/gpu' AS device, 'nvidia' AS vendor, 'H100' AS model, 80 AS memory_gb,
        'whole' AS kind, 'shared' AS tier
        FROM range({start}, {end}, {step}) times(t), range({nodes}) nodes(n)"""
    held = "(1 + hash(n, t) % 7)"
    with Database.open(folder, Settings()) as database, database.cursor() as cursor:
        for state, units in (("allocated", held), ("free", f"8 - {held}")):
            cursor.execute(
                f"""INSERT INTO state_intervals BY NAME
                SELECT '{state}' AS state, {units} AS units, 0 AS backfill_available, {spans}"""
            )
        cursor.execute(
            f"""INSERT INTO holder_intervals BY NAME
            SELECT 'allocated' AS state, {held} AS units, n || '-' || t AS holder, 'job' AS workload, false AS evicting,
                'user-' || hash(t, n) % 300 AS "user", 'team-' || n % 20 AS project, {spans}"""
        )
        cursor.execute(f"INSERT INTO coverage VALUES ('archive', {start}, {end}, false, true, {end})")
        while roll_up(database, cursor, UTC):
            pass
