"""Fills Alibaba's GPU cluster with its own pods, under the real kube-scheduler: default, plain MostAllocated and ours.

Replayed by its timestamps the trace never holds more than 71 GPUs, so pods arrive in order and none leaves. A part of
a GPU is rounded up to a whole one. The pods ask for no model, so the nodes are given none.
"""

import argparse
import csv
import json
import signal
import sys
import tempfile
from collections import Counter
from itertools import accumulate
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import yaml

from benchmarks.results import report
from tests.harness import Cluster, gputally, node, pod
from tests.harness.cluster import GPU
from tests.scheduler_config.second_scheduler import settle, start_scheduler

_WEIGHTS = [{"name": GPU, "weight": 10}, {"name": "cpu", "weight": 1}, {"name": "memory", "weight": 1}]
_PLAIN = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated", "resources": _WEIGHTS}}}
_ROUTINGS = ("all pods", "GPU pods")


class Outcome(NamedTuple):
    whole_at_half: float
    refused_of_eight: float
    allocated: float
    previewed: float

    def __str__(self):
        return f"{self.whole_at_half:,.0f} whole, {self.refused_of_eight:.3g} refused, {self.allocated:,.0f} allocated"


def read_trace(folder: Path, every: int):
    def rows(name):
        with open(folder / name, newline="") as file:
            return list(csv.DictReader(file))[::every]

    def room(row):
        return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}

    nodes = [
        node(row["sn"], int(row["gpu"]), product=None, **room(row)) for row in rows("openb_node_list_all_node.csv")
    ]
    return nodes, [(row["name"], int(row["num_gpu"]), room(row)) for row in rows("openb_pod_list_default.csv")]


def ask(cluster, *arguments) -> str:
    done = gputally("scheduler", *arguments, "--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 0, done.stderr
    return done.stdout


def configuration(cluster, contender: str) -> dict:
    """One process holds both profiles, so that pods are taken in order and the two cannot race."""
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config["profiles"] = [{"schedulerName": "bp-scheduler", "pluginConfig": [_PLAIN]}]
    if contender == "ours":
        config = yaml.safe_load(ask(cluster, "config"))
    config["profiles"].append({"schedulerName": "default-scheduler", "percentageOfNodesToScore": 0})
    return config | {"leaderElection": {"leaderElect": False}}


def fill(nodes, pods, contender: str, routing: str) -> Outcome:
    capacity = {each["metadata"]["name"]: int(each["status"]["capacity"].get(GPU, 0)) for each in nodes}
    sizes = {name: gpus for name, gpus, _ in pods}
    half = next(n for n, asked in enumerate(accumulate(sizes.values()), 1) if asked >= sum(capacity.values()) / 2)

    def submit(batch) -> dict[str, str]:
        for name, gpus, room in batch:
            packed = contender != "default" and (gpus or routing == "all pods")
            cluster.create(pod(name, gpus, **room, schedulerName="bp-scheduler" if packed else "default-scheduler"))
        settle(cluster, timeout=1800, interval=2)
        return cluster.bound()

    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        for server in ("scheduler", "controllers"):
            cluster.signal(server, signal.SIGKILL)
        cluster.create(*nodes, pod("first", 0, cpu="0", memory="0"))
        with start_scheduler(cluster, configuration(cluster, contender), cluster.kubeconfig):
            # Pods that are there before the scheduler has started are not taken in order.
            settle(cluster)
            used = Counter(place for name, place in submit(pods[:half]).items() if sizes.get(name))
            preview = json.loads(ask(cluster, "preview", "--json")) if contender == "default" else {}
            bound = submit(pods[half:])
    return Outcome(
        whole_at_half=sum(1 for name, gpus in capacity.items() if gpus and not used[name]),
        refused_of_eight=sum(1 for name, gpus in sizes.items() if gpus == 8 and name not in bound),
        allocated=sum(sizes.get(name, 0) for name in bound),
        previewed=preview.get("whole_nodes_free_if_packed", 0),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds openb_node_list_all_node.csv and the pod list")
    parser.add_argument("--every", type=int, default=4, metavar="N", help="take every Nth node and pod; 1 takes all")
    parser.add_argument("--runs", type=int, default=1, help="the scheduler breaks ties at random, so take a mean")
    parser.add_argument("--quick", action="store_true", help="the same as --every 20")
    options = parser.parse_args()
    if not (options.folder and (options.folder / "openb_pod_list_default.csv").exists()):
        print("packing: not run; give the folder of Alibaba's trace (see docs/packing.md)", file=sys.stderr)
        sys.exit(2 if options.folder else 0)
    nodes, pods = read_trace(options.folder, 20 if options.quick else options.every)

    def measure(contender: str, routing: str) -> Outcome:
        runs = []
        for _ in range(options.runs):
            runs.append(fill(nodes, pods, contender, routing))
            print(f"{contender}, {routing}: {runs[-1]}", file=sys.stderr)
        return Outcome(*map(mean, zip(*runs, strict=True)))

    default = measure("default", "all pods")
    for routing in _ROUTINGS:
        plain, ours = measure("plain", routing), measure("ours", routing)
        met = (
            ours.whole_at_half >= plain.whole_at_half
            and ours.refused_of_eight <= plain.refused_of_eight
            and ours.allocated >= plain.allocated
        )
        work = f"Packing {routing}: {len(nodes):,} nodes and {len(pods):,} pods of Alibaba's trace"
        report(work, f"default: {default}; plain: {plain}", str(ours), "As good as plain on all three", met)
    error = abs(default.previewed - ours.whole_at_half) / ours.whole_at_half
    baseline = f"{ours.whole_at_half:,.0f} under the real scheduler"
    foretold = f"{default.previewed:,.0f} ({error:.1%} off)"
    report("`preview`: whole nodes free at half full, if packed", baseline, foretold, "Within 10%", error <= 0.1)


if __name__ == "__main__":
    main()
