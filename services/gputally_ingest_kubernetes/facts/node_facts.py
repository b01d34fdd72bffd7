"""Puts one node's records together as facts."""

from collections.abc import Iterable, Mapping
from heapq import nlargest

from gputally.facts import Device, Holder, NodeFacts, OtherJob, Promise, Slot
from gputally.findings import Finding
from gputally_ingest_kubernetes.devices.hami import SHARED_RESOURCES, exhausted
from gputally_ingest_kubernetes.devices.resources import NEURON, NEURON_CORE, NEURON_DEVICE
from gputally_ingest_kubernetes.facts import findings
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.facts.dra_devices import DraNode, DraView
from gputally_ingest_kubernetes.facts.plugin_and_dra import count_once
from gputally_ingest_kubernetes.records.dra_objects import UNATTACHED
from gputally_ingest_kubernetes.records.kinds import CLAIM, NODE, POD, SLICE, Kinds
from gputally_ingest_kubernetes.records.types import ClaimRecord, NodeRecord, PodRecord

_REFUSES_INCOMPLETE_POOLS = 35
"""The minor version from which the scheduler waits for all of a pool's slices."""
_MOST_OTHER_JOBS = 3


def node_facts(cluster: Cluster, kinds: Kinds, name: str) -> NodeFacts | None:
    """None for a node that is gone, or has nothing to do with GPUs."""
    node = cluster.nodes.get(name)
    has_slices = name in cluster.slices_on and SLICE not in cluster.unreadable
    # Slices outlive their node for a while. They stand in for it only where nodes were not saved at all.
    if node is None and not (has_slices and (NODE in cluster.unreadable or name.startswith(UNATTACHED))):
        return None
    pods_known = POD not in cluster.unreadable
    pods = cluster.pods_on.get(name, {}) if pods_known else {}
    listed = [pods[key] for key in sorted(key for key, pod in pods.items() if pod.holder)]
    held = {resource for pod in listed if pod.bound and pod.holder for resource in pod.holder.units}
    if node and not (node.has_gpu_labels or node.devices or node.fault or has_slices or held):
        return None

    malformed = [(POD, key, pod.fault) for key, pod in pods.items() if pod.fault]
    devices = _plugin_devices(node, listed) if node else []
    if not pods_known:
        devices = [device.model_copy(update={"usage_known": False}) for device in devices]
    raised: list[Finding] = list(node.findings) if node else []
    physical = node.physical_gpus if node else None
    dra = _dra(cluster, kinds, name, node, listed) if has_slices else DraView()
    if dra.devices and node:
        devices, physical, twice = count_once(name, node, devices, dra, held)
        raised += twice
    elif dra.devices:
        devices, physical = dra.devices, dra.physical_gpus
    if node and node.fault:
        malformed.append((NODE, name, node.fault))
    malformed += dra.malformed
    raised += dra.findings
    if malformed:
        raised.append(findings.malformed_on_node(name, sorted(malformed)))
    elif node and node.has_gpu_labels and not devices:
        raised.append(findings.no_device_plugin(name, node.labels, SLICE in cluster.unreadable))
    if node is None:
        holders = _holders(listed, dra, cluster.claims, _Units(devices, 1))
        return NodeFacts(
            name=name,
            devices=devices,
            holders=holders,
            slots=[Slot(name=name)],
            counters=dra.counters,
            unreadable=bool(malformed),
            physical_gpus=physical,
            findings=[*raised, findings.unattached_pool(name)] if name.startswith(UNATTACHED) else raised,
        )

    units = _Units(devices, node.cores_per_neuron)
    for resource in sorted(resource for resource in held if not units.knows(resource)):
        devices += kinds.nodes.not_offered(name, node.labels, resource)
    holders, slot = _holders(listed, dra, cluster.claims, units), _slot(name, node, pods.values())
    idle = sum(device.count for device in devices) > sum(sum(holder.units.values()) for holder in holders)
    return NodeFacts(
        name=name,
        devices=devices,
        holders=holders,
        other_jobs=_other_jobs(node, slot, pods, holders) if idle else [],
        slots=[slot],
        promises=[_promise(pod.holder, devices, node) for pod in listed if pod.holder and not pod.bound],
        taints=node.taints,
        counters=dra.counters,
        blocked=node.blocked,
        unreadable=bool(malformed),
        physical_gpus=physical,
        allocatable=None if node.fault else node.allocatable,
        instance_type=node.instance_type,
        labels=node.labels,
        findings=raised,
    )


def _plugin_devices(node: NodeRecord, pods: list[PodRecord]) -> list[Device]:
    if not node.shared_cards:
        return list(node.devices)
    left = exhausted(node.shared_cards, (share for pod in pods for share in pod.shares))
    return [
        device.model_copy(update={"exhausted": left})
        if device.kind == "fractional" and device.id in SHARED_RESOURCES
        else device
        for device in node.devices
    ]


