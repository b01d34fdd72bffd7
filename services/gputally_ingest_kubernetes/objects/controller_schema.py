"""Objects that can wait without a pod: Jobs, ReplicaSets, StatefulSets and Kueue's Workloads."""

from msgspec import Raw, field

from gputally_ingest_kubernetes.objects.schema import NULL, Condition, Meta, Part


class WorkloadPodSet(Part):
    name: str = ""
    count: int = 1
    template: Raw = NULL


class ControllerSpec(Part):
    template: Raw = NULL
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    managed_by: str | None = None
    pod_sets: list[WorkloadPodSet] | None = None
    queue_name: str | None = None
    priority: int = 0
    active: bool = True


class ControllerStatus(Part):
    replicas: int = 0
    active: int = 0
    succeeded: int = 0
    observed_generation: int | None = None
    start_time: str | None = None
    conditions: list[Condition] | None = None


class Controller(Part):
    metadata: Meta
    spec: ControllerSpec
    status: ControllerStatus = field(default_factory=ControllerStatus)
