"""Reads ResourceSlices, ResourceClaims and DeviceTaintRules, in v1 and the betas."""

import re
from collections.abc import Mapping
from typing import Any

from gputally import quantities
from gputally.base import UnitType
from gputally_core.catalogue.models import Catalogue, marketed
from gputally_ingest_kubernetes.devices.uncounted import looks_like_accelerator
from gputally_ingest_kubernetes.objects import dra_schema, schema
from gputally_ingest_kubernetes.objects.malformed import list_at, text_at, value_at
from gputally_ingest_kubernetes.objects.taints import TaintSorter
from gputally_ingest_kubernetes.records.types import (
    ClaimRecord,
    ClassRecord,
    DraDevice,
    Held,
    RuleRecord,
    SliceRecord,
    moment,
)
from gputally_ingest_kubernetes.settings import KubernetesSettings

UNATTACHED = "pool:"
"""Begins the name under which devices are listed that belong to no one node."""

_VENDORS = {
    "gpu.nvidia.com": "nvidia",
    "gpu.amd.com": "amd",
    "gpu.intel.com": "intel",
    "gaudi.intel.com": "intel",
    "tpu.google.com": "google",
    "neuron.aws.com": "aws",
}
_NOT_GPUS = ("imex-channel", "channel", "daemon")
_GPU_CLASS = re.compile(r"(?<![a-z])(v?gpus?|mig|gaudi|tpu|neuron)(?![a-z])")
_CAPABILITY = re.compile(r"\d{1,3}\.\d")
_CARD_IDS = ("parentUUID", "parentPciAddr", "parentDeviceID", "pciBusID", "pcieBusID", "pciAddr")