def _dra(cluster: Cluster, kinds: Kinds, name: str, node: NodeRecord | None, pods: list[PodRecord]) -> DraView:
    pools = sorted({each.pool for each in cluster.slices_on[name].values()})
    claims_known = CLAIM not in cluster.unreadable
    dra = DraNode(name, cluster.rules, (cluster.minor_version or 0) < _REFUSES_INCOMPLETE_POOLS)
    for pool in pools:
        dra.add_pool(pool, cluster.slices_in[pool], cluster.claims_in.get(pool, {}) if claims_known else {})
    lost = [each for each in cluster.unplaced.get(CLAIM, {}).values() if isinstance(each, ClaimRecord)]
    # In a live cluster such a claim is merely on its way. In a dump it shows that only some namespaces were saved.
    unsaved = (
        cluster.from_dump
        and claims_known
        and any(
            claim not in cluster.claims and not claim.endswith("/") for pod in pods if pod.bound for claim in pod.claims
        )
    )
    # Claims alone say which devices are idle. Only a live cluster is held to knowing the room beside them too.
    complete = claims_known and not unsaved and (cluster.from_dump or POD not in cluster.unreadable)
    vendors = {each.type.vendor for given in cluster.slices_on[name].values() for each in given.devices}
    labelled = {vendor: kinds.schemes.card(node.labels, vendor).type for vendor in vendors} if node else {}
    view = dra.view(labelled, complete and node is not None and not any(claim.allocated for claim in lost))
    if unsaved:
        view.findings.append(findings.claims_not_saved(name))
    return view


def _slot(name: str, node: NodeRecord, pods: Iterable[PodRecord]) -> Slot:
    cpu, memory, jobs = node.allocatable.cpu_milli, node.allocatable.memory_bytes, node.max_pods
    for pod in pods:
        if pod.bound:
            cpu -= pod.cpu_milli
            memory -= pod.memory_bytes
            jobs -= 1
    return Slot(name=name, cpu_milli=cpu, memory_bytes=memory, jobs=jobs)


def _other_jobs(node: NodeRecord, slot: Slot, pods: Mapping[str, PodRecord], holders: list[Holder]) -> list[OtherJob]:
    """The pods that may leave GPUs stranded. Each changes the slot too when it comes or goes, so they add no event."""
    listed = {holder.id for holder in holders}
    others = [key for key, pod in pods.items() if pod.bound and not (pod.holder and pod.holder.id in listed)]
    largest: set[str] = set()
    if 2 * (slot.cpu_milli or 0) < node.allocatable.cpu_milli:
        largest.update(nlargest(_MOST_OTHER_JOBS, others, key=lambda key: (pods[key].cpu_milli, key)))
    if 2 * (slot.memory_bytes or 0) < node.allocatable.memory_bytes:
        largest.update(nlargest(_MOST_OTHER_JOBS, others, key=lambda key: (pods[key].memory_bytes, key)))
    return [
        OtherJob(workload=key, cpu_milli=pods[key].cpu_milli, memory_bytes=pods[key].memory_bytes)
        for key in sorted(largest)
    ]


class _Units:
    """Turns pods' requests into units of the node's devices. They differ only for Neuron's other names."""

    def __init__(self, devices: list[Device], cores_per_neuron: int) -> None:
        self._ids = {device.id for device in devices}
        self._neuron = next((name for name in (NEURON, NEURON_DEVICE) if name in self._ids), None)
        self._per_device = cores_per_neuron
        self._cores = 0

    def knows(self, resource: str) -> bool:
        return resource in self._ids or bool(self._neuron and resource in (NEURON, NEURON_DEVICE, NEURON_CORE))

    def of(self, requests: dict[str, int]) -> dict[str, int]:
        if not self._neuron:
            return requests
        units = dict(requests)
        # Cores of several pods share a device, which is held once any of its cores is.
        before = -(-self._cores // self._per_device)
        self._cores += units.pop(NEURON_CORE, 0)
        count = -(-self._cores // self._per_device) - before + units.pop(NEURON, 0) + units.pop(NEURON_DEVICE, 0)
        return units | {self._neuron: count} if count else units


def _promise(pod: Holder, devices: list[Device], node: NodeRecord) -> Promise:
    return Promise(
        workload=pod.workload,
        priority=pod.priority,
        units=_Units(devices, node.cores_per_neuron).of(pod.units),
        cpu_milli=pod.cpu_milli,
        memory_bytes=pod.memory_bytes,
    )


def _holders(pods: list[PodRecord], dra: DraView, claims: Mapping[str, ClaimRecord], units: _Units) -> list[Holder]:
    """A claim's devices go to its pod. One that several pods share, or that has outlived its pod, holds them itself."""
    bound = [(pod.holder, pod.claims) for pod in pods if pod.bound and pod.holder]
    claimed: dict[str, dict[str, int]] = {}
    holders = []
    for key, devices in dra.held.items():
        users = [holder for holder, names in bound if key in names]
        if len(users) == 1:
            mine = claimed.setdefault(users[0].id, {})
            mine |= {device: mine.get(device, 0) + count for device, count in devices.items()}
        elif devices:
            holders.append(
                Holder(
                    id=claims[key].id,
                    workload=key,
                    user=users[0].user if users else None,
                    project=users[0].project if users else key.partition("/")[0],
                    units=devices,
                    backfill=bool(users) and all(user.backfill for user in users),
                    priority=max((user.priority for user in users), default=0),
                    phase="Shared" if users else "Allocated",
                    since=claims[key].since,
                )
            )
    for holder, _ in bound:
        taken = units.of(holder.units)
        if more := claimed.get(holder.id):
            taken = taken | {device: taken.get(device, 0) + count for device, count in more.items()}
        if taken or holder.backfill:
            holders.append(holder if taken is holder.units else holder.model_copy(update={"units": taken}))
    return holders
