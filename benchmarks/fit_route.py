"""`/v1/fit` against `/v1/availability`, on a cluster that changes 200 times a second."""

import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from statistics import median

from benchmarks.large_site import CHANGES_A_SECOND, Site
from benchmarks.results import report

BASELINE = "/v1/availability"
FITS = (
    "/v1/fit?gpus=1",
    "/v1/fit?gpus=4&min_gpu_memory=80&cpu=16&memory=128Gi",
    "/v1/fit?gpus=8&model=H100",
    "/v1/fit?gpus=2&cpu=1000",
)
NODES = "/v1/nodes?limit=5000"


def ask(connection: HTTPConnection, path: str) -> tuple[float, bytes]:
    began = time.perf_counter()
    connection.request("GET", path)
    answer = connection.getresponse()
    body = answer.read()
    if answer.status != 200:
        raise RuntimeError(f"{path} answered {answer.status}: {body!r}")
    return 1000 * (time.perf_counter() - began), body


def measure(site: Site) -> None:
    replay, stack, nodes, _, quick = site
    # The last changes of the benchmark before this one may still be on their way.
    stack.wait_until(lambda: stack.get("/v1/fit", gpus=1)["placements"] == replay.free, f"room for {replay.free} jobs")
    times: dict[str, list[float]] = {path: [] for path in (BASELINE, *FITS)}
    with ThreadPoolExecutor() as threads:
        connection = HTTPConnection("127.0.0.1", stack.port)
        listing = median(ask(connection, NODES)[0] for _ in range(5))
        churning = threads.submit(replay.churn, CHANGES_A_SECOND, 2 if quick else 10)
        while not churning.done():
            for path, taken in times.items():
                # Nodes change during the pause, so no answer can be the last one again.
                time.sleep(0.02)
                taken.append(ask(connection, path)[0])
    baseline, *fits = (median(taken) for taken in times.values())
    report(
        f"`/v1/fit`, the slowest of four shapes, at {nodes:,} nodes and {CHANGES_A_SECOND} changes a second",
        f"`/v1/availability`: {baseline:.1f} ms",
        f"{max(fits):.1f} ms, {max(fits) / baseline:.1f} times; `/v1/nodes` lists every node in {listing:.0f} ms",
        "Within 10 times",
        max(fits) <= 10 * baseline,
    )
