"""One poll of a real Prometheus that has 40,000 GPUs, against decoding its answers. Then a day of its hours in DuckDB.

Seven GPUs in eight are held, by jobs of 1, 1, 1 and 4 GPUs. One job in ten is idle, and one card in 500 is broken.
CPU time counts ingest, from the queries to the events and the hours for history. Prometheus's own is shown apart:
it has one metric, sampled every 140 s, and a site with more samples costs it more.
"""

import argparse
import asyncio
import gc
import gzip
import json
import statistics
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs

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
from tests.ingest.telemetry.exporters import UTIL, XID, dcgm

TARGET, POLLS, SIZES = 3, 16, (1, 1, 1, 4)
QUARTER = DAY // 96
START = (int(time.time()) // 86400 - 3) * 86400 + 3600


def site(nodes: int):
    facts, past, times = [], {}, range(START - 2100, START + 1, 140)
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
            if (8 * n + gpu) % 500 == 7:
                past[dcgm(XID, gpu, job, host=host)] = [(at, 79) for at in range(START - 600, START + 60 * POLLS, 60)]
    return facts, past


class Replay(BaseHTTPRequestHandler):
    """Use does not change here, so Prometheus works out each sum once, and later polls get the same bytes."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        query, answers = parse_qs(body.decode())["query"][0], self.server.answers
        if query not in answers or self.path.endswith("range"):
            form = {"Content-Type": self.headers["Content-Type"]}
            answer = httpx.post(self.server.url + self.path, content=body, headers=form, timeout=300, trust_env=False)
            answers[query] = answer.content, gzip.compress(answer.content)
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(answers[query][1])

    def log_message(self, *_):
        pass


async def polls(prometheus: Prometheus, replay: HTTPServer, nodes: list[NodeFacts]):
    """Gives a quarter of an hour's hours."""
    settings = Settings.model_validate({"telemetry": {"timeout_seconds": 300}})
    address = PrometheusAddress(url=f"http://127.0.0.1:{replay.server_port}")
    publisher, server = (
        MeasuredPublisher("prod", "kubernetes", settings, address),
        psutil.Process(prometheus.process.pid),
    )
    publisher.replace(nodes)
    gc.freeze()  # As the ingest does.
    ours, theirs, decoding = [], [sum(server.cpu_times()[:2])], []
    for turn in range(POLLS):
        publisher.heartbeat(SourceReport(), 3600)
        began = time.thread_time()
        await publisher.poll(START + 60 * turn)
        ours.append(time.thread_time() - began)
        theirs.append(sum(server.cpu_times()[:2]))
        answers, began = [text for text, _ in replay.answers.values()], time.thread_time()
        decoded = list(map(json.loads, answers))
        decoding.append(time.thread_time() - began)
        del decoded
    jobs = publisher._running.by_name.values()
    assert all(job.utilisation is not None for job in jobs) and sum(bool(j.idle_since) for j in jobs) == len(jobs) // 10
    baseline = statistics.mean(decoding)
    work = f"One poll of {8 * len(nodes):,} GPUs and {len(jobs):,} jobs, in {len(answers)} queries"
    against = f"`json.loads` of its {sum(map(len, answers)) / 1e6:.1f} MB: {baseline * 1000:.0f} ms CPU"
    for what, seconds in ((work, statistics.mean(ours[1:])), ("The first, which also sends every idle node", ours[0])):
        figure = f"{seconds * 1000:.0f} ms, {seconds / baseline:.1f} times"
        report(what, against, figure, f"Within {TARGET} times", seconds <= TARGET * baseline)
    spent = theirs[1] - theirs[0]
    report("Prometheus's own part", "The usual timeout: 30 s", f"{spent:.1f} CPU s", "Within it", spent < 30)
    print(f"The slowest later poll took {max(ours[1:]) * 1000:.0f} ms.")
    return list(publisher._unsent)


def storage(folder: Path, quarter: list) -> None:
    day = START // 86400 * DAY
    with Database.open(folder, Settings()) as database, database.cursor() as cursor:
        for part in quarter:
            record(cursor, "prod", msgspec.json.encode(msgspec.structs.replace(part, started=day, ended=day + QUARTER)))
        cursor.execute(
            f"""INSERT INTO measured_hours SELECT m.* REPLACE (started + range AS started, ended + range AS ended)
            FROM measured_hours m, range({QUARTER}, {DAY}, {QUARTER})"""
        )
        [(before,)] = cursor.execute("SELECT count(*) FROM measured_hours").fetchall()
        cursor.execute("INSERT INTO rolled_days VALUES ('prod', ?, ?, false)", [day, day + DAY])
        merge_days(cursor, day + 2 * DAY)
        [(after,)] = cursor.execute("SELECT count(*) FROM measured_hours").fetchall()
    places = len({row[0] for part in quarter for row in part.rows})
    baseline = f"{before:,} rows for its first day or two"
    report("A day of measured hours", baseline, f"{after:,} rows", "One for each node and user", after == places)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4,000 GPUs")
    nodes, past = site(500 if parser.parse_args().quick else 5000)
    with tempfile.TemporaryDirectory() as folder:
        prometheus = Prometheus(Path(folder), past=past)
        del past
        with prometheus, HTTPServer(("127.0.0.1", 0), Replay) as replay:
            replay.url, replay.answers = prometheus.url, {}
            threading.Thread(target=replay.serve_forever, daemon=True).start()
            quarter = asyncio.run(polls(prometheus, replay, nodes))
            replay.shutdown()
        storage(Path(folder) / "data", [part for part in quarter if part.started == quarter[0].started])


if __name__ == "__main__":
    main()
