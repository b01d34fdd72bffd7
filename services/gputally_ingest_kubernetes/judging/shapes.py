"""Between pods and the flags of `gputally fit`."""

from collections import Counter

import msgspec

from gputally import quantities
from gputally.facts import Resources as Smallest
from gputally.fit import JobShape
from gputally_core.fit.matching import Wanted
from gputally_ingest_kubernetes.devices.resources import NVIDIA
from gputally_ingest_kubernetes.judging.admission import Admitted, completed
from gputally_ingest_kubernetes.judging.context import Context
from gputally_ingest_kubernetes.judging.nodes.claims import new_claims
from gputally_ingest_kubernetes.judging.wording import quantity
from gputally_ingest_kubernetes.objects.pod_requests import DISK
from gputally_ingest_kubernetes.objects.policy_schema import LimitRange, PriorityClass
from gputally_ingest_kubernetes.objects.schema import Quantities
from gputally_ingest_kubernetes.objects.specs import Container, Resources, Spec
from gputally_ingest_kubernetes.records.kinds import POD
from gputally_ingest_kubernetes.records.optional_kinds import LIMIT_RANGE, PRIORITY_CLASS
from gputally_ingest_kubernetes.records.types import PodRecord
from gputally_ingest_kubernetes.records.waiting import waiting_job
from gputally_ingest_kubernetes.workloads.types import PodSet, Workload


def shape_of(context: Context, pods: Admitted) -> JobShape | None:
    """The shape that these pods would have in the list of waiting jobs. None if they want no GPU."""
    spec, cluster = pods.spec, context.cluster
    plain = {
        "containers": [{"resources": {"requests": {name: quantity(name, n) for name, n in pods.requests.items()}}}],
        "nodeSelector": spec.node_selector,
        "affinity": spec.affinity,
        "tolerations": spec.tolerations,
        "priority": spec.priority,
        "priorityClassName": spec.priority_class_name,
        "resourceClaims": spec.resource_claims,
    }
    record = context.kinds.by_name[POD].one(msgspec.json.encode({"metadata": {"name": "job"}, "spec": plain}))[2]
    named = (
        cluster.claims.get(f"{pods.pods.namespace}/{each.resource_claim_name}") for each in spec.resource_claims or ()
    )
    wants = [context.kinds.dra.wanted_by(devices)[0] for devices, _ in new_claims(context, pods.pods)]
    wants += [claim.wants for claim in named if claim]
    job = waiting_job(record, wants, cluster.served_by_dra) if isinstance(record, PodRecord) else None
    if job and DISK in pods.requests:
        return job.shape.model_copy(update={"disk": quantities.memory_text(pods.requests[DISK])})
    return job.shape if job else None


async def workload_of(
    context: Context, wanted: Wanted, namespace: str, copies: int, smallest: Smallest, *, with_limits: bool
) -> Workload:
    """A Job as `gputally place` writes it."""
    shape, requests = wanted.shape, Quantities()
    limits = [limit for each in context.every(LIMIT_RANGE, LimitRange, namespace) for limit in each.spec.limits or ()]
    defaults = {name for each in limits if each.type == "Container" for name in completed(each).default_request or ()}
    for name, given, least in (("cpu", shape.cpu, smallest.cpu_milli), ("memory", shape.memory, smallest.memory_bytes)):
        if given or name not in defaults:
            requests[name] = given or quantity(name, least)
    requests |= {DISK: shape.disk} if shape.disk else {}
    resource, selector = await _channel(context, wanted)
    resources = Resources(requests, (requests if with_limits else {}) | {resource: shape.gpus})
    spec = Spec([Container("main", resources=resources)], node_selector=selector)
    classes = context.every(PRIORITY_CLASS, PriorityClass) if shape.priority else []
    spec.priority_class_name = next((each.metadata.name for each in classes if each.value == shape.priority), None)
    return Workload("Job", namespace, "", {}, [PodSet("", namespace, copies, {}, spec)])


async def _channel(context: Context, wanted: Wanted) -> tuple[str, dict[str, str]]:
    """The resource through which most of the wanted GPUs are offered, and the label that names their model."""
    offers: Counter[str] = Counter()
    products = set()
    verdicts: dict[tuple[str, str | None], bool] = {}
    for node in list(context.cluster.nodes.values()):
        for device in node.devices:
            if (key := (device.label, device.resource)) not in verdicts:
                verdicts[key] = wanted.matches(device)
            if device.resource and verdicts[key]:
                offers[device.resource] += device.count
                products.add(node.labels.get(f"{device.resource}.product"))
        await context.pause()
    resource = wanted.shape.resource or max(offers, key=offers.__getitem__, default=NVIDIA)
    product = products.pop() if wanted.model and len(products) == 1 else None
    return resource, {f"{resource}.product": product} if product else {}
