"""The objects that stand between a pod and a free GPU: quotas, classes, volumes and Kueue's queues."""

from typing import Any

from msgspec import field

from gputally_ingest_kubernetes.objects.dra_schema import DeviceRequests
from gputally_ingest_kubernetes.objects.schema import Condition, Part, Quantities, Taint
from gputally_ingest_kubernetes.objects.selectors import LabelSelector, NodeSelector
from gputally_ingest_kubernetes.objects.specs import Meta, Toleration, VolumeClaimSpec, amounts

Quantity = str | int | float


class Named(Part, kw_only=True):
    metadata: Meta


class _Phase(Part):
    phase: str | None = None


class Namespace(Named):
    status: _Phase | None = None

    @property
    def labels(self) -> dict[str, str]:
        return (self.metadata.labels or {}) | {"kubernetes.io/metadata.name": self.metadata.name}


class Scope(Part):
    scope_name: str
    operator: str = "Exists"
    values: list[str] | None = None


class _Scopes(Part):
    match_expressions: list[Scope] | None = None


class QuotaFigures(Part):
    hard: Quantities | None = None
    used: Quantities | None = None
    scopes: list[str] | None = None
    scope_selector: _Scopes | None = None

    def __post_init__(self) -> None:
        amounts(self.hard), amounts(self.used)


class ResourceQuota(Named):
    spec: QuotaFigures = field(default_factory=QuotaFigures)
    status: QuotaFigures = field(default_factory=QuotaFigures)


class Limit(Part):
    type: str
    min: Quantities | None = None
    max: Quantities | None = None
    default: Quantities | None = None
    default_request: Quantities | None = None
    max_limit_request_ratio: Quantities | None = None

    def __post_init__(self) -> None:
        for each in (self.min, self.max, self.default, self.default_request, self.max_limit_request_ratio):
            amounts(each)


class _Limits(Part):
    limits: list[Limit] | None = None


class LimitRange(Named):
    spec: _Limits = field(default_factory=_Limits)


class PriorityClass(Named):
    value: int = 0
    global_default: bool = False


class _Overhead(Part):
    pod_fixed: Quantities | None = None

    def __post_init__(self) -> None:
        amounts(self.pod_fixed)


class _Scheduling(Part):
    node_selector: dict[str, str] | None = None
    tolerations: list[Toleration] | None = None


class RuntimeClass(Named):
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class _StorageNotes(Part):
    selected_node: str | None = field(default=None, name="volume.kubernetes.io/selected-node")
    default: str | bool | None = field(default=None, name="storageclass.kubernetes.io/is-default-class")


class _StorageMeta(Meta):
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    annotations: _StorageNotes | None = None


class PersistentVolumeClaim(Named, kw_only=True):
    metadata: _StorageMeta
    spec: VolumeClaimSpec
    status: _Phase | None = None


class _VolumeAffinity(Part):
    required: NodeSelector | None = None


class _Driver(Part):
    driver: str = ""


class VolumeSpec(Part):
    capacity: Quantities | None = None
    access_modes: list[str] | None = None
    storage_class_name: str | None = None
    volume_mode: str | None = None
    claim_ref: Meta | None = None
    node_affinity: _VolumeAffinity | None = None
    csi: _Driver | None = None

    def __post_init__(self) -> None:
        amounts(self.capacity)


class PersistentVolume(Named):
    spec: VolumeSpec
    status: _Phase | None = None


class _LabelValues(Part):
    key: str
    values: list[str]


class _Topology(Part):
    match_label_expressions: list[_LabelValues] | None = None


class StorageClass(Named, kw_only=True):
    metadata: _StorageMeta
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: list[_Topology] | None = None


class _ClaimSpec(Part):
    devices: DeviceRequests = field(default_factory=DeviceRequests)


class _ClaimTemplateSpec(Part):
    spec: _ClaimSpec


class ResourceClaimTemplate(Named):
    spec: _ClaimTemplateSpec


class ResourceClaim(Named):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)


class FlavorQuota(Part):
    name: str
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None
    total: Quantity = 0
    """In a status: how much is in use."""

    def __post_init__(self) -> None:
        for each in (self.nominal_quota, self.borrowing_limit, self.lending_limit, self.total):
            self.amount(each or 0)

    def amount(self, quantity: Quantity) -> int:
        return amounts({self.name: quantity})[self.name]


class FlavorQuotas(Part):
    name: str
    resources: list[FlavorQuota] | None = None


class ResourceGroup(Part):
    covered_resources: list[str]
    flavors: list[FlavorQuotas]


class _Fungibility(Part):
    when_can_borrow: str | None = None


class _Preemption(Part):
    reclaim_within_cohort: str = "Never"
    within_cluster_queue: str = "Never"


class QueueSpec(Part):
    """Of a LocalQueue, ClusterQueue or Cohort, in v1beta1 or v1beta2."""

    cluster_queue: str = ""
    stop_policy: str | None = None
    resource_groups: list[ResourceGroup] | None = None
    cohort: str | None = None
    cohort_name: str | None = None
    parent_name: str | None = None
    namespace_selector: LabelSelector | None = None
    queueing_strategy: str | None = None
    flavor_fungibility: _Fungibility = field(default_factory=_Fungibility)
    preemption: _Preemption = field(default_factory=_Preemption)
    admission_checks: list[str] | None = None
    admission_checks_strategy: dict[str, Any] | None = None

    @property
    def parent(self) -> str | None:
        return self.cohort_name or self.cohort or self.parent_name


class _QueueStatus(Part):
    conditions: list[Condition] | None = None
    flavors_reservation: list[FlavorQuotas] | None = None
    pending_workloads: int = 0


class Queue(Named):
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: _QueueStatus = field(default_factory=_QueueStatus)


class FlavorSpec(Part):
    node_labels: dict[str, str] | None = None
    node_taints: list[Taint] | None = None
    tolerations: list[Toleration] | None = None
    topology_name: str | None = None


class ResourceFlavor(Named):
    spec: FlavorSpec = field(default_factory=FlavorSpec)
