"""The fields of Kubernetes objects that bear on GPUs. Nothing else is decoded, so a pod's environment is never held.

A `Raw` field is decoded later, for the few objects that need it.
"""

from hashlib import sha256

from msgspec import Raw, Struct, field

Quantities = dict[str, str | int | float]
Scalar = str | bool | int | float | None
"""What a label can be in YAML that was written without quotes."""
NULL = Raw(b"null")
_LONGEST_NAME = 253


class Part(Struct, rename="camel", gc=False):
    pass


class Meta(Part):
    name: str = ""
    namespace: str | None = None
    uid: str | None = None
    resource_version: Scalar = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: Raw = NULL
    annotations: Raw = NULL
    owner_references: Raw = NULL


class Owner(Part):
    kind: str = ""
    name: str = ""


class Condition(Part):
    type: str = ""
    status: Scalar = None
    reason: str | None = None
    message: str | None = None

    @property
    def is_true(self) -> bool:
        """YAML that was written without quotes has a boolean here."""
        return self.status in ("True", True)


class Taint(Part):
    key: str
    value: Scalar = None
    effect: str | None = None


class NodeAnnotations(Part):
    hami: str | None = field(default=None, name="hami.io/node-nvidia-register")
    volcano: str | None = field(default=None, name="volcano.sh/node-vgpu-register")
    cordoned: str | None = field(default=None, name="hami.io/device-cordon")


class PodAnnotations(Part):
    hami: str | None = field(default=None, name="hami.io/vgpu-devices-allocated")
    volcano: str | None = field(default=None, name="volcano.sh/vgpu-ids-new")


class NodeMeta(Part):
    name: str = ""
    resource_version: Scalar = None
    labels: dict[str, Scalar] | None = None
    annotations: NodeAnnotations | None = None


class NodeSpec(Part):
    unschedulable: bool | None = None
    taints: list[Taint] | None = None


class NodeStatus(Part):
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    conditions: list[Condition] | None = None


class Node(Part):
    metadata: NodeMeta
    spec: NodeSpec | None = None
    status: NodeStatus | None = None


class Requirements(Part):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Container(Part):
    name: str = ""
    restart_policy: str | None = None
    resources: Requirements | None = None
    ports: Raw = NULL


class Granted(Part):
    requests: Quantities | None = None


class ContainerStatus(Part):
    name: str = ""
    resources: Granted | None = None
    allocated_resources: Quantities | None = None


class ClaimReference(Part):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class RequestMapping(Part):
    resource_name: str = ""


class ExtendedClaim(Part):
    resource_claim_name: str | None = None
    request_mappings: list[RequestMapping] | None = None


class ClaimedAmount(Part):
    name: str
    quantity: str | int | float = 0
    per_pod: str | int | float = 0
    per_container: str | int | float = 0


class ClaimedResources(Part):
    """CPU and memory that a pod holds through a claim. 1.36 gives `resources`, and later versions the two lists."""

    containers: list[str] | None = None
    resources: Quantities | None = None
    mapping: list[ClaimedAmount] | None = None
    overhead: list[ClaimedAmount] | None = None


class Toleration(Part):
    key: str | None = None
    operator: str | None = None
    value: Scalar = None


class Expression(Part):
    key: str = ""
    operator: str = ""
    values: list[Scalar] | None = None


class Term(Part):
    match_expressions: list[Expression] | None = None
    match_fields: list[Expression] | None = None


class NodeSelector(Part):
    node_selector_terms: list[Term] | None = None


class NodeAffinity(Part):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Part):
    node_affinity: NodeAffinity | None = None


class PodSpec(Part):
    containers: list[Container]
    init_containers: list[Container] | None = None
    node_name: str | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    overhead: Quantities | None = None
    resources: Requirements | None = None
    resource_claims: list[ClaimReference] | None = None
    node_selector: Raw = NULL
    affinity: Raw = NULL
    tolerations: Raw = NULL
    topology_spread_constraints: Raw = NULL
    volumes: Raw = NULL
    scheduling_gates: Raw = NULL
    scheduler_name: str | None = None
    runtime_class_name: str | None = None
    host_network: bool | None = None
    active_deadline_seconds: int | None = None


class PodStatus(Part):
    phase: str | None = None
    reason: str | None = None
    start_time: str | None = None
    nominated_node_name: str | None = None
    resize: str | None = None
    resources: Granted | None = None
    allocated_resources: Quantities | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    resource_claim_statuses: list[ClaimReference] | None = None
    extended_resource_claim_status: ExtendedClaim | None = None
    node_allocatable_resource_claim_statuses: list[ClaimedResources] | None = None
    conditions: Raw = NULL


class Pod(Part):
    metadata: Meta
    spec: PodSpec
    status: PodStatus | None = None


def node_name(name: str) -> str:
    """Shortens a name that no API server would allow, since it must fit in a NATS subject."""
    if len(encoded := name.encode(errors="replace")) <= _LONGEST_NAME:
        return name
    return f"{name[:50]}...{sha256(encoded).hexdigest()[:12]}"


def text(value: Scalar) -> str:
    """A label's or taint's value as the API server would give it."""
    if isinstance(value, str):
        return value
    return "" if value is None else str(value).lower()
