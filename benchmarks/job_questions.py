"""`POST /v1/fit` on a cluster that changes 200 times a second: its time, the ingest's memory, and what it delays."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import cycle
from statistics import median

from benchmarks.cluster_objects import GPU
from benchmarks.fit_route import BASELINE, ask
from benchmarks.large_site import CHANGES_A_SECOND, Site
from benchmarks.latency import phase
from benchmarks.results import report


def job(pods: int, gpus: int, **spec: object) -> bytes:
    containers = [{"name": "main", "resources": {"limits": {GPU: gpus, "cpu": 4, "memory": "32Gi"}}}]
    spec |= {"restartPolicy": "Never", "tolerations": [{"key": GPU, "operator": "Exists"}], "containers": containers}
    template = {"metadata": {"labels": {"app": "train"}}, "spec": spec}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train", "namespace": "team-1"}}
    return json.dumps({"text": json.dumps(manifest | {"spec": {"parallelism": pods, "template": template}})}).encode()


_APART = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "train"}}}]
ONE_POD = {
    job(1, 1): "yes",
    job(1, 8, nodeSelector={f"{GPU}.product": "NVIDIA-L40S"}): "yes",
    job(1, 1, nodeSelector={f"{GPU}.product": "H100"}): "no",
}
MANY_PODS = job(256, 1, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _APART}})
VERDICTS = ONE_POD | {MANY_PODS: "yes"}


def judge(connection: HTTPConnection, body: bytes) -> float:
    began = time.perf_counter()
    connection.request("POST", "/v1/fit", body, {"Content-Type": "application/json"})
    answer = json.load(connection.getresponse())
    if answer.get("verdict") != VERDICTS[body]:
        raise RuntimeError(f"a wrong answer: {answer}")
    return 1000 * (time.perf_counter() - began)


def back_to_back(port: int, stopped: threading.Event) -> int:
    connection = HTTPConnection("127.0.0.1", port)
    for count, body in enumerate(cycle(VERDICTS)):
        if stopped.is_set():
            return count
        judge(connection, body)
    return 0


def measure(site: Site) -> None:
    replay, stack, nodes, pods, quick = site
    seconds = 2 if quick else 12
    times: dict[bytes, list[float]] = {body: [] for body in VERDICTS}
    plain, stopped = [], threading.Event()
    with ThreadPoolExecutor() as threads:
        connection, churning = (
            HTTPConnection("127.0.0.1", stack.port),
            threads.submit(replay.churn, CHANGES_A_SECOND, seconds),
        )
        while not churning.done():
            for body, taken in times.items():
                time.sleep(0.02)
                plain.append(ask(connection, BASELINE)[0])
                taken.append(judge(connection, body))
        alone = phase(replay, stack, seconds).node
        asking = threads.submit(back_to_back, stack.port, stopped)
        try:
            beside = phase(replay, stack, seconds).node
        finally:
            stopped.set()
        questions, megabytes = asking.result(), stack.child("ingest-kubernetes").memory_info().rss / 1e6
    baseline, slowest = median(plain), max(median(times[body]) for body in ONE_POD)
    report(
        f"`POST /v1/fit` at {nodes:,} nodes and {pods:,} pods, the slowest of three one-pod jobs",
        f"`/v1/availability`: {baseline:.1f} ms",
        f"{slowest:.1f} ms ({slowest / baseline:.1f} times); "
        f"256 pods with anti-affinity {median(times[MANY_PODS]):.0f} ms",
        "Within 20 times",
        slowest <= 20 * baseline,
    )
    report("The ingest's memory after them", "None", f"{megabytes:.0f} MB", "Under 400 MB", megabytes < 400)
    report(
        f"Pod bound to subscriber told, beside {questions:,} such questions back to back",
        f"Alone: {alone}",
        f"{beside} ({beside.p99 / alone.p99:.1f} times)",
        "Within 2 times",
        beside.p99 <= 2 * alone.p99,
    )
