"""What is kept of each object. Records compare by value, so an update that changes nothing stops here."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from gputally.base import UnitType
from gputally.facts import Device, Holder, Resources, Taint
from gputally.findings import Finding
from gputally_ingest_kubernetes.devices.hami import Share, SharedCard
from gputally_ingest_kubernetes.objects.dra_schema import DeviceRequests, DeviceSelector
from gputally_ingest_kubernetes.objects.policy_schema import Named
from gputally_ingest_kubernetes.objects.selectors import Alternatives
from gputally_ingest_kubernetes.objects.specs import Amounts, HostPort, PodTerm

PoolId = tuple[str, str]
"""A DRA driver and one of its pools."""


class Record(Struct, frozen=True, gc=False, kw_only=True):
    fault: str | None = None
    """Why the object is malformed. The other fields then hold only what could be read."""


class NodeRecord(Record, frozen=True):
    labels: dict[str, str]
    devices: list[Device]
    """Its extended resources."""
    physical_gpus: int | None
    labelled_cards: int | None
    has_gpu_labels: bool
    cores_per_neuron: int
    allocatable: Resources
    max_pods: int
    blocked: str | None
    taints: list[Taint]
    instance_type: str | None
    findings: list[Finding]
    shared_cards: tuple[SharedCard, ...] = ()
    disk_bytes: int | None = None
    offered_cards: int | None = None
    """The cards that its extended resources show."""
    expected_cards: int | None = None
    """The cards that a count label says it has, unless MIG is in use."""
    uncounted: dict[str, int] = {}
    """The capacity of each resource that looks like an accelerator, but is not counted."""
    all_labels: dict[str, str] = {}
    amounts: Amounts = {}
    """All that it offers the scheduler."""
    ready: bool = True


class Demand(NamedTuple):
    """What a waiting pod asks of a node, however empty."""

    terms: Alternatives
    resource: str | None
    units: int


class Wait(Struct, frozen=True, gc=False):
    """What an unbound pod wants, as far as the pod alone tells."""

    shape: dict[str, object]
    since: datetime | None
    reason: str | None
    demand: Demand | None = None
    """Set if it selects nodes."""


class PodDetail(Struct, frozen=True, gc=False):
    labels: bytes
    """As JSON, which is smaller than a dict and seldom read."""
    ports: tuple[HostPort, ...]
    repels: tuple[PodTerm, ...]
    volume_claims: tuple[str, ...]
    others: tuple[tuple[str, int], ...]
    """Its requests beside CPU, memory, disk and counted GPUs."""
    scheduler: str | None
    """Unless it is the default one."""
    leaving: bool


class Unbound(Struct, frozen=True, gc=False):
    names: tuple[str, ...]
    spec: bytes
    """As JSON, without commands and environment."""


class Admission(Struct, frozen=True, gc=False):
    created: float
    refusal: str | None = None


class PodRecord(Record, frozen=True):
    node: str | None
    """The node that it is bound or nominated to."""
    cpu_milli: int = 0
    memory_bytes: int = 0
    bound: bool = True
    claims: tuple[str, ...] = ()
    holder: Holder | None = None
    """Left out for the many pods that take only CPU and memory. Its units are by resource name."""
    wait: Wait | None = None
    shares: tuple[Share, ...] = ()
    uncounted: tuple[str, ...] = ()
    """The resources that it holds which look like accelerators, but are not counted."""
    admission: Admission | None = None
    """Set for a GPU pod that the kubelet has started or refused. A finished pod keeps nothing else."""
    disk_bytes: int = 0
    detail: PodDetail | None = None
    unbound: Unbound | None = None
    """These two are kept only where jobs are judged."""


class MissingPods(Struct, frozen=True, gc=False):
    count: int
    labels: dict[str, str]
    spec: bytes
    pod: PodRecord | None
    """One of them, as it would be."""
    claim_templates: tuple[str, ...]


class ControllerRecord(Record, frozen=True):
    """A Job, ReplicaSet, StatefulSet or Kueue Workload that lacks pods."""

    kind: str
    names: tuple[str, ...]
    labels: dict[str, str]
    missing: tuple[MissingPods, ...]
    queue: str | None
    held: bool
    """Suspended, or not yet admitted by Kueue."""
    listed: bool
    """Whether it stands for its pods in the list of waiting jobs."""
    active: bool
    reserved: bool
    priority: int
    since: datetime | None
    reason: str


class PolicyRecord(Record, frozen=True):
    value: Named | None = None


class DraDevice(Struct, frozen=True, gc=False):
    name: str
    node: str
    type: UnitType
    product: str | None = None
    capability: float | None = None
    device_class: str | None = None
    passthrough: bool = False
    healthy: bool = True
    card_ids: tuple[str, ...] = ()
    """Each way in which it names its card, or its parent."""
    consumes: dict[tuple[str, str], int] = {}
    taints: list[Taint] = []
    attributes: dict[str, str] = {}


class SliceRecord(Record, frozen=True):
    pool: PoolId
    generation: int
    slice_count: int
    nodes: tuple[str, ...]
    devices: list[DraDevice] = []
    counters: dict[tuple[str, str], int] = {}
    uncounted: int = 0
    """Its devices, if they look like accelerators but their driver is not known."""


class Held(Struct, frozen=True, gc=False):
    pool: PoolId
    device: str
    shared: bool


class ClaimRecord(Record, frozen=True):
    id: str
    pools: tuple[PoolId, ...] = ()
    held: tuple[Held, ...] = ()
    wants: dict[str, int] = {}
    """Devices by DeviceClass."""
    allocated: bool = False
    since: datetime | None = None
    requests: DeviceRequests | None = None
    """Until it is allocated."""


class ClassRecord(Record, frozen=True):
    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None


class RuleRecord(Record, frozen=True):
    selector: DeviceSelector | None = None
    taint: Taint | None = None


def moment(timestamp: object) -> datetime | None:
    """A time is only ever shown, so a bad one is dropped rather than spoil a count."""
    try:
        parsed = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else None
    except ValueError:
        return None
    return parsed if parsed and parsed.tzinfo and 1970 < parsed.year < 9999 else None
