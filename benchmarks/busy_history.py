"""`/v1/availability` beside 50 requests at once for a large CSV file, on a cluster that changes 200 times a second."""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import psutil

from benchmarks.fit_route import BASELINE, ask
from benchmarks.large_site import CHANGES_A_SECOND, Site
from benchmarks.latency import Delays, peer
from benchmarks.results import report

REQUESTS = 50
USAGE = "/v1/usage?by=node,day,state&start=9d&format=csv"


def poll(site: Site, until: Callable[[], bool]) -> Delays:
    connection, times = HTTPConnection("127.0.0.1", site.stack.port), []
    with ThreadPoolExecutor() as threads:
        while not until():
            churning = threads.submit(site.replay.churn, CHANGES_A_SECOND, 2)
            while not churning.done():
                time.sleep(0.01)
                times.append(ask(connection, BASELINE)[0] * 1e6)
    return Delays.of(times)


def peak_megabytes(process: psutil.Process) -> float:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return 0


def measure(site: Site) -> None:
    query, logged = site.stack.child("query"), len(site.stack.output)
    # The first question waits for history to fold the first listing.
    site.stack.get("/v1/usage")
    end = time.monotonic() + (2 if site.quick else 10)
    alone = poll(site, lambda: time.monotonic() > end)
    with peer("download", site.stack.url + USAGE, REQUESTS) as downloads:
        beside = poll(site, lambda: downloads.ended)
    own, worker = peak_megabytes(query), sum(map(peak_megabytes, query.children()))
    outcomes = Counter(answer["outcome"] for answer in downloads.reports)
    size = median(answer["bytes"] for answer in downloads.reports if answer["outcome"] == "served")
    report(
        f"`{BASELINE}` beside {REQUESTS} requests at once for `{USAGE}` ({size / 1e6:.0f} MB each)",
        f"Alone: {alone}",
        f"{beside}, {beside.p99 / alone.p99:.1f} times",
        "p99 within 3 times",
        beside.p99 <= 3 * alone.p99,
    )
    report(
        "The query service's peak memory meanwhile",
        "",
        f"{own + worker:.0f} MB, {worker:.0f} of it in its worker process",
        "Under 350 MB",
        own + worker < 350,
    )
    violations = site.stack.output[logged:].lower().count("violation")
    report(
        f"The answers to those {REQUESTS}",
        "",
        f"{', '.join(f'{count} {outcome}' for outcome, count in outcomes.most_common())}; "
        f"{violations} permission violations in NATS",
        "Served, or told that it is busy; no violation",
        outcomes.keys() <= {"served", "told to ask again"} and not violations,
    )
