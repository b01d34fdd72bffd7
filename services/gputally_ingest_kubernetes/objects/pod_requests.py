"""What a pod takes of its node, by the scheduler's own arithmetic."""

from collections.abc import Callable
from functools import lru_cache

import msgspec

from gputally import quantities
from gputally_ingest_kubernetes.objects.schema import (
    Condition,
    Container,
    ContainerStatus,
    Pod,
    PodStatus,
    Quantities,
    Requirements,
)

Requests = dict[str, int]
"""Millicores of `cpu`, bytes of `memory` and disk, and units of each GPU resource."""

_CONDITIONS = msgspec.json.Decoder(list[Condition] | None)
_NO_STATUS = PodStatus()
_NO_REQUIREMENTS = Requirements()
DISK = "ephemeral-storage"
_POD_LEVEL = ("cpu", "memory")


def conditions_of(status: PodStatus) -> list[Condition]:
    return _CONDITIONS.decode(status.conditions) or []


class RequestAdder:
    def __init__(self, is_gpu: Callable[[str], object]) -> None:
        self._is_gpu = is_gpu
        # The pods of one workload spell their requests alike.
        self._parsed = lru_cache(maxsize=4096)(self._parse)

    def total(self, pod: Pod) -> Requests:
        spec, status = pod.spec, pod.status or _NO_STATUS
        total: Requests = {}
        for container in spec.containers:
            asked = self._of_container(container, status.container_statuses, status)
            total = add_to(total, asked) if total else asked.copy()
        if spec.init_containers:
            sidecars: Requests = {}
            peak: Requests = {}
            for container in spec.init_containers:
                if container.restart_policy == "Always":
                    add_to(sidecars, self._of_container(container, status.init_container_statuses, status))
                else:
                    _raise(peak, add_to(dict(sidecars), self._of_container(container, None, status)))
            _raise(add_to(total, sidecars), peak)
        for claimed in status.node_allocatable_resource_claim_statuses or ():
            add_to(total, self._amounts(claimed.resources))
            for each in (*(claimed.mapping or ()), *(claimed.overhead or ())):
                for amount in (each.quantity, each.per_pod, *[each.per_container] * len(claimed.containers or ())):
                    add_to(total, self._amounts({each.name: amount}))
        if not (spec.overhead or spec.resources):
            return total
        overhead = self._amounts(spec.overhead)
        if spec.resources:
            # A pod-level limit stands in for the request only where no container asks, as the API server has it.
            limits = {name: n for name, n in self._amounts(spec.resources.limits).items() if name not in total}
            asked = limits | self._amounts(spec.resources.requests)
            if status.resources:
                # The pod's status includes its overhead.
                gross = add_to(dict(asked), overhead)
                held = self._resized(gross, status.resources.requests, status.allocated_resources, status)
                asked = {name: max(0, held[name] - overhead.get(name, 0)) for name in held}
            total |= {name: asked[name] for name in _POD_LEVEL if name in asked}
        return add_to(total, overhead)

    def _of_container(self, container: Container, states: list[ContainerStatus] | None, status: PodStatus) -> Requests:
        given = container.resources or _NO_REQUIREMENTS
        # The API server copies a limit to a missing request; a file written by hand has not been through it.
        asked = given.requests or given.limits
        if asked and given.limits and not given.limits.keys() <= asked.keys():
            asked = given.limits | asked
        for state in states or ():
            if state.name == container.name and state.resources is not None:
                granted, allocated = state.resources.requests, state.allocated_resources
                if granted != asked or (allocated and allocated != asked):
                    return self._resized(self._amounts(asked), granted, allocated, status)
        return self._amounts(asked)

    def _resized(
        self, asked: Requests, granted: Quantities | None, allocated: Quantities | None, status: PodStatus
    ) -> Requests:
        """While a pod is being resized it takes the larger size, unless the kubelet has refused the new one."""
        held = _raise(dict(self._amounts(granted)), self._amounts(allocated))
        if all(held.get(name, 0) >= amount for name, amount in asked.items()):
            return held
        refused = status.resize == "Infeasible" or any(
            each.type == "PodResizePending" and each.reason == "Infeasible" for each in conditions_of(status)
        )
        # Only CPU and memory can be resized, so the GPUs stay held even if the status leaves them out.
        return _raise(held, {name: n for name, n in asked.items() if name not in _POD_LEVEL} if refused else asked)

    def _amounts(self, given: Quantities | None) -> Requests:
        """Shared between pods: never change it."""
        return self._parsed(*given.items()) if given else {}

    def _parse(self, *given: tuple[str, str | int | float]) -> Requests:
        return {
            name: quantities.milli(quantity) if name == "cpu" else quantities.whole(quantity)
            for name, quantity in given
            if name in _POD_LEVEL or name == DISK or self._is_gpu(name)
        }


def add_to(total: Requests, more: Requests) -> Requests:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise(total: Requests, floor: Requests) -> Requests:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
    return total
