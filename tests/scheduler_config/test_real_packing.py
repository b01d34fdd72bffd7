"""A real second kube-scheduler, installed from the generated manifests and run under their service account."""

import json
from contextlib import contextmanager

import httpx
import pytest
import yaml

from gputally.scheduling import MutatorOptions, PackingOptions
from gputally_scheduler_config.inventory import read_cluster
from gputally_scheduler_config.packing.mutator import mutator
from gputally_scheduler_config.packing.preview import preview
from tests.harness import GPUTALLY, Process, environment, free_port, gputally, node, pod, wait_until
from tests.scheduler_config.second_scheduler import start_scheduler
from tests.scheduler_config.sites import amd_node, dra_node, live, taint

NODES, PODS, MOST_WHOLE = 16, 48, 10
APP = {"app": "train"}


@contextmanager
def installed(cluster, *flags):
    cluster.reset()
    cluster.create(node("nvidia"), amd_node("amd"))
    done = gputally("scheduler", "manifests", "--kubeconfig", cluster.kubeconfig, *flags)
    assert done.returncode == 0, done.stderr
    cluster.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", "-", input=done.stdout)
    try:
        wait_until(lambda: len(cluster.bound()) == 2, "the scheduler's own pods to be admitted and bound")
        stored = cluster.request("GET", "/api/v1/namespaces/kube-system/configmaps/bp-scheduler")
        token, port = cluster.kubeconfig_for("bp-scheduler", "kube-system"), free_port()
        with start_scheduler(cluster, yaml.safe_load(stored["data"]["config.yaml"]), token, port) as scheduler:
            lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/bp-scheduler"
            scheduler.wait_until(lambda: cluster.request("GET", lease)["spec"].get("holderIdentity"), "its own lease")
            [container] = cluster.pods()[0]["spec"]["containers"]
            for probe in (container["livenessProbe"]["httpGet"], container["readinessProbe"]["httpGet"]):
                url = f"{probe['scheme'].lower()}://127.0.0.1:{port}{probe['path']}"
                assert httpx.get(url, verify=False, trust_env=False, timeout=60).status_code == 200
            yield scheduler
            assert "forbidden" not in scheduler.output
    finally:
        cluster.kubectl("delete", "--ignore-not-found", "--wait=false", "-f", "-", input=done.stdout)


@pytest.fixture(scope="class")
def packing(session_cluster, request):
    with installed(session_cluster, *getattr(request, "param", ())) as scheduler:
        yield scheduler


def whole_nodes_after(cluster, workload, scheduler="bp-scheduler"):
    build, resource = (amd_node, "amd.com/gpu") if workload == "amd" else (node, "nvidia.com/gpu")
    nodes = [build(f"node-{index}") for index in range(NODES)]
    job = {"resource": resource, "cpu": "4", "memory": "16Gi", "labels": APP, "schedulerName": scheduler}
    pods = [pod(f"job-{index}", **job) for index in range(PODS)]
    if workload == "images":
        for index, each in enumerate(nodes):
            each["status"]["images"] = [{"names": [f"example.org/job-{index}:1"], "sizeBytes": 20 * 10**9}]
        for index, each in enumerate(pods):
            each["spec"]["containers"][0]["image"] = f"example.org/job-{index % NODES}:1"
    cluster.create(*nodes)
    spec = {"selector": APP, "clusterIP": "None"}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "train"}, "spec": spec}
    if workload == "service":
        cluster.create(service)
    if workload == "deployment":
        template = {"metadata": {"labels": APP}, "spec": pods[0]["spec"]}
        spec = {"replicas": PODS, "selector": {"matchLabels": APP}, "template": template}
        pods = [{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "train"}, "spec": spec}]
    try:
        cluster.create(*pods)
        wait_until(lambda: len(cluster.bound()) == PODS, "every pod to be bound", interval=0.2)
    finally:
        if workload == "service":
            cluster.delete(service)
    return NODES - len(set(cluster.bound().values()))


@pytest.mark.parametrize(
    "packing", [(), ("--strategy", "RequestedToCapacityRatio")], indirect=True, ids=["most", "ratio"]
)
class TestPacking:
    @pytest.mark.parametrize("workload", ["bare", "deployment", "service", "images", "amd"])
    def test_48_small_pods_leave_10_of_16_nodes_whole(self, packing, cluster, workload):
        assert whole_nodes_after(cluster, workload) == MOST_WHOLE


def test_the_default_scheduler_leaves_none_whole_and_preview_foretells_10(cluster):
    assert whole_nodes_after(cluster, "bare", "default-scheduler") == 0
    answer = preview(read_cluster(live(cluster), None), PackingOptions())
    assert (answer.whole_nodes_free, answer.whole_nodes_free_if_packed) == (0, MOST_WHOLE)


def scheduler_given(cluster, thing):
    return cluster.request("POST", cluster.path(thing) + "?dryRun=All", json=thing)["spec"]["schedulerName"]


