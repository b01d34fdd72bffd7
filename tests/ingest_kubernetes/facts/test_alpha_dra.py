"""DRA features that 1.34 keeps behind gates, and failed pods, against the real API server and scheduler."""

import pytest

from tests.harness import node, pod, wait_until
from tests.harness.cluster import Cluster
from tests.ingest_kubernetes.builders import DRIVER, claim, device, resource_slice, taint_rule, uses
from tests.ingest_kubernetes.following import Following
from tests.ingest_kubernetes.test_following import once

NIC = "nic.example.org"


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAB_FEATURE_GATES", "DRAExtendedResource=true,DRAConsumableCapacity=true")
        with Cluster(tmp_path_factory.mktemp("gated")) as running:
            yield running


@pytest.fixture
def cluster(gated):
    gated.reset()
    return gated


def device_class(driver, **spec):
    selectors = [{"cel": {"expression": f"device.driver == '{driver}'"}}]
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": driver}}
    return {**head, "spec": {"selectors": selectors, **spec}}


def is_scheduled(cluster, job):
    """Submits the pod, and waits for the scheduler's verdict."""
    cluster.create(job)
    path = f"{cluster.path(job)}/{job['metadata']['name']}"
    [verdict] = wait_until(lambda: cluster.request("GET", path)["status"].get("conditions"), "a verdict")
    return verdict["status"] == "True"


def wait_until_bound(cluster, job):
    cluster.create(job)
    wait_until(lambda: job["metadata"]["name"] in cluster.bound(), "the pod to be bound")


def test_a_pod_keeps_its_plugin_gpus_beside_a_resource_that_dra_serves(cluster):
    job = pod("p", 8)
    for amounts in job["spec"]["containers"][0]["resources"].values():
        amounts["example.org/nic"] = "1"
    nics = device_class(NIC, extendedResourceName="example.org/nic")
    cluster.create(nics, node("a"), resource_slice("a", [{"name": "nic-0"}], driver=NIC))
    wait_until_bound(cluster, job)
    assert cluster.pods()[0]["status"]["extendedResourceClaimStatus"]
    assert once(cluster.kubeconfig).states() == {"allocated": 8}
    assert not is_scheduled(cluster, pod("probe"))


def test_a_pod_that_waits_for_gpus_that_dra_serves_is_not_unschedulable(cluster):
    cluster.create(device_class(DRIVER, extendedResourceName="nvidia.com/gpu"), node("a", 0), resource_slice("a", 2))
    wait_until_bound(cluster, pod("first", 2))
    assert not is_scheduled(cluster, pod("second"))
    counted = once(cluster.kubeconfig)
    [waiting] = counted.observation.waiting
    assert (counted.states(), counted.codes) == ({"allocated": 2}, set())
    assert (waiting.shape.resource, waiting.shape.vendor) == (None, "nvidia")


@pytest.mark.parametrize(
    ("selector", "state", "starts"),
    [
        ({"deviceClassName": NIC}, "free", True),
        ({"deviceClassName": DRIVER}, "unavailable", False),
        ({"selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].type == 'mig'"}}]}, "free", True),
        ({"selectors": [{"cel": {"expression": "device.driver.startsWith('gpu')"}}]}, "unknown", False),
    ],
)
def test_a_taint_rule_applies_to_the_devices_of_its_class_and_selectors(cluster, selector, state, starts):
    cluster.create(device_class(DRIVER), device_class(NIC), taint_rule("rule", **selector))
    cluster.create(claim("c"), node("a", 0), resource_slice("a", 1))
    assert once(cluster.kubeconfig).states() == {state: 1}
    probe = pod("probe", 0, resourceClaims=uses("c"))
    if starts:
        wait_until_bound(cluster, probe)
    else:
        assert not is_scheduled(cluster, probe)


def test_a_shared_device_is_backfill_only_if_all_of_its_claims_are(cluster):
    shared = device("gpu-0") | {"allowMultipleAllocations": True}
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}, "value": -1}
    cluster.create(low, device_class(DRIVER), node("a", 0), resource_slice("a", [shared]))
    for name, spec, state in (("batch", {"priorityClassName": "low"}, "backfill"), ("web", {}, "allocated")):
        part = claim(name)
        part["spec"]["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": "10Gi"}}
        cluster.create(part)
        wait_until_bound(cluster, pod(name, 0, resourceClaims=uses(name), **spec))
        assert once(cluster.kubeconfig).states() == {state: 1}


def test_refused_pods_raise_a_warning_until_a_newer_one_starts(cluster):
    cluster.create(node("a"))
    with Following(cluster.kubeconfig) as following:
        for refused in cluster.create(*(pod(f"p{index}", node="a") for index in range(3))):
            cluster.patch(refused, {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}})
        following.wait_for(free=8)
        wait_until(lambda: following.counted().codes == {"admission_failing"})
        newest = max(each["metadata"]["creationTimestamp"] for each in cluster.pods())
        # Creation times have whole seconds.
        names = (f"q{index}" for index in range(10_000))
        later = wait_until(
            lambda: (
                (made := cluster.create(pod(next(names), node="a"))[0])["metadata"]["creationTimestamp"] > newest
                and made
            )
        )
        cluster.patch(later, {"status": {"phase": "Running"}})
        wait_until(lambda: "admission_failing" not in following.counted().codes)
