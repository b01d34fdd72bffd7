"""Whether the stack holds 500 changes a second for ten minutes. A backlog anywhere shows as a longer delay."""

import asyncio
import time
from bisect import bisect
from statistics import median

import nats
from nats.aio.msg import Msg

from benchmarks.cluster_objects import node_name
from benchmarks.cost_per_change import SERVICES
from benchmarks.large_site import Site, cpu_seconds
from benchmarks.replay import Change
from benchmarks.results import report
from gputally import subjects

RATE = 500
_WATCHED_NODES = 100


async def churn(site: Site, seconds: float) -> tuple[list[Change], dict[str, list[float]]]:
    """The changes, and when each of a few nodes was heard of. Hearing them all would take a good part of a core."""
    heard = {node_name(index): [] for index in range(0, site.nodes, site.nodes // _WATCHED_NODES)}

    async def hear(message: Msg) -> None:
        heard[message.subject.rpartition(".")[2]].append(time.time())

    [source] = site.stack.get("/v1/availability")["sources"]
    connection = await nats.connect(site.stack.nats_url)
    for node in heard:
        await connection.subscribe(subjects.node(source["name"], node), cb=hear)
    changes = await asyncio.to_thread(site.replay.churn, RATE, seconds)
    await connection.close()
    return changes, heard


def delay(changes: list[Change], heard: dict[str, list[float]]) -> float:
    """The median milliseconds from a pod being bound until its node was next heard of."""
    bound = [change for change in changes if change.type == "ADDED" and change.node in heard]
    return 1000 * median(
        [*heard[each.node], time.time()][bisect(heard[each.node], each.at)] - each.at for each in bound
    )


def measure(site: Site) -> None:
    seconds, stack = 10 if site.quick else 600, site.stack
    processes = [stack.child(name) for name in SERVICES]
    before, logged = sum(map(cpu_seconds, processes)), len(stack.output)
    changes, heard = asyncio.run(churn(site, seconds))
    cores = (sum(map(cpu_seconds, processes)) - before) / seconds
    stack.wait_for_counts(free=site.replay.free)
    lasted, tenth = changes[-1].at - changes[0].at, len(changes) // 10
    first, last = delay(changes[:tenth], heard), delay(changes[-tenth:], heard)
    fresh = "stale" not in stack.output[logged:]
    report(
        f"{len(changes) / lasted:.0f} changes a second for {lasted:.0f} s",
        f"Pod bound to subscriber told, p50 in the first tenth: {first:.1f} ms",
        f"In the last tenth {last:.1f} ms; {cores:.1f} cores, "
        f"{sum(process.memory_info().rss for process in processes) / 1e6:.0f} MB"
        + ("" if fresh else "; it went stale"),
        f"{RATE} a second, with no growing backlog",
        fresh and lasted <= 1.01 * seconds and last <= min(2 * first + 10, 100),
    )
