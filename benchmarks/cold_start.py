"""From starting `gputally run` to its first complete snapshot, at Kubernetes's size limit, from the replay server."""

import sys
import time
from typing import NamedTuple

import msgspec
import psutil
import urllib3

from benchmarks.replay import Replay
from benchmarks.results import report
from gputally_ingest_kubernetes.objects import schema
from tests.harness import Stack


class _Position(msgspec.Struct):
    next: str = msgspec.field(default="", name="continue")


class Start(NamedTuple):
    baseline: float
    seconds: float
    cpu: float
    """Of all the services together."""
    ingest_megabytes: float
    stack_megabytes: float


def bare_listing(url: str) -> float:
    """Pages through the same lists, decodes the same fields, and keeps nothing."""
    pool, started = urllib3.PoolManager(), time.perf_counter()
    for plural, projection in (("nodes", schema.Node), ("pods", schema.Pod)):
        decoder = msgspec.json.Decoder(
            msgspec.defstruct("Page", [("metadata", _Position), ("items", list[projection])])
        )
        token = None
        while token != "":
            answer = pool.request("GET", f"{url}/api/v1/{plural}?limit=500&continue={token or ''}")
            token = decoder.decode(answer.data).metadata.next
    return time.perf_counter() - started


def peak_megabytes(process: psutil.Process) -> float:
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def cold_start(nodes: int, pods: int) -> Start:
    with Replay(nodes, pods) as replay:
        baseline = bare_listing(replay.url)
        started = time.perf_counter()
        with Stack("--kubeconfig", replay.kubeconfig) as stack:
            stack.wait_until(lambda: stack.total("free") == replay.free, "the first complete snapshot", timeout=900)
            seconds = time.perf_counter() - started
            # The peak comes only once query has taken in every node.
            stack.wait_until(lambda: stack.get("/v1/fit", limit=1)["placements"] == replay.free, "every node")
            top = psutil.Process(stack.process.pid)
            family = [top, *top.children(recursive=True)]
            cpu = sum(sum(process.cpu_times()[:2]) for process in family)
            ingest = peak_megabytes(stack.child("ingest-kubernetes"))
            if "--verbose" in sys.argv:
                for process in family:
                    print(process.cmdline()[-1], sum(process.cpu_times()[:2]), peak_megabytes(process), file=sys.stderr)
            return Start(baseline, seconds, cpu, ingest, sum(map(peak_megabytes, family)))


def main() -> None:
    nodes, pods = (500, 15_000) if "--quick" in sys.argv else (5000, 150_000)
    tenth, full = cold_start(nodes // 10, pods // 10), cold_start(nodes, pods)
    work = f"Cold start, {nodes:,} nodes and {pods:,} pods (replayed)"
    report(
        work,
        f"Paging and decoding: {full.baseline:.1f} s",
        f"{full.seconds:.1f} s ({full.seconds / full.baseline:.1f} times), {full.cpu:.1f} CPU s",
        "Within 2 times",
        full.seconds <= 2 * full.baseline,
    )
    report(
        f"{work}: peak memory",
        "",
        f"Ingest {full.ingest_megabytes:,.0f} MB, whole stack {full.stack_megabytes:,.0f} MB",
        "Under 400 MB and 1.5 GB",
        full.ingest_megabytes < 400 and full.stack_megabytes < 1500,
    )
    report(
        f"{work}: growth",
        f"A tenth of the size: {tenth.seconds:.1f} s",
        f"{full.seconds:.1f} s ({full.seconds / tenth.seconds:.1f} times)",
        "Linear: within 10 times",
        full.seconds <= 10 * tenth.seconds,
    )


if __name__ == "__main__":
    main()
