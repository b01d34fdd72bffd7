"""Memory, open files and tasks stay flat. LAB_SOAK_SECONDS=1800 pytest tests/faults/test_soak.py -s is the long run."""

import os
import re
import time
from statistics import median

import psutil
import pytest

from tests.faults.audit import stamp
from tests.faults.site import Site
from tests.faults.workload import Workload

SECONDS = float(os.environ.get("LAB_SOAK_SECONDS", 0))
MEASURES = ("MB", "of it DuckDB's cache", "Python blocks (thousands)", "open files", "threads", "tasks")
SERVICES = ("ingest", "accounting", "query")


def measure(site, name):
    process = psutil.Process(site.processes[name].pid)
    found = re.findall(r"^gputally_service_(\w+) (\S+)", site.get("/metrics", name).text, re.MULTILINE)
    metrics = {metric: float(value) for metric, value in found}
    memory = process.memory_info().rss / 1e6, metrics.get("database_cache_bytes", 0) / 1e6
    return *memory, metrics["python_blocks"] / 1000, process.num_fds(), process.num_threads(), metrics["tasks"]


def at_rest(site):
    """The least of three readings. Tasks are counted once a second, which may be in the middle of a reconnection."""
    readings = {name: [] for name in SERVICES}
    for pause in (0, 1.1, 1.1):
        time.sleep(pause)
        for name in SERVICES:
            readings[name].append(measure(site, name))
    return {name: [min(column) for column in zip(*rows, strict=True)] for name, rows in readings.items()}


@pytest.mark.real
@pytest.mark.timeout(300 + 2 * SECONDS)
def test_memory_files_and_tasks_stay_flat_under_churn_questions_and_reconnections(tmp_path, nats):
    rounds, samples = 60 if SECONDS else 6, {name: [] for name in SERVICES}
    with Site(tmp_path, [nats], Workload(seed=5, nodes=20)) as site:
        for name in SERVICES:
            site.start(name)
        site.wait_until_right()
        started = time.monotonic()
        for turn in range(1, rounds + 1):
            if turn % 2:
                nats.restart(wipe=turn % 10 == 3)
            site.wait_until_right()
            while True:
                site.get("/v1/fit", gpus=4).raise_for_status()
                site.get("/v1/usage", start=stamp(time.time() - 60), by="state,node").raise_for_status()
                if time.monotonic() - started >= turn * SECONDS / rounds:
                    break
                time.sleep(2)
            for name, row in at_rest(site).items():
                samples[name].append(row)
        assert not site.observer.wrongs
        print(f"\n{dict(site.observer.counts)}\n| Service | {' | '.join(MEASURES)} |")
    for name, rows in samples.items():
        sixths = [rows[first : first + rounds // 6] for first in range(0, rounds, rounds // 6)]
        columns = [[median(row[index] for row in sixth) for sixth in sixths] for index in range(len(MEASURES))]
        print(f"| {name} | {' | '.join(', '.join(f'{value:.0f}' for value in column) for column in columns)} |")
        samples[name] = columns
    for name, (memory, _, blocks, *counts) in samples.items():
        # The first third is for caches to fill. A few seconds are too short for DuckDB's.
        assert memory[-1] <= memory[2] * 1.1 + (5 if SECONDS else 60), name
        assert blocks[-1] <= blocks[2] * (1.05 if SECONDS else 1.2), name
        assert all(min(column[-2:]) <= max(column[1:3]) + 1 for column in counts), (name, counts)
