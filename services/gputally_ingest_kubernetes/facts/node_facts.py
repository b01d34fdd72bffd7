"""Puts one node's records together as facts."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import nlargest

from gputally.facts import Device, Holder, NodeFacts, OtherJob, Slot
from gputally.findings import Finding
from gputally_ingest_kubernetes.devices.hami import exhausted
from gputally_ingest_kubernetes.devices.uncounted import may_be_gpu_of
from gputally_ingest_kubernetes.facts import findings
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.facts.dra_devices import DraNode, DraView
from gputally_ingest_kubernetes.facts.holders import RequestMapper, holders_of, promise
from gputally_ingest_kubernetes.facts.plugin_and_dra import count_once
from gputally_ingest_kubernetes.records.dra_objects import UNATTACHED
from gputally_ingest_kubernetes.records.kinds import CLAIM, NODE, POD, RULE, SLICE, Kinds
from gputally_ingest_kubernetes.records.types import ClaimRecord, NodeRecord, PodRecord

_REFUSALS_IN_A_ROW = 3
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
    # Most pods take only CPU and memory.
    notable = {key: pod for key, pod in pods.items() if pod.holder or pod.fault or pod.uncounted or pod.admission}
    listed = [pod for _, pod in sorted(notable.items()) if pod.holder]
    held = {resource for pod in listed if pod.bound and pod.holder for resource in pod.holder.units}
    uncounted = _uncounted(cluster, name, node)
    unread = {key: pod.uncounted for key, pod in notable.items() if pod.bound and pod.uncounted}
    if node and not (node.has_gpu_labels or node.devices or node.fault or has_slices or held or uncounted or unread):
        return None

    malformed = [(POD, key, pod.fault) for key, pod in notable.items() if pod.fault]
    devices = _plugin_devices(node, listed) if node else []
    if not cluster.knows_all(POD):
        devices = [device.model_copy(update={"usage_known": False}) for device in devices]
    raised: list[Finding] = list(node.findings) if node else []
    physical = node.physical_gpus if node else None
    dra = _dra(cluster, kinds, name, node, listed) if has_slices else DraView()
    if dra.devices and node:
        devices, physical, twice = count_once(name, node, devices, dra, held)
        raised += twice
    elif dra.devices:
        devices, physical = dra.devices, dra.physical_gpus
    if uncounted or unread:
        names = {resource for resources in unread.values() for resource in resources}
        doubted = {device.id for device in devices if any(may_be_gpu_of(each, device.vendor) for each in names)}
        devices = [each.model_copy(update={"usage_known": False}) if each.id in doubted else each for each in devices]
        raised.append(findings.uncounted_accelerator(name, uncounted, unread, bool(doubted)))
    if node and node.fault:
        malformed.append((NODE, name, node.fault))
    malformed += dra.malformed
    raised += dra.findings
    if malformed:
        raised.append(findings.malformed_on_node(name, sorted(malformed)))
    elif node and node.has_gpu_labels and not devices and not uncounted:
        raised.append(findings.no_device_plugin(name, node.labels, SLICE in cluster.unreadable))
    elif node:
        raised += _hardware_faults(cluster, name, node, dra, notable)
    if node is None:
        return NodeFacts(
            name=name,
            devices=devices,
            holders=holders_of(listed, dra, cluster.claims, RequestMapper(devices, 1)),
            slots=[Slot(name=name)],
            counters=dra.counters,
            unreadable=bool(malformed),
            physical_gpus=physical,
            findings=[*raised, findings.unattached_pool(name)] if name.startswith(UNATTACHED) else raised,
        )

    mapper = RequestMapper(devices, node.cores_per_neuron)
    for resource in sorted(resource for resource in held if not mapper.knows(resource)):
        devices += kinds.nodes.not_offered(name, node.labels, resource)
    holders, slot = holders_of(listed, dra, cluster.claims, mapper), _slot(name, node, pods.values())
    idle = sum(device.count for device in devices) > sum(sum(holder.units.values()) for holder in holders)
    return NodeFacts(
        name=name,
        devices=devices,
        holders=holders,
        other_jobs=_other_jobs(node, slot, pods, holders) if idle else [],
        slots=[slot],
        promises=[promise(pod.holder, mapper) for pod in listed if pod.holder and not pod.bound],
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
    lacking = exhausted(node.shared_cards, (share for pod in pods for share in pod.shares))
    return [
        device.model_copy(update={"exhausted": {reason: device.count}})
        if (reason := lacking.get(device.id.partition("#")[2]))
        else device
        for device in node.devices
    ]


def _uncounted(cluster: Cluster, name: str, node: NodeRecord | None) -> dict[str, int]:
    offered = dict(node.uncounted) if node else {}
    for each in cluster.slices_on.get(name, {}).values():
        if each.uncounted:
            offered[each.pool[0]] = offered.get(each.pool[0], 0) + each.uncounted
    return offered


def _hardware_faults(
    cluster: Cluster, name: str, node: NodeRecord, dra: DraView, pods: Mapping[str, PodRecord]
) -> Iterator[Finding]:
    countable = not (dra.findings or node.uncounted) and all(device.kind == "whole" for device in dra.devices)
    offered = node.offered_cards + len(dra.devices) if countable and node.offered_cards is not None else 0
    if node.expected_cards and 0 < offered < node.expected_cards:
        yield findings.gpus_missing(name, node.expected_cards, offered, [*node.devices, *dra.devices][0])
    since = cluster.last_admitted.get(name, 0)
    refused = {
        key: pod.admission.refusal
        for key, pod in pods.items()
        if pod.admission and pod.admission.refusal and pod.admission.created >= since
    }
    if len(refused) >= _REFUSALS_IN_A_ROW:
        yield findings.admission_failing(name, refused)


def _dra(cluster: Cluster, kinds: Kinds, name: str, node: NodeRecord | None, pods: list[PodRecord]) -> DraView:
    pools = sorted({each.pool for each in cluster.slices_on[name].values()})
    claims_known = CLAIM not in cluster.unreadable
    dra = DraNode(name, cluster)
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
    pods_suffice = POD not in cluster.partial if cluster.from_dump else POD not in cluster.unreadable
    complete = cluster.knows_all(CLAIM) and RULE not in cluster.partial and not unsaved and pods_suffice
    vendors = {each.type.vendor for given in cluster.slices_on[name].values() for each in given.devices}
    labelled = {vendor: kinds.schemes.card(node.labels, vendor).type for vendor in vendors} if node else {}
    view = dra.view(labelled, complete and node is not None and not any(claim.allocated for claim in lost))
    if unsaved:
        view.findings.append(findings.claims_not_saved(name))
    return view


def _slot(name: str, node: NodeRecord, pods: Iterable[PodRecord]) -> Slot:
    cpu, memory, jobs = node.allocatable.cpu_milli, node.allocatable.memory_bytes, node.max_pods
    disk = node.disk_bytes or 0
    for pod in pods:
        if pod.bound:
            cpu -= pod.cpu_milli
            memory -= pod.memory_bytes
            disk -= pod.disk_bytes
            jobs -= 1
    disk_bytes = None if node.disk_bytes is None else disk
    return Slot(name=name, cpu_milli=cpu, memory_bytes=memory, jobs=jobs, disk_bytes=disk_bytes)


def _other_jobs(node: NodeRecord, slot: Slot, pods: Mapping[str, PodRecord], holders: list[Holder]) -> list[OtherJob]:
    """The pods that may leave GPUs stranded. Each changes the slot too when it comes or goes, so they add no event."""
    short_of_cpu = 2 * (slot.cpu_milli or 0) < node.allocatable.cpu_milli
    short_of_memory = 2 * (slot.memory_bytes or 0) < node.allocatable.memory_bytes
    if not (short_of_cpu or short_of_memory):
        return []
    listed = {holder.id for holder in holders}
    others = [key for key, pod in pods.items() if pod.bound and not (pod.holder and pod.holder.id in listed)]
    largest: set[str] = set()
    if short_of_cpu:
        largest.update(nlargest(_MOST_OTHER_JOBS, others, key=lambda key: (pods[key].cpu_milli, key)))
    if short_of_memory:
        largest.update(nlargest(_MOST_OTHER_JOBS, others, key=lambda key: (pods[key].memory_bytes, key)))
    return [
        OtherJob(workload=key, cpu_milli=pods[key].cpu_milli, memory_bytes=pods[key].memory_bytes)
        for key in sorted(largest)
    ]
