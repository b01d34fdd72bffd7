"""The kinds that no count depends on. Without one, the source stays fresh and answers say what was not checked."""

from typing import NamedTuple

from gputally_ingest_kubernetes.objects import policy_schema as policy
from gputally_ingest_kubernetes.objects.controller_schema import Controller
from gputally_ingest_kubernetes.objects.schema import Part

NAMESPACE, QUOTA, LIMIT_RANGE = "Namespace", "ResourceQuota", "LimitRange"
PRIORITY_CLASS, RUNTIME_CLASS, CLAIM_TEMPLATE = "PriorityClass", "RuntimeClass", "ResourceClaimTemplate"
VOLUME_CLAIM, VOLUME, STORAGE_CLASS = "PersistentVolumeClaim", "PersistentVolume", "StorageClass"
JOB, REPLICA_SET, STATEFUL_SET, WORKLOAD = "Job", "ReplicaSet", "StatefulSet", "Workload"
LOCAL_QUEUE, CLUSTER_QUEUE, COHORT, FLAVOR = "LocalQueue", "ClusterQueue", "Cohort", "ResourceFlavor"
QUEUE_PRIORITY = "WorkloadPriorityClass"
KUEUE = "kueue.x-k8s.io"
QUEUE_LABEL = f"{KUEUE}/queue-name"


class OptionalKind(NamedTuple):
    group: str
    namespaced: bool
    projection: type[Part]
    without: str
    """What is lost if it cannot be read."""


_VOLUMES, _QUEUES, _PODLESS = "volumes are not checked", "queues are not checked", "jobs with no pod are not listed"
OPTIONAL = {
    NAMESPACE: OptionalKind("", False, policy.Namespace, "a job's namespace is not checked"),
    QUOTA: OptionalKind("", True, policy.ResourceQuota, "quotas are not checked"),
    LIMIT_RANGE: OptionalKind("", True, policy.LimitRange, "default and largest requests are not checked"),
    VOLUME_CLAIM: OptionalKind("", True, policy.PersistentVolumeClaim, _VOLUMES),
    VOLUME: OptionalKind("", False, policy.PersistentVolume, _VOLUMES),
    STORAGE_CLASS: OptionalKind("storage.k8s.io", False, policy.StorageClass, _VOLUMES),
    PRIORITY_CLASS: OptionalKind("scheduling.k8s.io", False, policy.PriorityClass, "priorities are not checked"),
    RUNTIME_CLASS: OptionalKind("node.k8s.io", False, policy.RuntimeClass, "runtime classes are not checked"),
    CLAIM_TEMPLATE: OptionalKind("resource.k8s.io", True, policy.ResourceClaimTemplate, "claims are not checked"),
    JOB: OptionalKind("batch", True, Controller, _PODLESS),
    REPLICA_SET: OptionalKind("apps", True, Controller, _PODLESS),
    STATEFUL_SET: OptionalKind("apps", True, Controller, _PODLESS),
    LOCAL_QUEUE: OptionalKind(KUEUE, True, policy.Queue, _QUEUES),
    CLUSTER_QUEUE: OptionalKind(KUEUE, False, policy.Queue, _QUEUES),
    COHORT: OptionalKind(KUEUE, False, policy.Queue, _QUEUES),
    FLAVOR: OptionalKind(KUEUE, False, policy.ResourceFlavor, _QUEUES),
    QUEUE_PRIORITY: OptionalKind(KUEUE, False, policy.PriorityClass, "the order of a queue is not checked"),
    WORKLOAD: OptionalKind(KUEUE, True, Controller, _PODLESS),
}
CONTROLLERS = tuple(name for name, kind in OPTIONAL.items() if kind.projection is Controller)
FOR_WAITING_JOBS = (CLAIM_TEMPLATE, QUOTA, LOCAL_QUEUE)
"""They tell what a job with no pod wants, and whether it can ever have it."""
