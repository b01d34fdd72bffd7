"""Which of a node's devices each pod and claim holds."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gputally.facts import Device, Holder, Promise
from gputally_ingest_kubernetes.devices.hami import Share
from gputally_ingest_kubernetes.devices.resources import NEURON, NEURON_CORE, NEURON_DEVICE
from gputally_ingest_kubernetes.devices.splitting import part_id
from gputally_ingest_kubernetes.facts.dra_devices import DraView
from gputally_ingest_kubernetes.records.types import ClaimRecord, PodRecord


class RequestMapper:
    """Turns the requests of one node's pods, in turn, from resource names into device ids."""

    def __init__(self, devices: list[Device], cores_per_neuron: int) -> None:
        self._resources = {device.resource for device in devices}
        self._parts: dict[str, list[Device]] = {}
        for device in devices:
            if device.resource and device.id != device.resource:
                self._parts[device.resource] = [each for each in devices if each.resource == device.resource]
        self._taken: Counter[str] = Counter()
        self._neuron = next((name for name in (NEURON, NEURON_DEVICE) if name in self._resources), None)
        self._per_device = cores_per_neuron
        self._cores = 0

    def knows(self, resource: str) -> bool:
        return resource in self._resources or bool(self._neuron and resource in (NEURON, NEURON_DEVICE, NEURON_CORE))

    def units(self, requests: dict[str, int], shares: Sequence[Share] = ()) -> dict[str, int]:
        if self._neuron:
            requests = self._neuron_devices(self._neuron, requests)
        if not self._parts:
            return requests
        units: Counter[str] = Counter()
        for resource, count in requests.items():
            units.update(self._spread(resource, count, shares) if resource in self._parts else {resource: count})
        return dict(units)

    def _spread(self, resource: str, count: int, shares: Sequence[Share]) -> Counter[str]:
        """On the cards that the pod names. Where it names none, on the first that have room."""
        parts = self._parts[resource]
        ids = {part.id for part in parts}
        units = Counter([each for share in shares if (each := part_id(resource, share.card)) in ids][:count])
        for healthy_only in (True, False):
            for part in parts:
                room = part.count - self._taken[part.id] - units[part.id] - healthy_only * sum(part.faults.values())
                units[part.id] += max(0, min(room, count - units.total()))
        units[parts[0].id] += count - units.total()
        self._taken.update(units)
        return +units

    def _neuron_devices(self, neuron: str, requests: dict[str, int]) -> dict[str, int]:
        """Cores of several pods share a device, which is held once any of its cores is."""
        units = dict(requests)
        before = -(-self._cores // self._per_device)
        self._cores += units.pop(NEURON_CORE, 0)
        count = -(-self._cores // self._per_device) - before + units.pop(NEURON, 0) + units.pop(NEURON_DEVICE, 0)
        return units | {neuron: count} if count else units


def promise(pod: Holder, mapper: RequestMapper) -> Promise:
    return Promise(
        workload=pod.workload,
        priority=pod.priority,
        units=mapper.units(pod.units),
        cpu_milli=pod.cpu_milli,
        memory_bytes=pod.memory_bytes,
    )


def holders_of(
    pods: list[PodRecord], dra: DraView, claims: Mapping[str, ClaimRecord], mapper: RequestMapper
) -> list[Holder]:
    """A claim's devices go to its pod. One that several pods share, or that has outlived its pod, holds them itself."""
    bound = [(pod.holder, pod) for pod in pods if pod.bound and pod.holder]
    claimed: dict[str, dict[str, int]] = {}
    found = []
    for key, devices in dra.held.items():
        users = [holder for holder, pod in bound if key in pod.claims]
        if len(users) == 1:
            mine = claimed.setdefault(users[0].id, {})
            mine |= {device: mine.get(device, 0) + count for device, count in devices.items()}
        elif devices:
            found.append(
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
    # Pods that name their cards go first, so that the others are put on what is left.
    for holder, pod in sorted(bound, key=lambda each: not each[1].shares):
        taken = mapper.units(holder.units, pod.shares)
        if more := claimed.get(holder.id):
            taken = taken | {device: taken.get(device, 0) + count for device, count in more.items()}
        if taken or holder.backfill:
            found.append(holder if taken is holder.units else holder.model_copy(update={"units": taken}))
    return found
