"""The CPU that the whole stack spends on one change, NATS included, and the bytes that the change takes in the stream.

The baselines are the first release on the same cluster, and today's code on a tenth of it. The three take turns.
"""

import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.large_site import CHANGES_A_SECOND, Site, cpu_seconds, running_site
from benchmarks.results import report
from tests.compatibility.releases import RELEASES, unpacked

SERVICES = ("ingest-kubernetes", "nats-server", "accounting", "query")
RELEASE = "0.1.0"


class Meter:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._changes = self._bytes = 0
        self._seconds: Counter[str] = Counter()

    def churn(self, seconds: float) -> None:
        processes = {name: self._site.stack.child(name) for name in SERVICES}
        self._bytes -= self._stream_bytes()
        self._seconds.subtract({name: cpu_seconds(process) for name, process in processes.items()})
        self._changes += len(self._site.replay.churn(CHANGES_A_SECOND, seconds))
        time.sleep(0.5)
        self._seconds.update({name: cpu_seconds(process) for name, process in processes.items()})
        self._bytes += self._stream_bytes()

    def _stream_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._site.stack.data_dir.glob("nats/**/*INVENTORY/msgs/*.blk"))

    @property
    def bytes(self) -> float:
        return self._bytes / self._changes

    @property
    def milliseconds(self) -> float:
        return 1000 * self._seconds.total() / self._changes

    def __str__(self) -> str:
        parts = (f"{name.partition('-')[0]} {1000 * self._seconds[name] / self._changes:.1f}" for name in SERVICES)
        return f"{self.milliseconds:.1f} ms ({', '.join(parts)})"


def measure(site: Site) -> None:
    rounds, seconds = (1, 3) if site.quick else (6, 4)
    with (
        tempfile.TemporaryDirectory() as code,
        running_site(
            site.nodes, site.pods, site.quick, executable=unpacked(RELEASE, Path(code)).executable
        ) as released,
        running_site(site.nodes // 10, site.pods // 10, site.quick) as tenth,
        ThreadPoolExecutor() as threads,
    ):
        sites = site, released, tenth
        # Long enough for history to have folded the first listing, which is no part of a change's cost.
        list(threads.map(lambda each: each.replay.churn(CHANGES_A_SECOND / 4, 3 * seconds), sites))
        meters = ours, theirs, small = [Meter(each) for each in sites]
        for meter in meters * rounds:
            meter.churn(seconds)
    commit = RELEASES[RELEASE]
    report(
        f"The stack's CPU for one change, at {CHANGES_A_SECOND} a second",
        f"Commit {commit}: {theirs}",
        f"{ours}, {ours.milliseconds / theirs.milliseconds:.2f} of it",
        "Half",
        ours.milliseconds <= theirs.milliseconds / 2,
    )
    report(
        f"The same, at {site.nodes:,} nodes",
        f"At {tenth.nodes:,} nodes: {small.milliseconds:.1f} ms",
        f"{ours.milliseconds / small.milliseconds:.2f} times",
        "At most 1.5 times",
        ours.milliseconds <= 1.5 * small.milliseconds,
    )
    report(
        "Stream bytes for one change",
        f"Commit {commit}: {theirs.bytes:,.0f}",
        f"{ours.bytes:,.0f}, {ours.bytes / theirs.bytes:.2f} of it; "
        f"1 GiB lasts {2**30 / ours.bytes / CHANGES_A_SECOND / 60:.0f} minutes",
        "Half",
        ours.bytes <= theirs.bytes / 2,
    )
