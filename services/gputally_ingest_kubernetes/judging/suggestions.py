"""Small changes to a job that cannot start. Each is judged in full, and offered only if it would start."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace

from msgspec.structs import replace as changed

from gputally_core.wording import counted
from gputally_ingest_kubernetes.judging.context import Context
from gputally_ingest_kubernetes.judging.nodes.candidates import corrected
from gputally_ingest_kubernetes.judging.nodes.parts import Room
from gputally_ingest_kubernetes.judging.stages import Outcome, through_all
from gputally_ingest_kubernetes.objects.selectors import Requirement
from gputally_ingest_kubernetes.objects.specs import Resources, amounts
from gputally_ingest_kubernetes.workloads.types import PodSet, Workload

_MOST_MODELS = 3


class Suggester:
    """It changes only the job's largest set of pods."""

    def __init__(self, context: Context, workloads: list[Workload], pods: PodSet, reason: str) -> None:
        self._context = context
        self._workloads = workloads
        self._pods = pods
        self._reason = reason

    async def changes(self) -> AsyncIterator[tuple[str, Outcome]]:
        pods, context = self._pods, self._context
        several = sum(len(each.pod_sets) for each in self._workloads) > 1
        which = f" in {context.shown(pods.name)}" if several and pods.name else ""
        for key, value in self._other_selectors():
            selector = {k: v for k, v in (pods.spec.node_selector or {}).items() if k != key} | value
            if found := await self._try(replace(pods, spec=changed(pods.spec, node_selector=selector))):
                yield f"Select {', '.join(f'{k}={v}' for k, v in value.items())}{which}", found
                break
        if self._reason == "selector":
            return
        if most := await self._most(pods.count, lambda count: replace(pods, count=count)):
            yield f"Ask for {counted(most[0], 'pod')} instead of {pods.count:,}{which}", most[1]
        limits = amounts((pods.spec.containers[0].resources or Resources()).limits)
        for name in [name for name in limits if context.kinds.resources.named(name)][:1]:
            if most := await self._most(limits[name], _with_units(pods, name)):
                yield f"Ask for {most[0]} {name} instead of {limits[name]} in each pod{which}", most[1]

    def _other_selectors(self) -> Iterator[tuple[str, dict[str, str]]]:
        """A key of its nodeSelector, and what to put in its place: the right spelling, or another model."""
        room = Room(self._context, 0)
        for key, value in list((self._pods.spec.node_selector or {}).items())[:10]:
            labels = room.labels(key)
            if value not in labels and (fixed := corrected(room, Requirement(key, "In", (value,)))):
                yield key, {fixed.key: fixed.values[0]}
            if self._context.kinds.schemes.card({key: value}, None).product:
                for other in sorted(set(filter(None, labels)) - {value})[:_MOST_MODELS]:
                    yield key, {key: other}

    async def _most(self, asked: int, resized: Callable[[int], PodSet]) -> tuple[int, Outcome] | None:
        """The largest smaller number that would start. If 1 would not, none is tried."""
        best, low, high = None, 1, asked - 1
        while low <= high:
            number = (low + high + 1) // 2 if best else 1
            if found := await self._try(resized(number)):
                best, low = (number, found), number + 1
            else:
                high = number - 1
        return best

    async def _try(self, pods: PodSet) -> Outcome | None:
        context = self._context.afresh()
        workloads = [
            replace(workload, pod_sets=[pods if each is self._pods else each for each in workload.pod_sets])
            for workload in self._workloads
        ]
        outcome = await through_all(context, workloads, explain=False)
        return outcome if outcome.copies and not context.doubts else None


def _with_units(pods: PodSet, resource: str) -> Callable[[int], PodSet]:
    first, *others = pods.spec.containers
    given = first.resources or Resources()

    def resized(units: int) -> PodSet:
        resources = Resources((given.requests or {}) | {resource: units}, (given.limits or {}) | {resource: units})
        return replace(pods, spec=changed(pods.spec, containers=[changed(first, resources=resources), *others]))

    return resized
