"""What the simulated clusters have only at present: namespaces, a full quota, and jobs that wait for a reason."""

from collections.abc import Iterator
from typing import Any

from gputally_demo.clusters import (
    H100_PRODUCT,
    NVIDIA,
    STUDENT_GPUS,
    STUDENTS,
    Object,
    pod_of,
    unscheduled,
    usual_requests,
)
from gputally_demo.workload import HOUR, PROJECTS, Waiter

_CLUSTER = "demo-research"
_PRODUCT = f"{NVIDIA}.product"
_WORKERS = 4
_LISTED = {
    "v1": ("ResourceQuota", "LimitRange", "PersistentVolume", "PersistentVolumeClaim"),
    "batch/v1": ("Job",),
    "node.k8s.io/v1": ("RuntimeClass",),
    "scheduling.k8s.io/v1": ("PriorityClass",),
    "storage.k8s.io/v1": ("StorageClass",),
}


def objects(source: str, now: float) -> Iterator[Object]:
    for version, kinds in _LISTED.items():
        yield from ({"apiVersion": version, "kind": f"{kind}List", "items": []} for kind in kinds)
    for name in sorted({"default", *PROJECTS, *([STUDENTS] if source == _CLUSTER else [])}):
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "status": {"phase": "Active"}}
    if source == _CLUSTER:
        # They were all submitted between one and seven hours ago.
        since = int(now - now % (6 * HOUR)) - HOUR
        yield from _full_quota(since)
        yield _mistyped_selector(since + 900)
        yield from _several_nodes(since + 1800)


def _full_quota(since: int) -> Iterator[Object]:
    limit = {f"requests.{NVIDIA}": str(STUDENT_GPUS)}
    yield {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "gpus", "namespace": STUDENTS},
        "spec": {"hard": limit},
        "status": {"hard": limit, "used": limit},
    }
    yield _job(_pod("homework", STUDENTS, 1, since), pods=1, active=0)


def _mistyped_selector(since: int) -> Object:
    pod = _pod("typo", "genomics", 1, since, nodeSelector={_PRODUCT: "H100"})
    return unscheduled(pod, "No node is available: 19 node(s) didn't match Pod's node affinity/selector.")


def _several_nodes(since: int) -> Iterator[Object]:
    """Each worker wants a whole node."""
    pod = _pod("pretrain", "language", 8, since, nodeSelector={_PRODUCT: H100_PRODUCT})
    yield (job := _job(pod, pods=_WORKERS, active=_WORKERS))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "pretrain", "uid": job["metadata"]["uid"]}
    for index in range(_WORKERS):
        names = {"name": f"pretrain-{index}", "uid": f"pretrain-{index}"}
        metadata = {**pod["metadata"], **names, "ownerReferences": [{**owner, "controller": True}]}
        yield unscheduled({**pod, "metadata": metadata}, f"No node is available: Insufficient {NVIDIA}.")


def _pod(name: str, project: str, gpus: int, since: int, **spec: Any) -> Object:
    pod = pod_of(Waiter(name, project, f"{project}-user2", gpus, since), since, usual_requests(gpus))
    return {**pod, "spec": {**pod["spec"], **spec}}


def _job(pod: Object, pods: int, active: int) -> Object:
    metadata = pod["metadata"]
    template = {"metadata": {"labels": metadata["labels"]}, "spec": {**pod["spec"], "restartPolicy": "Never"}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"completions": pods, "parallelism": pods, "completionMode": "Indexed", "template": template},
        "status": {"active": active, "startTime": metadata["creationTimestamp"]},
    }
