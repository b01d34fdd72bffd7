"""Unbound pods that want GPUs."""

import pytest

from tests.harness import node, pod
from tests.ingest_kubernetes.builders import claim, count, resource_slice, uses, with_status

PRODUCT = "nvidia.com/gpu.product"


def shapes(*objects):
    return [job.shape.model_dump(exclude_defaults=True) for job in count(node("a"), *objects).observation.waiting]


def requiring(*terms):
    terms = [{"matchExpressions": [{"key": k, "operator": "In", "values": v} for k, v in t.items()]} for t in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def test_a_waiting_pod_has_its_age_and_the_schedulers_reason():
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes: too few"}
    waiting = with_status(pod("p", 4), conditions=[refusal])
    waiting["metadata"]["creationTimestamp"] = "2026-01-05T10:00:00Z"
    [job] = count(node("a"), waiting).observation.waiting
    assert (job.workload, job.reason, job.since.hour) == ("default/p", "0/1 nodes: too few", 10)


def test_the_shape_reflects_selectors_and_the_tolerations_that_matter():
    tolerations = [
        {"key": "nvidia.com/gpu", "operator": "Exists"},
        {"key": "node.kubernetes.io/not-ready", "operator": "Exists"},
        {"key": "team", "value": "x"},
        {"key": "spot", "operator": "Exists"},
    ]
    selector = {PRODUCT: "NVIDIA-A100-SXM4-80GB", "node.kubernetes.io/instance-type": "p4de.24xlarge"}
    assert shapes(pod("p", 4, cpu="8", memory="1Gi", priority=7, nodeSelector=selector, tolerations=tolerations)) == [
        {
            "gpus": 4,
            "resource": "nvidia.com/gpu",
            "model": "A100-80GB",
            "machine_type": "p4de.24xlarge",
            "cpu": "8",
            "memory": "1Gi",
            "priority": 7,
            "toleration": ["spot", "team=x"],
        }
    ]


def test_affinity_gives_each_model_that_the_pod_accepts():
    l4, t4 = {PRODUCT: ["NVIDIA-L4"]}, {PRODUCT: ["Tesla-T4"]}
    choices = [requiring(l4), requiring(l4, t4), requiring({PRODUCT: ["NVIDIA-L4", "Tesla-T4"]})]
    choices += [requiring(l4, {"zone": ["a", "b"]})]
    found = shapes(*(pod(f"p{index}", affinity=each) for index, each in enumerate(choices)))
    assert [shape.get("model") for shape in found] == ["L4", "L4,T4", "L4,T4", None]


def test_a_pod_waits_for_the_gpus_of_its_claim():
    waiting = [pod(name, 0, resourceClaims=uses(name)) for name in ("gpus", "nics")]
    found = shapes(claim("gpus", count=3), claim("nics", device_class="dra.net"), *waiting)
    assert [(shape["gpus"], shape["vendor"]) for shape in found] == [(3, "nvidia")]


def test_bound_deleted_and_cpu_only_pods_do_not_wait():
    deleted = pod("deleted")
    deleted["metadata"]["deletionTimestamp"] = "2026-01-05T10:00:00Z"
    assert shapes(pod("bound", node="a"), deleted, pod("plain", 0)) == []


@pytest.mark.parametrize(
    ("class_spec", "resource"),
    [({"extendedResourceName": "nvidia.com/gpu"}, None), ({}, "nvidia.com/gpu"), (None, None)],
)
def test_a_request_that_dra_may_serve_is_not_tied_to_a_device_plugin(class_spec, resource):
    device_class = {"kind": "DeviceClass", "metadata": {"name": "gpu.nvidia.com"}, "spec": class_spec}
    [shape] = shapes(resource_slice("a", 2), pod("p"), *([] if class_spec is None else [device_class]))
    assert shape.get("resource") == resource
