"""Unbound pods that want GPUs, each with its shape and the scheduler's reason."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

import msgspec

from gputally import quantities
from gputally.base import UNKNOWN_MODEL
from gputally.demand import WaitingJob
from gputally.facts import Holder
from gputally.fit import JobShape
from gputally_ingest_kubernetes.devices.resources import MOST_UNITS, NEURON_CORE, GpuResources
from gputally_ingest_kubernetes.devices.schemes import Schemes, instance_type, number
from gputally_ingest_kubernetes.objects import schema
from gputally_ingest_kubernetes.objects.pod_requests import conditions_of
from gputally_ingest_kubernetes.objects.selectors import Alternatives
from gputally_ingest_kubernetes.objects.specs import Spec
from gputally_ingest_kubernetes.objects.taints import TaintSorter
from gputally_ingest_kubernetes.records.pod_details import labels_in
from gputally_ingest_kubernetes.records.types import Demand, PodRecord, Wait, moment

_AFFINITY = msgspec.json.Decoder(schema.Affinity | None)
_TOLERATIONS = msgspec.json.Decoder(list[schema.Toleration] | None)
_MOST_TOLERATIONS = 100
_LONGEST_NAME = 400
_LONGEST_REASON = 1000


class ShapeReader:
    def __init__(self, resources: GpuResources, schemes: Schemes, taints: TaintSorter) -> None:
        self._resources = resources
        self._schemes = schemes
        self._taints = taints
        self._placed = lru_cache(maxsize=1024)(self._placement)

    def wait(self, pod: schema.Pod, status: schema.PodStatus, asked: Holder) -> Wait:
        shape: dict[str, object] = {
            "cpu": quantities.cpu_text(asked.cpu_milli),
            "memory": quantities.memory_text(asked.memory_bytes),
            "priority": max(-(2**31), min(asked.priority, 2**31 - 1)),
            "backfill": asked.backfill,
        }
        shape |= self._placed(bytes(pod.spec.node_selector), bytes(pod.spec.affinity), bytes(pod.spec.tolerations))
        name = max(asked.units, key=asked.units.__getitem__, default="")
        terms = _node_terms(bytes(pod.spec.node_selector), bytes(pod.spec.affinity))
        demand = None if terms == ((),) else Demand(terms, name or None, asked.units.get(name, 0))
        if asked.units:
            shape |= {"gpus": asked.units[name], "resource": name[:_LONGEST_NAME]}
            if name == NEURON_CORE:
                # Nodes count Neuron devices, and the commonest have two cores.
                shape |= {"gpus": -(-asked.units[name] // 2), "resource": None, "vendor": "aws"}
            elif (resource := self._resources.named(name)) and resource.kind:
                shape["kind"] = resource.kind
        refusal = next((each for each in conditions_of(status) if each.type == "PodScheduled"), None)
        reason = refusal and (refusal.message or refusal.reason)
        since = moment(pod.metadata.creation_timestamp)
        return Wait(shape, since, reason[:_LONGEST_REASON] if reason else None, demand)

    def _placement(self, selector: bytes, affinity: bytes, tolerations: bytes) -> dict[str, object]:
        labels = labels_in(selector)
        shape: dict[str, object] = {}
        terms = _terms(_AFFINITY.decode(affinity))
        for each in _required(terms):
            values = [schema.text(value) for value in each.values or ()]
            if each.operator == "In" and len(values) == 1:
                labels.setdefault(each.key, values[0])
            elif each.operator == "Gt" and each.key == "nvidia.com/gpu.memory" and values and number(values[0]):
                shape["min_gpu_memory"] = (number(values[0]) or 0) // 1024
        named = self._model(labels)
        choices = [[named]] if named else [self._models(labels, term) for term in terms]
        if choices and all(choices):
            models, profiles = zip(*(model for choice in choices for model in choice), strict=True)
            shape["model"] = ",".join(dict.fromkeys(models))[:_LONGEST_NAME]
            if len(set(profiles)) == 1 and profiles[0]:
                shape["profile"] = profiles[0][:_LONGEST_NAME]
        if machine := instance_type(labels):
            shape["machine_type"] = machine[:_LONGEST_NAME]
        shape["toleration"] = sorted(set(self._tolerated(_TOLERATIONS.decode(tolerations) or [])))[:_MOST_TOLERATIONS]
        return shape

    def _model(self, labels: dict[str, str]) -> tuple[str, str | None] | None:
        """The model and profile that these labels stand for."""
        card = self._schemes.card(labels, None)
        if not card.product or card.type.model == UNKNOWN_MODEL:
            return None
        # Only a size that the selector itself names may narrow the shape.
        size = card.type.memory_gb
        sized = card.type.kind == "whole" and size and f"{size}G" in card.product.upper()
        return f"{card.type.model}-{size}GB" if sized else card.type.model, card.type.profile

    def _models(self, labels: dict[str, str], term: list[schema.Expression]) -> list[tuple[str, str | None]]:
        """Those among which a term of affinity chooses. Empty if it takes any."""
        for each in term:
            if each.operator == "In" and each.values:
                found = [self._model({each.key: schema.text(value)} | labels) for value in each.values]
                if all(found):
                    return list(filter(None, found))
        return []

    def _tolerated(self, tolerations: list[schema.Toleration]) -> Iterator[str]:
        """Only those of dedicating taints tell one shape from another."""
        for each in tolerations:
            value = schema.text(each.value)
            if not each.key:
                yield "*"
            elif self._taints.dedicates(each.key, value):
                yield (each.key if each.operator == "Exists" else f"{each.key}={value}")[:_LONGEST_NAME]


@lru_cache(maxsize=1024)
def _node_terms(selector: bytes, affinity: bytes) -> Alternatives:
    """Any node, if the API server would not have taken them as they are written."""
    try:
        spec = b'{"containers":[{}],"nodeSelector":%b,"affinity":%b}' % (selector, affinity)
        return msgspec.json.decode(spec, type=Spec).node_terms
    except ValueError:
        return ((),)


def _terms(affinity: schema.Affinity | None) -> list[list[schema.Expression]]:
    """The alternatives of a pod's required node affinity."""
    required = affinity and affinity.node_affinity and affinity.node_affinity.required
    return [term.match_expressions or [] for term in (required.node_selector_terms or () if required else ())]


