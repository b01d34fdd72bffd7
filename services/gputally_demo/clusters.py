"""The simulated clusters, as the objects that an API server would list."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from gputally_demo.workload import HOUR, Job, Waiter, during, jobs_on, waiting_in

Object = dict[str, Any]
NVIDIA = "nvidia.com/gpu"
H100_PRODUCT = "NVIDIA-H100-80GB-HBM3"
STUDENTS, STUDENT_GPUS = "students", 2
_CPUS_PER_GPU = 6


class Node(NamedTuple):
    name: str
    units: int
    labels: Mapping[str, str]
    resource: str = NVIDIA
    load: float = 0.7
    quick: bool = False
    """Its jobs come and go within a minute, so that there is always something to watch."""
    dedicated_to: str | None = None
    fault: str | None = None
    used: int | None = None
    """It always has one job, of this size. Small ones on several nodes give packing something to gain."""
    used_by: str | None = None


def _discovered(product: str, memory_mib: int, cards: int, **more: str) -> dict[str, str]:
    labels = {"product": product, "memory": str(memory_mib), "count": str(cards), **more}
    return {f"nvidia.com/gpu.{key.replace('_', '-')}": value for key, value in labels.items()}


_H100 = _discovered(H100_PRODUCT, 81559, 8)
_A100 = _discovered("NVIDIA-A100-SXM4-80GB", 81920, 8)
_MIG = {**_discovered("NVIDIA-A100-SXM4-80GB", 81920, 2), "nvidia.com/mig.strategy": "mixed"}
_T4 = _discovered("Tesla-T4-SHARED", 15360, 2, replicas="4", sharing_strategy="time-slicing")
_L40S = {"node.kubernetes.io/instance-type": "g6e.12xlarge", "karpenter.k8s.aws/instance-gpu-name": "l40s"}
_MI300X = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}

CLUSTERS = {
    "demo-research": (
        *(Node(f"h100-{n:02}", 8, _H100, load=0.75, quick=n == 1) for n in range(1, 8)),
        Node("h100-08", 8, _H100, fault="overcommitted", used=8),
        *(Node(f"h100-{n:02}", 8, _H100, load=0.5, dedicated_to="genomics") for n in (9, 10)),
        *(Node(f"a100-{n:02}", 8, _A100, load=0.55, quick=n == 1) for n in range(1, 4)),
        Node("a100-04", 8, _A100, load=0.4, fault="cpu_hog"),
        Node("a100-05", 8, _A100, fault="maintenance"),
        Node("a100-06", 8, _A100, used=2, fault="idle_job"),
        Node("a100-07", 8, _A100, used=2),
        Node("a100-08", 8, _A100, used=STUDENT_GPUS, used_by=STUDENTS),
        Node("mig-01", 14, _MIG, "nvidia.com/mig-1g.10gb", load=0.5),
    ),
    "demo-cloud": (
        *(Node(f"l40s-{n:02}", 4, _L40S, load=0.55, quick=n == 1) for n in range(1, 6)),
        *(Node(f"l40s-{n:02}", 4, _L40S, used=1) for n in (6, 7)),
        Node("l40s-08", 4, _L40S, used=2, fault="broken_card"),
        *(Node(f"mi300x-{n:02}", 8, _MI300X, "amd.com/gpu", load=0.5) for n in (1, 2)),
        Node("t4-shared-01", 8, _T4, load=0.5, quick=True),
        Node("unlabelled-01", 2, {}, load=0.3),
    ),
}
_QUEUES = {"demo-research": (8, 8, 4, 16), "demo-cloud": (4,)}


class NodeState(NamedTuple):
    node: Node
    jobs: tuple[Job, ...]
    cordoned: bool


def states(source: str, now: float, quick_seconds: float) -> Iterator[NodeState]:
    for node in CLUSTERS[source]:
        lasts = quick_seconds if node.quick else 16 * HOUR
        if node.used:
            jobs = jobs_on(node.name, 1, now, load=2, lasts=48 * HOUR)
            jobs = tuple(job._replace(gpus=node.used) for job in jobs)
        else:
            jobs = jobs_on(node.name, node.units, now, load=node.load, lasts=lasts, backfill=0.15)
        if node.fault == "idle_job":
            jobs = tuple(job._replace(utilisation=0.0) for job in jobs)
        cordoned = node.fault == "maintenance" and during(node.name, now, 4, 60)
        if project := node.dedicated_to or node.used_by:
            jobs = tuple(job._replace(project=project, user=f"{project}-user1") for job in jobs)
        yield NodeState(node, jobs[:1] if cordoned else jobs, cordoned)


def waiters(source: str, now: float) -> tuple[Waiter, ...]:
    return tuple(waiting_in(source, _QUEUES[source], now))


def room(nodes: Iterable[NodeState]) -> int:
    """The most GPUs that a waiting job could have on one node."""
    usual = (
        s for s in nodes if s.node.resource == NVIDIA and not (s.node.quick or s.node.dedicated_to or s.node.fault)
    )
    return max(state.node.units - sum(job.gpus for job in state.jobs) for state in usual)


def objects(nodes: list[NodeState], waiting: tuple[Waiter, ...], now: float) -> Iterator[Object]:
    yield {"apiVersion": "v1", "kind": "PodList", "items": []}
    for state in nodes:
        yield _node(state)
        for job in state.jobs:
            pod = pod_of(job, job.started, usual_requests(job.gpus, state.node.resource))
            yield _running(pod, state.node, priority=-100 if job.backfill else 0)
        if state.node.fault == "cpu_hog":
            spare = _cpus(state.node) - _CPUS_PER_GPU * sum(job.gpus for job in state.jobs)
            hog = Waiter("preprocess", "climate", "climate-user1", 0, 0)
            yield _running(pod_of(hog, now, {"cpu": spare}), state.node, priority=0)
    for waiter in waiting:
        pod = pod_of(waiter, waiter.since, {NVIDIA: waiter.gpus, "cpu": 8, "memory": "64Gi"})
        yield unscheduled(pod, f"No node is available: Insufficient {NVIDIA}.")


def usual_requests(gpus: int, resource: str = NVIDIA) -> dict[str, object]:
    return {resource: gpus, "cpu": _CPUS_PER_GPU * gpus, "memory": f"{48 * gpus}Gi"}


def unscheduled(pod: Object, message: str) -> Object:
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return {**pod, "status": {"phase": "Pending", "conditions": [condition]}}


def _cpus(node: Node) -> int:
    return max(48, 12 * node.units)


def _node(state: NodeState) -> Object:
    node = state.node
    capacity = {
        "cpu": str(_cpus(node)),
        "memory": f"{128 * node.units}Gi",
        "ephemeral-storage": "3500Gi",
        "pods": "110",
        node.resource: str(node.units),
    }
    taints = [{"key": node.resource.split("/")[0] + "/gpu", "value": "present", "effect": "NoSchedule"}]
    if node.dedicated_to:
        taints.append({"key": "team", "value": node.dedicated_to, "effect": "NoSchedule"})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": {"kubernetes.io/hostname": node.name, **node.labels}},
        "spec": {"taints": taints, "unschedulable": state.cordoned},
        "status": {
            "capacity": capacity,
            "allocatable": {**capacity, node.resource: "5"} if node.fault == "overcommitted" else capacity,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    }


def pod_of(job: Job | Waiter, created: float, requests: Mapping[str, object]) -> Object:
    amounts = {name: str(amount) for name, amount in requests.items()}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": job.name,
            "namespace": job.project,
            "uid": f"{job.project}-{job.name}",
            "labels": {"user": job.user},
            "creationTimestamp": f"{datetime.fromtimestamp(created, UTC):%Y-%m-%dT%H:%M:%SZ}",
        },
        "spec": {
            "containers": [{"name": "main", "resources": {"requests": amounts, "limits": amounts}}],
            "tolerations": [{"key": name, "operator": "Exists"} for name in (NVIDIA, "amd.com/gpu")],
        },
    }


def _running(pod: Object, node: Node, priority: int) -> Object:
    return {**pod, "spec": {**pod["spec"], "nodeName": node.name, "priority": priority}, "status": {"phase": "Running"}}
