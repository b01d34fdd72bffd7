"""`fit` and `free` against the real kube-scheduler. LAB_CLUSTERS sets how many clusters, and LAB_SEED the first."""

import os
import time
from collections import Counter

import pytest

from gputally.fit import JobShape
from gputally_cli.one_off import OneOffReading
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import pod
from tests.ingest_kubernetes.builders import claim, uses
from tests.ingest_kubernetes.random_clusters import NAMESPACE, RandomCluster, prepare, verdict

FIRST = int(os.environ.get("LAB_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAB_CLUSTERS", "12")))
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def bind_probes(cluster, built, probe, name, promised):
    """Submits one more than was promised, and returns how many the scheduler binds."""
    shape = probe.shape
    for index in range(promised + 1):
        spec = {**probe.spec, "cpu": shape["cpu"], "memory": shape["memory"], "labels": {"probe": name}}
        own = f"{name}-{index}"
        if probe.device_class:
            cluster.create(claim(own, count=shape["gpus"], device_class=probe.device_class, namespace=NAMESPACE))
            cluster.create(pod(own, 0, namespace=NAMESPACE, resourceClaims=uses(own), **spec))
        else:
            cluster.create(pod(own, shape["gpus"], namespace=NAMESPACE, resource=built.resource, **spec))
    # A refusal is not final: a pod can reach the scheduler before its claim, and is then tried again.
    deadline = time.monotonic() + 60
    while True:
        verdicts = Counter(map(verdict, cluster.request("GET", f"{PODS}?labelSelector=probe={name}")["items"]))
        if (verdicts["bound"] >= promised and not verdicts[None]) or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    assert not verdicts[None], "the scheduler did not try every probe"
    # Nothing here would free a claim's devices, so such probes stay and become part of the cluster.
    unbound_only = "&fieldSelector=spec.nodeName=" if probe.device_class else ""
    cluster.request("DELETE", f"{PODS}?labelSelector=probe={name}&gracePeriodSeconds=0{unbound_only}")
    return verdicts["bound"]


@pytest.mark.timeout(300 + 30 * len(SEEDS))
def test_fit_and_free_equal_what_the_real_scheduler_binds(cluster):
    prepare(cluster)
    settings = Settings(sources=[SourceSpec(name="lab", type="kubernetes", kubeconfig=str(cluster.kubeconfig))])
    seen, wrong = Counter(), []
    for seed in SEEDS:
        built = RandomCluster(cluster, seed)
        built.build()
        seen["clusters with DRA"] += built.uses_dra
        for index, probe in enumerate(built.probes()):
            reading = OneOffReading(settings)
            promised = reading.fit(JobShape(**probe.shape)).placements
            groups = reading.availability().groups
            free = sum(group.free for group in groups if group.kind == "whole" or not built.uses_dra)
            nominated = any(each.facts.promises for each in reading.nodes(detail=True).nodes)
            bound = bind_probes(cluster, built, probe, f"{built.name}-probe-{index}", promised)
            if bound != promised or (probe.is_smallest and bound != free):
                wrong.append(f"seed {seed}: {probe.shape}: fit {promised}, free {free}, bound {bound}")
                print(wrong[-1], flush=True)
            seen.update({"shapes": 1, "shapes that fit": bool(bound), "pods bound": bound})
            seen["shapes beside a nominated pod"] += nominated
        cluster.reset()
    print(f"{len(SEEDS)} clusters, {len(wrong)} disagreements:", dict(seen))
    assert not wrong
    assert len(SEEDS) < 10 or 0 < seen["shapes that fit"] < seen["shapes"]