class DraReader:
    def __init__(self, settings: KubernetesSettings, taints: TaintSorter, catalogue: Catalogue) -> None:
        self._extra = settings.extra_drivers
        self._taints = taints
        self._catalogue = catalogue

    def slice(self, given: dra_schema.ResourceSlice) -> SliceRecord | None:
        spec = given.spec
        node = _node_of(spec)
        if not self._drives_gpus(spec.driver):
            if not (node and spec.devices and looks_like_accelerator(spec.driver)):
                return None
            pool = spec.driver, spec.pool.name
            return SliceRecord(pool, spec.pool.generation, 1, (node,), uncounted=len(spec.devices))
        listed = (self._device(spec, node, each.name, each.basic or each) for each in spec.devices or ())
        devices = [device for device in listed if device]
        return SliceRecord(
            pool=(spec.driver, spec.pool.name),
            generation=spec.pool.generation,
            slice_count=spec.pool.resource_slice_count,
            nodes=tuple(dict.fromkeys(filter(None, (node, *(device.node for device in devices))))),
            devices=devices,
            counters={
                (each.name, name): quantities.whole(amount.value)
                for each in spec.shared_counters or ()
                for name, amount in (each.counters or {}).items()
            },
        )

    def malformed_slice(self, given: Mapping[str, Any], key: str, fault: str) -> SliceRecord | None:
        driver, node = text_at(given, "spec", "driver"), schema.node_name(text_at(given, "spec", "nodeName"))
        if driver and not self._drives_gpus(driver):
            return None
        devices = []
        for index, each in enumerate(list_at(given, "spec", "devices") if node and driver else ()):
            product = text_at(value_at(each, "basic") or each, "attributes", "productName", "string")
            unit = self._catalogue.identify(product, vendor=_VENDORS.get(driver))
            devices.append(DraDevice(text_at(each, "name") or f"{key}-{index}", node, unit, product or None))
        generation = value_at(given, "spec", "pool", "generation")
        return SliceRecord(
            pool=(driver, text_at(given, "spec", "pool", "name") or key),
            generation=generation if isinstance(generation, int) else 0,
            slice_count=1,
            nodes=(node,) if node else (),
            devices=devices,
            fault=fault,
        )

    def wanted_by(self, devices: dra_schema.DeviceRequests | None) -> tuple[dict[str, int], set[str]]:
        """The GPUs by DeviceClass, and the names of the requests that only ask for an admin's access."""
        wants: dict[str, int] = {}
        for_admins = set()
        for request in (devices and devices.requests) or ():
            exact = request.exactly or (request.first_available[0] if request.first_available else request)
            device_class = exact.device_class_name or ""
            if exact.admin_access:
                for_admins.add(request.name)
            elif _GPU_CLASS.search(device_class) or device_class in self._extra:
                wants[device_class] = wants.get(device_class, 0) + max(1, exact.count or 1)
        return wants, for_admins

    def claim(self, given: dra_schema.ResourceClaim) -> ClaimRecord:
        wants, for_admins = self.wanted_by(given.spec.devices if given.spec else None)
        allocation = given.status.allocation if given.status else None
        held = {
            Held((result.driver, result.pool), result.device, bool(result.share_id)): None
            for result in (allocation and allocation.devices and allocation.devices.results) or ()
            if self._drives_gpus(result.driver)
            and not (result.request in for_admins if result.admin_access is None else result.admin_access)
        }
        metadata = given.metadata
        return ClaimRecord(
            id=metadata.uid or f"claim/{metadata.namespace or 'default'}/{metadata.name}",
            pools=tuple(dict.fromkeys(each.pool for each in held)),
            held=tuple(held),
            wants=wants,
            allocated=allocation is not None,
            requests=given.spec.devices if given.spec and not allocation else None,
            since=moment((allocation and allocation.allocation_timestamp) or metadata.creation_timestamp),
        )

    def malformed_claim(self, given: Mapping[str, Any], key: str, fault: str) -> ClaimRecord:
        """Without `pools`, a claim that is allocated could be holding any device."""
        status = given.get("status")
        results = list_at(status, "allocation", "devices", "results")
        pools = dict.fromkeys((text_at(each, "driver"), text_at(each, "pool")) for each in results)
        allocated = bool(status.get("allocation") if isinstance(status, dict) else status)
        return ClaimRecord(key, tuple(pools) if all(map(all, pools)) else (), allocated=allocated, fault=fault)

    def rule(self, given: dra_schema.DeviceTaintRule) -> RuleRecord:
        return RuleRecord(given.spec.device_selector, self._taints.of_device(given.spec.taint))

    def malformed_rule(self, given: Mapping[str, Any], key: str, fault: str) -> RuleRecord:
        driver, pool, device = (text_at(given, "spec", "deviceSelector", part) for part in ("driver", "pool", "device"))
        return RuleRecord(dra_schema.DeviceSelector(driver or None, pool or None, device or None), fault=fault)

    def device_class(self, given: dra_schema.DeviceClass) -> ClassRecord:
        spec = given.spec or dra_schema.ClassSpec()
        return ClassRecord(dra_schema.expressions(spec.selectors), spec.extended_resource_name)

    def malformed_class(self, given: Mapping[str, Any], key: str, fault: str) -> ClassRecord:
        return ClassRecord(fault=fault)

    def _drives_gpus(self, driver: str) -> bool:
        return driver in _VENDORS or driver.startswith("gpu.") or driver in self._extra

    def _device(
        self, spec: dra_schema.SliceSpec, node: str | None, name: str, given: dra_schema.SliceDevice
    ) -> DraDevice | None:
        if not name:
            raise ValueError("a device has no name")
        attributes = {
            key.rpartition("/")[2]: str(next(iter(value.values()), ""))[:200]
            for key, value in (given.attributes or {}).items()
        }
        sort = attributes.get("type", "")
        if sort in _NOT_GPUS:
            return None
        sizes = {key.rpartition("/")[2]: value for key, value in (given.capacity or {}).items()}
        size = sizes.get("memory", 0)
        memory_mib = quantities.whole(size.value if isinstance(size, dra_schema.Amount) else size) / 2**20
        product = attributes.get("productName") or attributes.get("model")
        unit = self._type(spec.driver, attributes, product, memory_mib or None)
        own_ids = () if unit.kind == "partition" else ("uuid",)
        capability = _CAPABILITY.match(attributes.get("cudaComputeCapability", ""))
        by_type = {"mig": "mig.nvidia.com", "vfio": "vfio.gpu.nvidia.com"} if unit.vendor == "nvidia" else {}
        return DraDevice(
            name=name,
            node=node or _node_of(given) or schema.node_name(f"{UNATTACHED}{spec.pool.name}"),
            type=unit,
            product=product,
            capability=float(capability[0]) if capability else None,
            device_class=by_type.get(sort, spec.driver),
            passthrough="vfio" in sort,
            healthy=attributes.get("health", attributes.get("healthy", "")).lower() not in ("unhealthy", "false"),
            card_ids=tuple(filter(None, map(attributes.get, (*own_ids, *_CARD_IDS)))),
            consumes={
                (each.counter_set, counter): quantities.whole(amount.value)
                for each in given.consumes_counters or ()
                for counter, amount in (each.counters or {}).items()
            },
            taints=[self._taints.of_device(taint) for taint in given.taints or ()],
            attributes=attributes,
        )

    def _type(self, driver: str, attributes: dict[str, str], product: str | None, memory_mib: float | None) -> UnitType:
        vendor, sort = _VENDORS.get(driver), attributes.get("type", "")
        unit = self._catalogue.identify(product, memory_mib=memory_mib, vendor=vendor)
        if not product and vendor == "amd":
            unit = self._catalogue.by_device_id(attributes.get("deviceID", "")) or unit
        profile = (attributes.get("profile") or attributes.get("partitionProfile") or "").lower()
        if sort != "mig" and (not sort.endswith("-partition") or profile.startswith("spx")):
            return unit
        named = self._catalogue.identify(f"MIG-{profile}").memory_gb if sort == "mig" else None
        memory = named or (marketed(memory_mib) if memory_mib else None)
        return unit.model_copy(update={"kind": "partition", "profile": profile or None, "memory_gb": memory})


def _node_of(given: dra_schema.SliceSpec | dra_schema.SliceDevice) -> str | None:
    return schema.node_name(given.node_name or _sole_node(given.node_selector) or "") or None


def _sole_node(selector: schema.NodeSelector | None) -> str | None:
    terms = (selector and selector.node_selector_terms) or []
    if len(terms) != 1:
        return None
    for each in (*(terms[0].match_fields or ()), *(terms[0].match_expressions or ())):
        names = each.values or []
        if each.key in ("metadata.name", "kubernetes.io/hostname") and each.operator == "In" and len(names) == 1:
            return schema.text(names[0])
    return None
