"""All of a pod's spec that decides whether it starts. Unlike `schema`, it is as strict as the API server."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta as Bounds
from msgspec import field

from gputally import quantities
from gputally.facts import Taint
from gputally_ingest_kubernetes.objects.schema import Part, Quantities
from gputally_ingest_kubernetes.objects.selectors import (
    NODE_NAME,
    Alternatives,
    LabelSelector,
    NodeSelector,
    Requirement,
    Selector,
    alternatives_of,
    equal_to,
    selector_of,
)

Amounts = dict[str, int]
"""Thousandths of a CPU, and whole units of everything else."""
Count = Annotated[int, Bounds(ge=0, lt=2**31)]
Positive = Annotated[int, Bounds(ge=1, lt=2**31)]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ANY_ADDRESS = "0.0.0.0"


def amounts(given: Quantities | None) -> Amounts:
    return {
        name: quantities.milli(value)
        if name.rpartition(".")[2] == "cpu" and "/" not in name
        else quantities.whole(value)
        for name, value in (given or {}).items()
    }


class Meta(Part):
    name: str = ""
    generate_name: str = ""
    namespace: str | None = None
    resource_version: str | int | None = None
    labels: dict[str, str] | None = None


class Resources(Part):
    requests: Quantities | None = None
    limits: Quantities | None = None

    def __post_init__(self) -> None:
        amounts(self.requests), amounts(self.limits)


class Port(Part):
    container_port: Count = 0
    host_port: Count = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str

    def clashes(self, other: "HostPort") -> bool:
        return self[:2] == other[:2] and (self.address == other.address or _ANY_ADDRESS in (self[2], other[2]))


def host_ports(ports: Iterable[Port], host_network: bool | None) -> tuple[HostPort, ...]:
    return tuple(
        HostPort(number, port.protocol or "TCP", port.host_ip or _ANY_ADDRESS)
        for port in ports
        if (number := port.host_port or (port.container_port if host_network else 0))
    )


class Container(Part):
    name: str = ""
    restart_policy: str | None = None
    resources: Resources | None = None
    ports: list[Port] | None = None


class Toleration(Part):
    key: str | None = None
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] | None = None
    value: str | None = None
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    def __post_init__(self) -> None:
        if self.operator == "Exists" and self.value:
            raise ValueError("a toleration with the operator Exists takes no `value`")
        if not self.key and self.operator != "Exists":
            raise ValueError("a toleration without a `key` needs the operator Exists")


def untolerated(taints: Iterable[Taint], tolerations: list[Toleration]) -> list[Taint]:
    def tolerates(each: Toleration, taint: Taint) -> bool:
        same_value = each.operator == "Exists" or (
            each.operator not in ("Gt", "Lt") and (each.value or "") == taint.value
        )
        return (each.key or taint.key) == taint.key and (each.effect or taint.effect) == taint.effect and same_value

    barring = (taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute"))
    return [taint for taint in barring if not any(tolerates(each, taint) for each in tolerations)]


class PodTerm(NamedTuple):
    """Which pods an affinity is about, and within which topology."""

    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None
    topology: str


class AffinityTerm(Part):
    topology_key: Annotated[str, Bounds(min_length=1)]
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None

    def resolved(self, namespace: str, labels: Mapping[str, str]) -> PodTerm:
        selector = selector_of(self.label_selector)
        if selector is not None:
            selector += _like(labels, self.match_label_keys, "In") + _like(labels, self.mismatch_label_keys, "NotIn")
        named = tuple(self.namespaces or ()) if self.namespaces or self.namespace_selector else (namespace,)
        return PodTerm(selector, named, selector_of(self.namespace_selector), self.topology_key)


def _like(labels: Mapping[str, str], keys: list[str] | None, operator: str) -> Selector:
    return tuple(Requirement(key, operator, (labels[key],)) for key in keys or () if key in labels)


class _Preference(Part):
    pod_affinity_term: AffinityTerm


class PodAffinity(Part):
    required: list[AffinityTerm] | None = field(default=None, name=_REQUIRED)
    preferred: list[_Preference] | None = field(default=None, name=_REQUIRED.replace("required", "preferred"))


class NodeAffinity(Part):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class Affinity(Part):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


def required_terms(given: PodAffinity | None, namespace: str, labels: Mapping[str, str]) -> tuple[PodTerm, ...]:
    return tuple(term.resolved(namespace, labels) for term in (given and given.required) or ())


class Spread(Part):
    max_skew: Positive
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Positive | None = None
    match_label_keys: list[str] | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None

    def resolved(self, namespace: str, labels: Mapping[str, str]) -> PodTerm:
        term = AffinityTerm(self.topology_key, self.label_selector, match_label_keys=self.match_label_keys)
        return term.resolved(namespace, labels)


class VolumeClaimSpec(Part):
    access_modes: list[str] | None = None
    resources: Resources | None = None
    storage_class_name: str | None = None
    volume_mode: str | None = None
    volume_name: str | None = None
    selector: LabelSelector | None = None

    @property
    def size(self) -> int:
        return amounts(self.resources.requests if self.resources else None).get("storage", 0)


class _ClaimName(Part):
    claim_name: str


class VolumeClaimTemplate(Part):
    spec: VolumeClaimSpec
    metadata: Meta | None = None


class Ephemeral(Part):
    volume_claim_template: VolumeClaimTemplate


class Volume(Part):
    name: str = ""
    persistent_volume_claim: _ClaimName | None = None
    ephemeral: Ephemeral | None = None
    host_path: dict[str, Any] | None = None


class DeviceClaim(Part):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class Gate(Part):
    name: str


class Spec(Part):
    containers: Annotated[list[Container], Bounds(min_length=1)]
    init_containers: list[Container] | None = None
    resources: Resources | None = None
    overhead: Quantities | None = None
    node_name: str | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] | None = None
    topology_spread_constraints: list[Spread] | None = None
    volumes: list[Volume] | None = None
    resource_claims: list[DeviceClaim] | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    runtime_class_name: str | None = None
    scheduler_name: str | None = None
    scheduling_gates: list[Gate] | None = None
    host_network: bool | None = None
    restart_policy: str | None = None
    active_deadline_seconds: int | None = None

    def __post_init__(self) -> None:
        amounts(self.overhead)

    @property
    def all_containers(self) -> list[Container]:
        return [*self.containers, *(self.init_containers or ())]

    @property
    def ports(self) -> tuple[HostPort, ...]:
        lasting = [*self.containers, *(each for each in self.init_containers or () if each.restart_policy == "Always")]
        return host_ports((port for each in lasting for port in each.ports or ()), self.host_network)

    @property
    def node_terms(self) -> Alternatives:
        """Its node's name, selector and affinity together."""
        always = equal_to(self.node_selector) + equal_to({NODE_NAME: self.node_name} if self.node_name else None)
        affinity = self.affinity.node_affinity if self.affinity else None
        return tuple(always + term for term in alternatives_of(affinity.required if affinity else None))


class TemplateMeta(Part):
    labels: dict[str, str] | None = None
    annotations: dict[str, Any] | None = None


class Template(Part):
    spec: Spec
    metadata: TemplateMeta | None = None
