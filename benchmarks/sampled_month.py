"""Imports a month of 5-minute samples of 400 GPUs, checks the hours against its truth, and reports on it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import duckdb
import psutil

from benchmarks.results import report
from tests.harness import GPUTALLY, Stack, environment

PERIOD = {"start": "2026-01-01", "end": "2026-02-01"}
# A process starts with its parent's peak memory, so the command is the child of a small one.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def write_month(path: Path, gpus: int) -> tuple[int, dict[str, float]]:
    """Returns its rows, and the true hours of each state."""
    truth = Counter()
    with duckdb.connect() as connection, tempfile.TemporaryDirectory() as folder:
        connection.execute("SET enable_progress_bar = false")
        for day in range(31):
            truth.update(write_day(connection, Path(folder) / f"{day:02}", day, gpus))
        [(rows,)] = connection.execute(
            f"COPY (FROM read_parquet('{folder}/*')) TO '{path}' (FORMAT parquet, COMPRESSION zstd)"
        ).fetchall()
    return rows, truth


def write_day(connection, path: Path, day: int, gpus: int) -> dict[str, float]:
    """Each GPU changes hands every 1 to 9 hours."""
    connection.execute(
        f"""CREATE OR REPLACE TABLE truth AS SELECT poll, gpu, gpu // 8 AS host,
            printf('GPU-%08x', hash(gpu) % 4000000000) AS id,
            hash(gpu, poll // (12 + gpu % 97)) AS job,
            CASE WHEN job % 100 < 58 THEN 'allocated' WHEN job % 100 < 70 THEN 'backfill'
                WHEN host % 3 = 0 THEN 'reserved' ELSE 'free' END AS state
        FROM range({day * 288}, {(day + 1) * 288}) AS polls(poll), range({gpus}) AS gpus(gpu);
        CREATE OR REPLACE TABLE spare AS SELECT poll, host, string_agg(id, ',') AS ids FROM truth
        WHERE state <> 'allocated' GROUP BY ALL"""
    )
    connection.execute(
        f"""COPY (SELECT
            CASE role WHEN 'parent' THEN 'slot1' WHEN 'idle' THEN 'backfill2'
                WHEN 'allocated' THEN 'slot1_' || gpu % 8 ELSE 'backfill2_' || gpu % 8 END
                || printf('@gpu%04d.example.org', host) AS Name,
            id AS AssignedGPUs, if(role IN ('parent', 'idle'), ids, id) AS AvailableGPUs,
            if(role IN ('parent', 'idle'), 'Unclaimed', 'Claimed') AS State,
            ['NVIDIA A100-SXM4-80GB', 'NVIDIA L40S', 'NVIDIA H100 80GB HBM3'][host % 7 % 3 + 1] AS GPUs_DeviceName,
            [81154, 45589, 81090][host % 7 % 3 + 1] AS GPUs_GlobalMemoryMb,
            if(host % 3 = 0, 'Group' || host % 5, '') AS PrioritizedProjects,
            if(role = truth.state, job % 20 / 20 + hash(poll, gpu) % 40 / 1000, NULL) AS GPUsAverageUsage,
            printf('gpu%04d.example.org', host) AS Machine,
            if(role = truth.state, 'user' || job % 61 || '@example.org', NULL) AS RemoteOwner,
            if(role = truth.state, 'ap#' || job % 100000000 || '.0#1767225600', NULL) AS GlobalJobId,
            NULL::VARCHAR AS PreventJobsReason, 1000000 AS Disk,
            TIMESTAMP '2026-01-01' + to_minutes(5 * poll) AS "timestamp"
        FROM (SELECT *, unnest(['parent', if(state IN ('allocated', 'backfill'), state, 'idle')]) AS role
            FROM truth) AS truth LEFT JOIN spare USING (poll, host) ORDER BY poll, gpu
        ) TO '{path}' (FORMAT parquet)"""
    )
    return dict(connection.execute("SELECT state, count(*) / 12 FROM truth GROUP BY ALL").fetchall())


def run(*arguments) -> tuple[float, float]:
    """A command's CPU seconds and peak MB."""
    command = [sys.executable, "-c", MEASURE, GPUTALLY, *map(os.fspath, arguments)]
    seconds, megabytes = subprocess.check_output(command, env=environment({})).split()
    return float(seconds), float(megabytes)


def peak_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    gpus = 40 if "--quick" in sys.argv else 400
    with tempfile.TemporaryDirectory() as folder:
        month, data = Path(folder) / "gpu_state_2026-01.parquet", Path(folder) / "data"
        rows, truth = write_month(month, gpus)
        seconds, megabytes = run("import", "--data-dir", data, "--source", "pool", "--timezone", "UTC", month)
        report(
            f"Importing a month of {gpus} GPUs, {rows / 1e6:.1f} million rows",
            "None",
            f"{megabytes:.0f} MB, {seconds:.0f} CPU s",
            "Under 1 GB",
            megabytes < 1000,
        )
        with Stack(data_dir=data) as stack:
            found = {row["state"]: row["gpu_hours"] for row in stack.get("/v1/usage", by="state")["rows"]}
            assert found.keys() == truth.keys(), json.dumps(found)
            assert all(abs(found[state] - truth[state]) < 1e-6 for state in truth), (found, truth)
            services = [stack.child("accounting"), stack.child("query")]
            flags = [part for name, value in PERIOD.items() for part in (f"--{name}", value)]
            runs = []
            for _ in range(5):
                before, began = sum(sum(service.cpu_times()[:2]) for service in services), time.monotonic()
                own, megabytes = run("report", "--url", stack.url, "--format", "html", *flags)
                served = sum(sum(service.cpu_times()[:2]) for service in services) - before
                runs.append((own + served, served, time.monotonic() - began))
            total, served, wall = (statistics.median(column) for column in zip(*runs, strict=True))
            largest = max(megabytes, *map(peak_mb, services))
        report(
            f"That month's full report as HTML, for {gpus} GPUs; its hours equal the truth",
            "The sampling tool: 14 s and 3.2 GB (not run here)",
            f"{total:.2f} CPU s ({served:.2f} in the services), {wall:.2f} s by the clock; "
            f"largest process {largest:.0f} MB",
            "Well under 1 s and 300 MB",
            total < 0.8 and largest < 300,
        )


if __name__ == "__main__":
    main()
