"""What a pod holds, and what keeps a node's GPUs from use."""

import pytest

from tests.harness import node, pod
from tests.ingest_kubernetes.builders import NO_PODS, count, taint, with_status

GPU = "nvidia.com/gpu"


def box(gpus=0, cpu=None, sidecar=False, name="main"):
    limits = ({GPU: gpus} if gpus else {}) | ({"cpu": cpu} if cpu else {})
    return {"name": name, "resources": {"limits": limits}, **({"restartPolicy": "Always"} if sidecar else {})}


def spare_cpu(*pods):
    return count(node("a", cpu="10"), *pods).nodes["a"].facts.slots[0].cpu_milli


@pytest.mark.parametrize(
    ("spec", "held"),
    [
        ({"containers": [box(1), box("2000m")]}, 3),
        ({"containers": [box(2)], "initContainers": [box(6), box(3)]}, 6),
        ({"containers": [box(1)], "initContainers": [box(2, sidecar=True), box(5)]}, 7),
        ({"containers": [box(1)], "initContainers": [box(5), box(2, sidecar=True)]}, 5),
        ({"containers": [box(3)], "initContainers": [box(1, sidecar=True), box(1, sidecar=True)]}, 5),
        ({"containers": [box(1)], "initContainers": [box(4)], "overhead": {GPU: "1"}}, 5),
        ({"containers": [box("0.003k"), {"name": "bare", "resources": None}], "initContainers": None}, 3),
    ],
)
def test_a_pod_holds_the_peak_of_its_containers_plus_overhead(spec, held):
    assert count(node("a"), pod("p", node="a", **spec)).states() == {"allocated": held, "free": 8 - held}


@pytest.mark.parametrize(
    ("phase", "held"), [("Pending", 3), ("Running", 3), ("Unknown", 3), (None, 3), ("Succeeded", 0), ("Failed", 0)]
)
def test_a_bound_pod_holds_its_gpus_until_it_has_finished(phase, held):
    assert count(node("a"), with_status(pod("p", 3, node="a"), phase=phase)).states()["free"] == 8 - held


def test_an_overcommitted_node_has_none_free_and_keeps_its_model():
    counted = count(node("a", allocatable=5), pod("p", 8, node="a"))
    assert counted.states(model="H100") == {"allocated": 8}
    assert "overcommitted" in counted.codes


def test_pods_that_hold_a_resource_the_node_has_dropped_are_a_finding():
    assert "overcommitted" in count(node("a", 0), pod("p", 2, node="a")).codes


def test_allocatable_above_capacity_is_what_the_scheduler_uses():
    counted = count(node("a", 4, allocatable=8), NO_PODS)
    assert (counted.states(), counted.codes) == ({"free": 8}, {"allocatable_above_capacity"})


@pytest.mark.parametrize(
    ("resources", "container_cpu", "spare"),
    [
        ({"requests": {"cpu": "4"}}, "1", 6000),
        ({"limits": {"cpu": "4"}}, None, 6000),
        ({"limits": {"cpu": "4"}}, "1", 9000),
    ],
)
def test_pod_level_resources_override_the_containers(resources, container_cpu, spare):
    assert spare_cpu(pod("p", node="a", resources=resources, containers=[box(1, container_cpu)])) == spare


@pytest.mark.parametrize(
    ("asked", "granted", "allocated", "reason", "spare"),
    [
        ("1", "3", "1", None, 7000),
        ("1", "1", "4", None, 6000),
        ("5", "2", "2", "Deferred", 5000),
        ("5", "2", "2", "Infeasible", 8000),
    ],
)
def test_a_pod_being_resized_takes_the_larger_size_unless_refused(asked, granted, allocated, reason, spare):
    state = {"name": "main", "resources": {"requests": {"cpu": granted}}, "allocatedResources": {"cpu": allocated}}
    conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else []
    resized = with_status(pod("p", 2, node="a", cpu=asked), containerStatuses=[state], conditions=conditions)
    assert spare_cpu(resized) == spare
    assert count(node("a"), resized).states()["allocated"] == 2


def test_a_nominated_pod_without_gpus_still_keeps_its_cpu():
    nominated = with_status(pod("p", 0, cpu="700m", priority=5), nominatedNodeName="a")
    counted = count(node("a", cpu="1"), nominated)
    assert (counted.states()["free"], counted.fit(priority=5), counted.fit(priority=6)) == (3, 3, 8)


def test_backfill_is_negative_priority_or_a_configured_class():
    pods = [pod("low", 1, node="a", priority=-1), pod("spot", 2, node="a", priority=5, priorityClassName="spot")]
    assert count(node("a"), *pods).states() == {"backfill": 1, "allocated": 2, "free": 5}
    assert count(node("a"), *pods, backfill_priority_classes=["spot"]).states() == {"backfill": 3, "free": 5}


def test_a_holder_names_its_user_and_project():
    held = pod("p", node="a", namespace="vision", labels={"who": "ada", "user": "x", "grant": "g1"})
    [plain] = count(node("a"), held).nodes["a"].facts.holders
    [labelled] = count(node("a"), held, user_labels=["who"], project_labels=["grant"]).nodes["a"].facts.holders
    assert (plain.workload, plain.user, plain.project) == ("vision/p", "x", "vision")
    assert (labelled.user, labelled.project) == ("ada", "g1")


@pytest.mark.parametrize(
    ("taints", "state", "tier"),
    [
        ([taint("sku", "gpu")], "free", "shared"),
        ([taint("sku", "secret")], "reserved", "prioritized"),
        ([taint(GPU, "true")], "free", "shared"),
        ([taint(GPU, "true", "NoExecute")], "reserved", "prioritized"),
        ([taint("DeletionCandidateOfClusterAutoscaler", effect="PreferNoSchedule")], "free", "shared"),
        ([taint("ToBeDeletedByClusterAutoscaler", "1")], "unavailable", "shared"),
        ([taint("karpenter.sh/disrupted")], "unavailable", "shared"),
        ([taint("node.kubernetes.io/memory-pressure"), taint("team", "x")], "unavailable", "prioritized"),
    ],
)
def test_each_sort_of_taint_has_its_state_and_tier(taints, state, tier):
    assert count(node("a", taints=taints), NO_PODS).states(tier=tier) == {state: 8}


def test_settings_sort_a_sites_own_taints():
    tainted = node("a", taints=[taint("example.org/pool", "gpu")])
    assert count(tainted, NO_PODS, ordinary_taints=["example.org/*=gpu"]).states() == {"free": 8}
    assert count(tainted, NO_PODS, blocking_taints=["example.org/*"]).states() == {"unavailable": 8}


@pytest.mark.parametrize("conditions", [[{"type": "Ready", "status": "Unknown"}], [], None])
def test_a_node_is_ready_only_if_it_says_so(conditions):
    [group] = count(with_status(node("a"), conditions=conditions), NO_PODS).groups
    assert group.reasons == {"not_ready": 8}