def _required(terms: list[list[schema.Expression]]) -> list[schema.Expression]:
    """What every term demands."""
    return [each for each in terms[0] if all(each in term for term in terms)] if terms else []


def _vendor_in(name: str) -> str | None:
    return next((vendor for vendor in ("nvidia", "amd", "intel") if f"{vendor}.com" in name), None)


def waiting_job(
    pod: PodRecord, claims: Iterable[Mapping[str, int]], served_by_dra: Callable[[str], bool]
) -> WaitingJob | None:
    """`claims` gives the devices that each of its claims wants, by DeviceClass."""
    if pod.wait is None or pod.holder is None:
        return None
    shape = dict(pod.wait.shape)
    if isinstance(resource := shape.get("resource"), str) and served_by_dra(resource):
        shape |= {"resource": None, "vendor": _vendor_in(resource)}
    elif "gpus" not in shape:
        wants: dict[str, int] = {}
        for claim in claims:
            for device_class, count in claim.items():
                wants[device_class] = wants.get(device_class, 0) + count
        if not wants:
            return None
        device_class = max(wants, key=wants.__getitem__)
        shape["gpus"] = min(wants[device_class], MOST_UNITS)
        shape["kind"] = "partition" if device_class.startswith("mig") else "whole"
        shape["vendor"] = _vendor_in(device_class)
    return WaitingJob(
        id=pod.holder.id,
        shape=JobShape.model_validate(shape),
        since=pod.wait.since,
        reason=pod.wait.reason,
        workload=pod.holder.workload,
        user=pod.holder.user,
        project=pod.holder.project,
    )
