"""From a pod being bound to a subscriber being told, through the whole real stack, against one bare JetStream hop."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import nats
from nats.aio.msg import Msg

from benchmarks.large_site import CHANGES_A_SECOND, Site, cpu_seconds
from benchmarks.latency_peers import BARE_SUBJECT, POD
from benchmarks.replay import Replay
from benchmarks.results import report
from gputally import subjects
from tests.harness import ROOT, NatsServer, Stack

STREAMS, SUBSCRIBERS = 500, 100
_STALL_SECONDS = 0.025
_SNAPSHOT = subjects.source("")


class Delays(NamedTuple):
    p50: float
    p99: float

    @classmethod
    def of(cls, nanoseconds: list[int]) -> "Delays":
        return cls(median(nanoseconds) / 1e6, quantiles(nanoseconds, n=100)[98] / 1e6)

    def __str__(self) -> str:
        return f"p50 {self.p50:.1f} ms, p99 {self.p99:.1f} ms"


class Subscriber:
    """A bound pod's name holds the time at which it was bound."""

    def __init__(self) -> None:
        self.told: dict[int, int] = {}
        self.counted: dict[int, int] = {}
        """When the first source snapshot came after the node's message, and so counted the pod."""
        self.ended: dict[int, int] = {}
        self._uncounted: list[int] = []
        self._pods_on: dict[str, set[int]] = {}

    async def hear(self, message: Msg) -> None:
        now = time.time_ns()
        if message.subject.startswith(_SNAPSHOT):
            self.counted |= dict.fromkeys(self._uncounted, now)
            self._uncounted.clear()
        pods = set(map(int, POD.findall(message.data)))
        self.ended |= dict.fromkeys(self._pods_on.get(message.subject, pods) - pods, now)
        self._pods_on[message.subject] = pods
        for bound in pods:
            if bound not in self.told:
                self.told[bound] = now
                self._uncounted.append(bound)


async def delays(replay: Replay, nats_url: str, seconds: float, *, bare: bool = False) -> list[Delays]:
    """Until the node's message and, but for the baseline, until the source's snapshot, and the same for a pod's end."""
    subscriber, connection = Subscriber(), await nats.connect(nats_url)
    if bare:
        await connection.jetstream().subscribe(BARE_SUBJECT, cb=subscriber.hear, ordered_consumer=True)
    else:
        await connection.subscribe(subjects.ALL_AVAILABILITY, cb=subscriber.hear)
    await connection.flush()
    changes = await asyncio.to_thread(replay.churn, CHANGES_A_SECOND, seconds)
    await asyncio.sleep(1)
    await connection.close()
    bound = [int(change.pod.removeprefix("churn-")) for change in changes if change.type == "ADDED"]
    # A pod lives for half a second. One that was gone before it was told of counts as slower than any other.
    never = time.time_ns()
    told, counted = ([heard.get(at, never) - at for at in bound] for heard in (subscriber.told, subscriber.counted))
    deleted = {int(each.pod.removeprefix("churn-")): int(each.at * 1e9) for each in changes if each.type == "DELETED"}
    ended = [subscriber.ended.get(pod, never) - deleted[pod] for pod in bound if pod in deleted]
    return [Delays.of(each) for each in ([told] if bare else [told, counted, ended])]


class Peer:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process
        self.reports: list[dict] = []
        """What it printed, once the `peer` block has ended."""

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None


