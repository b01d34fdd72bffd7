"""One poll of a real Prometheus that has 40,000 GPUs, against decoding its answers. Then a day of its hours in DuckDB.

Seven GPUs in eight are held, by jobs of 1, 1, 1 and 4 GPUs. One job in ten is idle, and one card in 500 is broken.
CPU time counts ingest, from the queries to the events and the hours for history. Prometheus's own is shown apart.
"""

import argparse
import asyncio
import gc
import json
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import msgspec
import psutil

from benchmarks.results import report
from gputally.facts import Device, Holder, NodeFacts, Slot
from gputally.inventory import SourceReport
from gputally.periods import DAY
from gputally_accounting.history.measurements import merge_days, record
from gputally_accounting.store import Database
from gputally_ingest.telemetry.publisher import MeasuredPublisher
from gputally_runtime.settings import Settings
from gputally_runtime.settings.telemetry import PrometheusAddress
from tests.harness.prometheus import Prometheus
from tests.ingest.telemetry.exporters import ENGINE, UTIL, XID, dcgm

TARGET, POLLS, SIZES = 3, 16, (1, 1, 1, 4)
START = (int(time.time()) // 86400 - 3) * 86400 + 3600


def site(nodes: int):
    facts, past, times = [], {}, range(START - 2100, START + 60 * POLLS, 60)
    for n in range(nodes):
        host, holders, jobs = f"node-{n:05}", [], []
        for place, gpus in enumerate(SIZES):
            name, number = f"train-{n}-{place}-7d9f8b6c5", n * len(SIZES) + place
            who = {"user": f"user{number % 997}", "project": f"project{number % 997 % 50}"}
            holders.append(Holder(id=f"nlp/{name}/{number:012}", workload=f"nlp/{name}", units={"gpu": gpus}, **who))
            jobs += [(name, 0 if number % 10 == 1 else 40 + number % 50)] * gpus
        device = Device(id="gpu", resource="nvidia.com/gpu", count=8, vendor="nvidia", model="H100", memory_gb=80)
        facts.append(NodeFacts(name=host, devices=[device], holders=holders, slots=[Slot(name=host)]))
        for gpu, (job, use) in enumerate([*jobs, (None, 0)]):
            past[dcgm(UTIL, gpu, job, host=host)] = [(at, use) for at in times]
            past[dcgm(ENGINE, gpu, job, host=host)] = [(at, use / 101) for at in times]
            past[dcgm(XID, gpu, job, host=host)] = [(at, 79 * ((8 * n + gpu) % 500 == 7)) for at in times[30:]]
    return facts, past


def answers_of(requests: list[httpx.Request]) -> list[bytes]:
    with httpx.Client(timeout=300, trust_env=False) as http:
        return [http.post(each.url, content=each.content, headers=each.headers).content for each in requests]


async def polls(prometheus: Prometheus, nodes: list[NodeFacts]):
    """Gives a quarter of an hour's hours."""
    settings = Settings.model_validate({"telemetry": {"timeout_seconds": 300}})
    publisher = MeasuredPublisher("prod", "kubernetes", settings, PrometheusAddress(url=prometheus.url))
    publisher.replace(nodes)
    gc.freeze()  # As the ingest does.
    requests, send, server = [], httpx.AsyncClient.send, psutil.Process(prometheus.process.pid)

    async def noting(client, request, **options):
        requests.append(request)
        return await send(client, request, **options)

    httpx.AsyncClient.send = noting
    ours, theirs = [], []
    for turn in range(POLLS):
        requests.clear()
        publisher.heartbeat(SourceReport(), 3600)
        began, server_began = time.process_time(), sum(server.cpu_times()[:2])
        await publisher.poll(START + 60 * turn)
        ours.append(time.process_time() - began)
        theirs.append(sum(server.cpu_times()[:2]) - server_began)
    httpx.AsyncClient.send = send
    jobs = publisher._running.by_name.values()
    assert all(job.utilisation is not None for job in jobs) and sum(bool(j.idle_since) for j in jobs) == len(jobs) // 10
    answers, decoding = answers_of(requests), []
    for _ in range(5):
        began = time.process_time()
        decoded = [json.loads(answer) for answer in answers]
        decoding.append(time.process_time() - began)
        del decoded
    baseline, usual = statistics.median(decoding), statistics.mean(ours[1:])
    work = f"One poll of {8 * len(nodes):,} GPUs and {len(jobs):,} jobs, in {len(requests)} queries"
    against = f"`json.loads` of its {sum(map(len, answers)) / 1e6:.1f} MB: {baseline * 1000:.0f} ms CPU"
    for what, seconds in ((work, usual), ("The first poll, which marks every idle job", ours[0])):
        figure = f"{seconds * 1000:.0f} ms ({seconds / baseline:.1f} times)"
        report(what, against, figure, f"within {TARGET} times", seconds <= TARGET * baseline)
    print(f"The slowest later poll took {max(ours[1:]) * 1000:.0f} ms.", end=" ")
    print(f"Prometheus took {statistics.median(theirs):.1f} CPU s a poll, and {server.memory_info().rss / 1e6:.0f} MB.")
    return list(publisher._unsent)


def storage(folder: Path, quarter: list) -> None:
    day = START // 86400 * DAY
    with Database.open(folder, Settings()) as database, database.cursor() as cursor:
        for turn in range(96):
            span = {"started": day + turn * DAY // 96, "ended": day + (turn + 1) * DAY // 96}
            for part in quarter[:] if turn == 0 else ():
                record(cursor, "prod", msgspec.json.encode(msgspec.structs.replace(part, **span)))
            if turn:
                cursor.execute(
                    "INSERT INTO measured_hours SELECT * REPLACE ($started AS started, $ended AS ended) "
                    f"FROM measured_hours WHERE started = {day}",
                    span,
                )
        [(before,)] = cursor.execute("SELECT count(*) FROM measured_hours").fetchall()
        cursor.execute("INSERT INTO rolled_days VALUES ('prod', ?, ?, false)", [day, day + DAY])
        merge_days(cursor, day + 2 * DAY)
        [(after,)] = cursor.execute("SELECT count(*) FROM measured_hours").fetchall()
    places = len({row[0] for part in quarter for row in part.rows})
    baseline = f"{before:,} rows for its first day or two"
    report("A day of measured hours", baseline, f"{after:,} rows", "one for each node and user", after == places)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4,000 GPUs")
    nodes, past = site(500 if parser.parse_args().quick else 5000)
    with tempfile.TemporaryDirectory() as folder:
        prometheus = Prometheus(Path(folder), past=past)
        del past
        with prometheus:
            quarter = asyncio.run(polls(prometheus, nodes))
        storage(Path(folder) / "data", [part for part in quarter if part.started == quarter[0].started])


if __name__ == "__main__":
    main()
