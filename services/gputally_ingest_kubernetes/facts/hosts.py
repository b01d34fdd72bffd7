"""Each node as the scheduler sees it, GPUs or none. It is kept up to date, so that a question adds nothing up."""

from functools import lru_cache
from typing import NamedTuple

from gputally.facts import Device, NodeFacts, Taint
from gputally_ingest_kubernetes.devices.resources import NEURON, NEURON_CORE, NEURON_DEVICE
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.objects.pod_requests import DISK, add_to
from gputally_ingest_kubernetes.objects.specs import Amounts
from gputally_ingest_kubernetes.records.types import NodeRecord, PodRecord

PODS = "pods"


class DraUnit(NamedTuple):
    device: Device
    attributes: dict[str, str]
    held: bool


class Host(NamedTuple):
    """Never changed, so a question may hold it while the cluster moves on."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    blocked: str | None
    doubtful: bool
    """What is in use there is not known in full."""
    size: Amounts
    free: Amounts
    backfill: Amounts
    promised: tuple[tuple[int, Amounts], ...]
    """Each nominated pod's priority and needs."""
    most_per_pod: Amounts
    models: tuple[str, ...]
    units: tuple[DraUnit, ...]
    counters: Amounts


def needs_of(pod: PodRecord) -> Amounts:
    needs = {"cpu": pod.cpu_milli, "memory": pod.memory_bytes, DISK: pod.disk_bytes, PODS: 1}
    return needs | _extended_needs(pod)


def _extended_needs(pod: PodRecord) -> Amounts:
    units = pod.holder.units if pod.holder else {}
    return dict(pod.detail.others) | units if pod.detail and pod.detail.others else units


def host_of(cluster: Cluster, name: str, node: NodeRecord, facts: NodeFacts | None) -> Host:
    cpu = memory = disk = count = 0
    used: Amounts = {}
    backfill: Amounts = {}
    promised = []
    malformed = bool(node.fault)
    for pod in cluster.pods_on.get(name, {}).values():
        if pod.fault:
            malformed = True
        if not pod.bound:
            promised += [(pod.holder.priority, needs_of(pod))] if pod.holder else []
            continue
        cpu, memory, disk, count = cpu + pod.cpu_milli, memory + pod.memory_bytes, disk + pod.disk_bytes, count + 1
        if pod.holder or (pod.detail and pod.detail.others):
            add_to(used, _extended_needs(pod))
            if pod.holder and pod.holder.backfill:
                add_to(backfill, needs_of(pod))
    used |= {"cpu": cpu, "memory": memory, DISK: disk, PODS: count}
    if NEURON_CORE in node.amounts:
        whole = used.get(NEURON, 0) + used.get(NEURON_DEVICE, 0)
        used[NEURON_CORE] = used.get(NEURON_CORE, 0) + whole * node.cores_per_neuron
    free = {resource: amount - used.get(resource, 0) for resource, amount in node.amounts.items()}
    devices = facts.devices if facts else []
    held: Amounts = {}
    for holder in facts.holders if facts else ():
        add_to(held, holder.units)
    # The devices know more than the requests: claims on the same cards, and shares of cards that are full.
    idle: Amounts = {}
    most: Amounts = {}
    for device in devices:
        if device.resource:
            left = device.count - held.get(device.id, 0) - sum((device.faults | device.exhausted).values())
            idle[device.resource] = idle.get(device.resource, 0) + max(0, left)
            if device.most_per_job:
                most[device.resource] = most.get(device.resource, 0) + min(max(0, left), device.most_per_job)
    free |= {resource: min(free.get(resource, 0), left) for resource, left in idle.items()}
    return Host(
        name=name,
        labels=node.all_labels,
        taints=_taints(tuple((taint.key, taint.value, taint.effect) for taint in node.taints)),
        blocked=node.blocked if node.ready else "not_ready",
        doubtful=malformed or _is_doubtful(facts),
        size=node.amounts,
        free=free,
        backfill=backfill,
        promised=tuple(promised),
        most_per_pod=most,
        models=tuple(dict.fromkeys(device.label for device in devices)),
        units=_dra_units(cluster, name, devices, held) if name in cluster.slices_on else (),
        counters=facts.counters if facts else {},
    )


@lru_cache(maxsize=1024)
def _taints(taints: tuple[tuple[str, str, str], ...]) -> tuple[Taint, ...]:
    """Nodes with the same taints share one tuple, so that a job is held against it once."""
    return tuple(Taint(key=key, value=value, effect=effect) for key, value, effect in taints)


def _is_doubtful(facts: NodeFacts | None) -> bool:
    return facts is not None and (facts.unreadable or not all(device.usage_known for device in facts.devices))


def _dra_units(cluster: Cluster, name: str, devices: list[Device], held: Amounts) -> tuple[DraUnit, ...]:
    slices = sorted(cluster.slices_on[name].values(), key=lambda each: each.generation)
    attributes = {"/".join((*each.pool, device.name)): device.attributes for each in slices for device in each.devices}
    return tuple(DraUnit(each, attributes.get(each.id, {}), each.id in held) for each in devices if each.driver)