@contextmanager
def peer(*arguments: object) -> Iterator[Peer]:
    command = [sys.executable, "-m", "benchmarks.latency_peers", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        yield (running := Peer(process))
        process.stdin.close()
        running.reports += map(json.loads, process.stdout)
    if process.returncode:
        raise RuntimeError(f"the {arguments[0]} process failed")


def baseline(replay: Replay, seconds: float) -> Delays:
    async def add_stream(url: str) -> None:
        connection = await nats.connect(url)
        await connection.jetstream().add_stream(name="BARE", subjects=[BARE_SUBJECT])
        await connection.close()

    with tempfile.TemporaryDirectory() as folder, NatsServer(folder) as server:
        asyncio.run(add_stream(server.url))
        with peer("relay", replay.url, server.url):
            return asyncio.run(delays(replay, server.url, seconds, bare=True))[0]


class Phase(NamedTuple):
    node: Delays
    snapshot: Delays
    pod_end: Delays
    cores: dict[str, float]
    megabytes: dict[str, float]


def wait_for_a_quiet_disk(folder: Path, seconds: float) -> None:
    """For a while after an earlier benchmark has written or deleted much, any synchronous write may stall."""
    os.sync()
    began = quiet_since = time.monotonic()
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        while (now := time.monotonic()) < min(quiet_since + seconds, began + 6 * seconds):
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fdatasync(file.fileno())
            quiet_since = now if time.monotonic() - now > _STALL_SECONDS else quiet_since
            time.sleep(0.01)


def phase(replay: Replay, stack: Stack, seconds: float) -> Phase:
    processes = {name: stack.child(name) for name in ("query", "nats-server")}
    before = {name: cpu_seconds(process) for name, process in processes.items()}
    measured = asyncio.run(delays(replay, stack.nats_url, seconds))
    cores = {name: (cpu_seconds(process) - before[name]) / seconds for name, process in processes.items()}
    return Phase(*measured, cores, {name: process.memory_info().rss / 1e6 for name, process in processes.items()})


def measure(site: Site) -> None:
    replay, stack, seconds = site.replay, site.stack, 2 if site.quick else 15
    # On a cluster of its own, which no stack is following.
    with Replay(site.nodes, site.pods) as unwatched:
        bare = baseline(unwatched, seconds * 2 / 3)
    wait_for_a_quiet_disk(stack.data_dir, seconds)
    alone = phase(replay, stack, seconds)
    with peer("history", stack.url) as asking:
        beside = phase(replay, stack, seconds)
    with peer("hold", stack.url, stack.nats_url, STREAMS, SUBSCRIBERS) as holding:
        crowded = phase(replay, stack, seconds * 2 / 3)
    if not asking.reports or not holding.reports[0]["least_bytes"]:
        raise RuntimeError("no history question was answered, or a held connection heard nothing")
    ours = alone.node
    report(
        f"Pod bound to subscriber told, at {site.nodes:,} nodes and {CHANGES_A_SECOND} changes a second",
        f"A bare watch through one JetStream hop: {bare}",
        f"p50 {ours.p50:.1f} ms, {ours.p50 / bare.p50:.1f} times; {alone.snapshot.p50:.0f} ms for its source",
        "p50 within 5 times",
        ours.p50 <= 5 * bare.p50,
    )
    report(
        "Its p99",
        f"Our p50: {ours.p50:.1f} ms",
        f"{ours.p99:.1f} ms, {ours.p99 / ours.p50:.1f} times",
        "Within 4 times",
        ours.p99 <= 4 * ours.p50,
    )
    report(
        f"Its p99 beside back-to-back history queries of {median(each['seconds'] for each in asking.reports):.1f} s",
        f"Our p99 alone: {ours.p99:.1f} ms",
        f"{beside.node.p99:.1f} ms, {beside.node.p99 / ours.p99:.1f} times",
        "Within 2 times",
        beside.node.p99 <= 2 * ours.p99,
    )
    report(
        "Pod ended to subscriber told, under the same load",
        "Ends gather for 50 ms",
        str(alone.pod_end),
        "p99 under 100 ms",
        alone.pod_end.p99 < 100,
    )

    def cost(run: Phase) -> str:
        return ", ".join(
            f"{name} {run.cores[name]:.0%} of a core and {run.megabytes[name]:.0f} MB" for name in run.cores
        )

    report(
        f"With {STREAMS} event streams and {SUBSCRIBERS} NATS subscribers",
        f"Without them: {cost(alone)}",
        f"{crowded.node}, {crowded.node.p50 / bare.p50:.1f} times the bare p50; {cost(crowded)}",
        "p50 within 8 times",
        crowded.node.p50 <= 8 * bare.p50,
    )
