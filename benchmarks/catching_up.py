"""How fast accounting works through a backlog, against merely pulling and validating the same events.

Ours is the real service in a process of its own, timed from its first event until the last is committed and published.
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import httpx
import nats
import psutil
from nats.js.api import AckPolicy, ConsumerConfig

from benchmarks import cluster_objects
from benchmarks.results import report
from gputally import subjects
from gputally.inventory import SourceReport
from gputally.stopping import stop
from gputally_accounting.messaging.decoding import event_adapter
from gputally_accounting.messaging.streams import ensure_streams
from gputally_ingest.publisher import Publisher
from gputally_ingest_kubernetes.reading import read_objects
from gputally_runtime.logs import configure_logs
from gputally_runtime.messaging import bus
from gputally_runtime.messaging.compression import plain
from gputally_runtime.settings import Settings
from tests.harness import GPUTALLY, NatsServer, Process, environment, eventually, free_port

SOURCE = "bench"
CHANGES_A_HEARTBEAT = 2000


def template():
    """A node with four one-GPU pods, as the real reader gives it."""
    pods = [cluster_objects.pod_json(f"train-{number}-worker-0", 0, 1, number) for number in range(4)]
    objects = [{"kind": "Node", **json.loads(cluster_objects.node_json(0))}]
    [facts] = read_objects(SOURCE, objects + [{"kind": "Pod", **json.loads(pod)} for pod in pods], Settings()).nodes
    return facts


def tell(publisher: Publisher, nodes: int, changes: int):
    """Each change starts or ends one job on a random node. It pauses after each heartbeat."""
    chance, sample = random.Random(1), template()
    site = [sample.model_copy(update={"name": cluster_objects.node_name(index)}) for index in range(nodes)]
    publisher.replace(site)
    for number in range(changes + 1):
        if number % CHANGES_A_HEARTBEAT == 0:
            publisher.heartbeat(SourceReport(version=str(number)), 3600)
            yield
        facts = site[index := chance.randrange(nodes)]
        if chance.randrange(8) < len(facts.holders):
            holders = facts.holders[1:]
        else:
            holders = [*facts.holders, sample.holders[0].model_copy(update={"id": f"{number:036}"})]
        site[index] = facts.model_copy(update={"holders": holders})
        if number < changes:
            publisher.put_node(site[index])


async def fill(settings: Settings, nodes: int, changes: int) -> tuple[int, int]:
    connection = await bus.connect(settings, "benchmark")
    await ensure_streams(connection, settings.nats, update=False)
    publisher = Publisher(SOURCE, "kubernetes", settings)
    delivering = asyncio.create_task(publisher.outbox.deliver(connection))
    for _ in tell(publisher, nodes, changes):
        await eventually(lambda: not publisher.outbox)
    await stop(delivering)
    state = (await connection.jetstream().stream_info(subjects.INVENTORY_STREAM)).state
    await connection.close()
    return state.messages, state.bytes // state.messages


async def bare(url: str, events: int) -> tuple[float, float]:
    connection, adapter = await nats.connect(url), event_adapter()
    config = ConsumerConfig(ack_policy=AckPolicy.ALL, max_ack_pending=-1)
    pull = await connection.jetstream().pull_subscribe(subjects.inventory(SOURCE), config=config)
    started, cpu = time.perf_counter(), time.process_time()
    while events:
        messages = await pull.fetch(min(events, 1000), timeout=30)
        for message in messages:
            adapter.validate_json(plain(message.data))
        await messages[-1].ack()
        events -= len(messages)
    spent = time.perf_counter() - started, time.process_time() - cpu
    await connection.close()
    return spent


async def ours(url: str, directory: Path, changes: int) -> tuple[float, float]:
    connection, port = await nats.connect(url), free_port()
    snapshots = await connection.subscribe(subjects.source(SOURCE))
    variables = {"GPUTALLY_NATS_URL": url, "GPUTALLY_DATA_DIR": directory, "GPUTALLY_HEALTH_PORT": port}
    with Process([GPUTALLY, "serve", "accounting"], env=environment(variables)) as process, httpx.Client() as http:
        ready = f"http://127.0.0.1:{port}/readyz"
        await eventually(lambda: http.get(ready).is_success, interval=0.01, ignoring=(httpx.HTTPError,))
        watched = psutil.Process(process.pid)
        started, cpu = time.perf_counter(), sum(watched.cpu_times()[:2])
        while json.loads((await snapshots.next_msg(timeout=300)).data)["version"] != str(changes):
            pass
        spent = time.perf_counter() - started, sum(watched.cpu_times()[:2]) - cpu
    await connection.close()
    return spent


async def main() -> None:
    nodes, changes = (500, 4_000) if "--quick" in sys.argv else (5000, 60_000)
    with tempfile.TemporaryDirectory() as directory, NatsServer(Path(directory, "nats")) as server:
        settings = Settings(nats={"url": server.url}, log_level="warning")
        configure_logs(settings, "benchmark")
        events, size = await fill(settings, nodes, changes)
        bare_seconds, bare_cpu = await bare(server.url, events)
        seconds, cpu = await ours(server.url, Path(directory, "data"), changes)
    report(
        f"Catching up on {events:,} events of {size / 1000:.1f} KB, {nodes:,} nodes",
        f"Bare pull and validate: {events / bare_seconds:,.0f} a second, {bare_cpu / events * 1e6:.0f} µs of CPU each",
        f"{events / seconds:,.0f} a second, {cpu / events * 1e6:.0f} µs each: {bare_seconds / seconds:.2f} of it",
        "At least 0.25",
        bare_seconds / seconds >= 0.25,
    )


if __name__ == "__main__":
    asyncio.run(main())
