"""The fields of DRA objects that bear on GPUs."""

from typing import Any

from msgspec import field

from gputally_ingest_kubernetes.objects.schema import Meta, NodeSelector, Part, Taint
from gputally_ingest_kubernetes.objects.specs import Toleration


class Amount(Part):
    value: str | int | float


class CounterSet(Part):
    name: str
    counters: dict[str, Amount] | None = None


class Consumption(Part):
    counter_set: str
    counters: dict[str, Amount] | None = None


class SliceDevice(Part):
    name: str = ""
    attributes: dict[str, dict[str, Any]] | None = None
    capacity: dict[str, Amount | str | int] | None = None
    consumes_counters: list[Consumption] | None = None
    taints: list[Taint] | None = None
    node_name: str | None = None
    node_selector: NodeSelector | None = None
    basic: "SliceDevice | None" = None
    """v1beta1 keeps everything but the name here."""


class Pool(Part):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Part):
    driver: str
    pool: Pool
    node_name: str | None = None
    node_selector: NodeSelector | None = None
    devices: list[SliceDevice] | None = None
    shared_counters: list[CounterSet] | None = None


class ResourceSlice(Part):
    metadata: Meta
    spec: SliceSpec


class Cel(Part):
    expression: str = ""


class CelSelector(Part):
    cel: Cel | None = None


class DeviceRequest(Part):
    name: str = ""
    device_class_name: str | None = None
    count: int | None = None
    allocation_mode: str | None = None
    selectors: list[CelSelector] | None = None
    tolerations: list[Toleration] | None = None
    capacity: dict[str, Any] | None = None
    admin_access: bool | None = None
    exactly: "DeviceRequest | None" = None
    first_available: "list[DeviceRequest] | None" = None


class DeviceRequests(Part):
    requests: list[DeviceRequest] | None = None
    constraints: list[dict[str, Any]] | None = None


class ClaimSpec(Part):
    devices: DeviceRequests | None = None


class AllocationResult(Part):
    driver: str
    pool: str
    device: str
    request: str = ""
    admin_access: bool | None = None
    share_id: str | None = field(default=None, name="shareID")


class AllocationResults(Part):
    results: list[AllocationResult] | None = None


class Allocation(Part):
    devices: AllocationResults | None = None
    allocation_timestamp: str | None = None


class ClaimStatus(Part):
    allocation: Allocation | None = None


class ResourceClaim(Part):
    metadata: Meta
    spec: ClaimSpec | None = None
    status: ClaimStatus | None = None


class ClassSpec(Part):
    selectors: list[CelSelector] | None = None
    extended_resource_name: str | None = None


class DeviceClass(Part):
    metadata: Meta
    spec: ClassSpec | None = None


class DeviceSelector(Part):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: list[CelSelector] | None = None


class TaintRuleSpec(Part):
    taint: Taint
    device_selector: DeviceSelector | None = None


class DeviceTaintRule(Part):
    metadata: Meta
    spec: TaintRuleSpec


def expressions(selectors: list[CelSelector] | None) -> tuple[str, ...]:
    return tuple(each.cel.expression if each.cel else "" for each in selectors or ())
