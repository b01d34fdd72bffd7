"""Reads a Node."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import structs

from gputally import quantities
from gputally.facts import Device, Resources
from gputally.findings import Finding
from gputally_core.catalogue.models import Catalogue
from gputally_ingest_kubernetes.devices import amd, mig
from gputally_ingest_kubernetes.devices.hami import registered_cards
from gputally_ingest_kubernetes.devices.plugin_devices import Offer, PluginDevices
from gputally_ingest_kubernetes.devices.resources import (
    MOST_UNITS,
    NEURON,
    NEURON_CORE,
    NEURON_DEVICE,
    NVIDIA,
    GpuResources,
)
from gputally_ingest_kubernetes.devices.schemes import Labels, Schemes, instance_type, number
from gputally_ingest_kubernetes.objects import schema
from gputally_ingest_kubernetes.objects.malformed import list_at, mapping_at
from gputally_ingest_kubernetes.objects.pod_requests import DISK
from gputally_ingest_kubernetes.objects.selectors import NODE_NAME
from gputally_ingest_kubernetes.objects.specs import amounts
from gputally_ingest_kubernetes.objects.taints import TaintSorter
from gputally_ingest_kubernetes.records.types import NodeRecord

_VIRTUAL_TAINTS = ("virtual-kubelet.io/", "virtual-node.liqo.io/")
_LONGEST_LABEL = 253


class NodeReader:
    def __init__(self, resources: GpuResources, schemes: Schemes, taints: TaintSorter, catalogue: Catalogue) -> None:
        self._resources = resources
        self._schemes = schemes
        self._taints = taints
        self._catalogue = catalogue
        self._devices_of_alike = lru_cache(maxsize=256)(self._devices_of_any)
        self._label_keys = lru_cache(maxsize=256)(self._sort_label_keys)

    def read(self, node: schema.Node) -> NodeRecord:
        name, spec, status = (
            schema.node_name(node.metadata.name),
            node.spec or schema.NodeSpec(),
            node.status or schema.NodeStatus(),
        )
        if not name:
            raise ValueError("it has no name")
        written = node.metadata.labels or {}
        values = [value if isinstance(value, str) else schema.text(value) for value in written.values()]
        keys, kept = self._label_keys(tuple(written))
        given = dict(zip(keys, map(sys.intern, values), strict=True))
        labels = {key: given[key][:_LONGEST_LABEL] for key in kept}
        capacity = status.capacity or {}
        # The API server's own default.
        allocatable = capacity if status.allocatable is None else status.allocatable
        offers, findings = self._offers(name, capacity, allocatable)
        taints = [self._taints.of_node(taint) for taint in spec.taints or ()]
        virtual = (
            labels.get("type") == "virtual-kubelet"
            or labels.get("liqo.io/type") == "virtual-node"
            or any(taint.key.startswith(_VIRTUAL_TAINTS) for taint in taints)
        )
        registered = registered_cards(node.metadata.annotations)
        plugin, expected = self._devices_of_alike(self._schemes.of_hardware(labels), tuple(offers.items()), virtual)
        if plugin.findings or registered is not None:
            plugin = PluginDevices(name, labels, offers, registered, virtual, self._schemes, self._catalogue)
            expected = self._expected_cards(labels, plugin.devices)
        if registered == [] and offers:
            findings.append(_unreadable_register(name))
        ready = any(each.type == "Ready" and each.is_true for each in status.conditions or ())
        neurons, cores = offers.get(NEURON) or offers.get(NEURON_DEVICE), offers.get(NEURON_CORE)
        return NodeRecord(
            labels=labels,
            devices=plugin.devices,
            physical_gpus=plugin.physical_gpus,
            labelled_cards=plugin.labelled_cards,
            has_gpu_labels=not virtual and (bool(offers or registered) or self._schemes.shows_gpus(labels)),
            cores_per_neuron=max(1, cores.capacity // neurons.capacity) if neurons and cores else 1,
            allocatable=Resources(
                cpu_milli=quantities.milli(allocatable.get("cpu", 0)),
                memory_bytes=quantities.whole(allocatable.get("memory", 0)),
            ),
            max_pods=quantities.whole(allocatable.get("pods", 0)),
            blocked="cordoned" if spec.unschedulable else None if ready else "not_ready",
            taints=taints,
            instance_type=instance_type(labels),
            findings=findings + plugin.findings,
            shared_cards=tuple(registered or ()),
            disk_bytes=quantities.whole(allocatable[DISK]) if DISK in allocatable else None,
            offered_cards=plugin.offered_cards,
            expected_cards=None if virtual else expected,
            uncounted={
                resource: count
                for resource, amount in (allocatable | capacity).items()
                if self._resources.is_uncounted(resource) and (count := quantities.whole(amount))
            },
            all_labels=given | {NODE_NAME: name},
            amounts=amounts(allocatable),
            ready=ready,
        )

    def _sort_label_keys(self, keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """One copy of the keys for all nodes that have them, and those among them that bear on GPUs."""
        shared = list(map(sys.intern, keys))
        return shared, list(filter(self._schemes.bears_on_gpus, shared))

    def _devices_of_any(
        self, labels: tuple[tuple[str, str], ...], offers: tuple[tuple[str, Offer], ...], virtual: bool
    ) -> tuple[PluginDevices, int | None]:
        """A cluster has few sorts of node. This serves each that has no cards of its own listed, and no finding."""
        plugin = PluginDevices("", dict(labels), dict(offers), None, virtual, self._schemes, self._catalogue)
        return plugin, self._expected_cards(dict(labels), plugin.devices)

    def _expected_cards(self, labels: Labels, devices: list[Device]) -> int | None:
        vendors = {device.vendor for device in devices} or {"nvidia"}
        if len(vendors) > 1 or mig.is_configured(labels):
            return None
        own = {"nvidia": number(labels.get("nvidia.com/gpu.count")), "amd": amd.labelled_cards(labels)}
        vendor = vendors.pop()
        return own.get(vendor) or (self._schemes.provider_count(labels, vendor) if vendor in own else None)

    def read_malformed(self, node: Mapping[str, Any], name: str, fault: str) -> NodeRecord:
        """Keeps a malformed node's GPUs in the total, under their model and tier, as far as they can be made out."""
        labels = {key: str(value) for key, value in mapping_at(node, "metadata", "labels").items()}
        counts: schema.Quantities = {}
        for resource, count in (
            *mapping_at(node, "status", "allocatable").items(),
            *mapping_at(node, "status", "capacity").items(),
        ):
            if self._resources.named(resource):
                counts[resource] = _count(count) or counts.get(resource, 0)
        if not any(counts.values()):
            counts[NVIDIA] = _count(labels.get("nvidia.com/gpu.count"))
        taints = [
            schema.Taint(str(taint.get("key")), str(taint.get("value") or ""), str(taint.get("effect")))
            for taint in list_at(node, "spec", "taints")
            if isinstance(taint, dict)
        ]
        metadata = schema.NodeMeta(name, labels={**labels})
        record = self.read(schema.Node(metadata, schema.NodeSpec(taints=taints), schema.NodeStatus(counts)))
        return structs.replace(record, fault=fault, blocked=None, findings=[])

    def not_offered(self, node: str, labels: Labels, resource: str) -> list[Device]:
        """A resource that pods hold, although the node has stopped offering it."""
        named = self._resources.named(resource)
        offers = {resource: Offer(named, 0, 0)} if named else {}
        return PluginDevices(node, labels, offers, None, False, self._schemes, self._catalogue).devices

    def _offers(
        self, node: str, capacity: schema.Quantities, allocatable: schema.Quantities
    ) -> tuple[dict[str, Offer], list[Finding]]:
        offers, findings = {}, []
        for name in capacity | allocatable:
            if (resource := self._resources.named(name)) is None:
                continue
            total, usable = quantities.whole(capacity.get(name, 0)), quantities.whole(allocatable.get(name, 0))
            if max(total, usable) > MOST_UNITS:
                raise ValueError(f"no node has more than {MOST_UNITS:,} {name}")
            if usable > total:
                findings.append(
                    Finding(
                        code="allocatable_above_capacity",
                        severity="warning",
                        about=name,
                        message=f"{node} offers the scheduler {usable} {name}, but has a capacity of {total}",
                        remedy="Restart the node's kubelet, or fix whatever else writes its status.",
                        evidence={"resource": name, "capacity": total, "allocatable": usable},
                    )
                )
            if total or usable:
                offers[name] = Offer(resource, max(total, usable), usable)
        return offers, findings


def _unreadable_register(node: str) -> Finding:
    return Finding(
        code="usage_unknown",
        severity="warning",
        about="register",
        message=f"The list of cards that HAMi or Volcano keeps on {node} cannot be read, so idle shares are unknown",
        remedy="Restart the vGPU device plugin on the node. If the annotation stays as it is, please report it.",
    )


def _count(quantity: object) -> int:
    try:
        count = quantities.whole(str(quantity))
    except ValueError:
        return 0
    return count if count <= MOST_UNITS else 0