def apply_policy(cluster, **options):
    text = mutator(read_cluster(live(cluster), None), MutatorOptions(engine="policy", **options)).text
    cluster.kubectl("apply", "--validate=strict", "-f", "-", input=text)
    probe = pod("probe", labels={"pack": "yes"})
    wait_until(lambda: scheduler_given(cluster, probe) == "bp-scheduler", "the policy to take effect")


@pytest.fixture
def unmutated(cluster):
    """The API server goes on applying a deleted policy for a moment."""
    yield cluster
    cluster.reset()
    probe = pod("probe", labels={"pack": "yes"})
    wait_until(lambda: scheduler_given(cluster, probe) == "default-scheduler", "the policy to be gone")


def verify(cluster, *flags):
    before = {each["metadata"]["name"] for each in cluster.pods()}
    done = gputally("scheduler", "verify", "--kubeconfig", cluster.kubeconfig, "--yes", "--json", *flags)
    assert {each["metadata"]["name"] for each in cluster.pods()} == before
    [result] = json.loads(done.stdout)
    assert done.returncode == (0 if result["passed"] else 1)
    return result["passed"], result["mutator"], [each["bound_by"] for each in result["pods"]], result


@pytest.mark.usefixtures("packing")
class TestVerify:
    def test_it_passes_before_and_after_an_all_pods_policy(self, unmutated):
        unmutated.create(node("gpu", taints=[taint("nvidia.com/gpu", "present")]))
        *outcome, result = verify(unmutated)
        assert outcome == [True, "none", ["bp-scheduler", "default-scheduler", None]]
        assert [each["detail"] for each in result["pods"]] == ["", "", ""], "the schedulers' events were read"
        apply_policy(unmutated, all_pods=True)
        assert verify(unmutated)[:3] == (True, "all_pods", ["bp-scheduler"] * 3)

    def test_it_adapts_to_a_gpu_only_policy_with_one_gpu_free_or_none(self, unmutated):
        unmutated.create(amd_node("gpu", 1))
        apply_policy(unmutated)
        assert verify(unmutated)[:3] == (True, "gpu_pods", ["bp-scheduler"] * 3)
        unmutated.create(pod("holder", node="gpu", resource="amd.com/gpu"))
        *outcome, result = verify(unmutated)
        assert outcome == [True, "gpu_pods", ["bp-scheduler", "default-scheduler", None]]
        assert "No GPU is free" in result["notes"][0]


def test_verify_fails_without_the_scheduler_and_says_how_to_start_it(cluster):
    cluster.create(node("gpu"))
    passed, _, binders, result = verify(cluster, "--timeout", "1")
    assert (passed, binders[0]) == (False, None)
    assert "gputally scheduler manifests" in result["notes"][0]


def test_verify_writes_nothing_without_yes_and_cleans_up_when_terminated(cluster):
    cluster.create(node("gpu"))
    command = ["scheduler", "verify", "--kubeconfig", cluster.kubeconfig]
    refused = gputally(*command)
    assert (refused.returncode, "--yes" in refused.stderr, cluster.pods()) == (2, True, [])
    with Process([GPUTALLY, *command, "--yes", "--timeout", "600"], env=environment()) as running:
        running.wait_until(lambda: len(cluster.pods()) == 3, "the three pods")
    assert cluster.pods() == []


def test_the_policy_takes_new_gpu_pods_of_its_namespaces_and_blocks_no_update(unmutated):
    cluster = unmutated
    cluster.api.post("/api/v1/namespaces", json={"metadata": {"name": "elsewhere"}})
    older = pod("older", node="gpu")
    older["metadata"]["finalizers"] = ["example.org/hold"]
    cluster.create(node("gpu"), *dra_node("dra", ("gpu", "NVIDIA L4", "23Gi")), older)
    apply_policy(cluster, namespace=["default", "y", "1e3"])

    none_wanted = pod("zero")
    none_wanted["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "0"}}
    unlimited = pod("unlimited", containers=[{"name": "main", "image": "example.org/job"}])
    taken = [
        pod("gpu"),
        pod("other-scheduler", schedulerName="volcano"),
        pod("pool-to-come", resource="nvidia.com/mig-3g.40gb"),
        pod("init", 0, initContainers=[{**pod("x")["spec"]["containers"][0], "name": "init"}]),
        pod("claim", 0, resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]),
    ]
    left = [
        pod("cpu", 0),
        none_wanted,
        unlimited,
        pod("nic", resource="example.org/nic"),
        pod("a", namespace="elsewhere"),
    ]
    assert [scheduler_given(cluster, each) for each in taken] == ["bp-scheduler"] * len(taken)
    assert [scheduler_given(cluster, each) for each in left] == ["default-scheduler"] * len(left)
    updated = cluster.patch(older, {"metadata": {"labels": {"edited": "yes"}, "finalizers": None}})
    assert updated["spec"]["schedulerName"] == "default-scheduler"


def test_a_policy_with_a_label_takes_only_pods_that_have_it(unmutated):
    apply_policy(unmutated, label="pack=yes")
    assert scheduler_given(unmutated, pod("other", labels={"pack": "no"})) == "default-scheduler"
