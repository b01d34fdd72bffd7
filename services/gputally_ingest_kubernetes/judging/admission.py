"""What the API server does to a pod before it stores it: defaults, validation and LimitRanges."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

from msgspec.structs import replace as changed

from gputally import quantities
from gputally_ingest_kubernetes.judging.context import Context, StoppedError
from gputally_ingest_kubernetes.judging.wording import amount_of, quantity
from gputally_ingest_kubernetes.objects import policy_schema as policy
from gputally_ingest_kubernetes.objects import schema
from gputally_ingest_kubernetes.objects.pod_requests import DISK, RequestAdder
from gputally_ingest_kubernetes.objects.specs import Amounts, Container, Resources, Spec, Toleration, amounts
from gputally_ingest_kubernetes.records.optional_kinds import LIMIT_RANGE, NAMESPACE, PRIORITY_CLASS, RUNTIME_CLASS
from gputally_ingest_kubernetes.workloads.types import PodSet

_ADDER = RequestAdder(lambda name: True)
_MANAGED = ("cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "kubernetes.azure.com/cluster")
"""Labels of clusters that run the admission plugin ExtendedResourceToleration."""
_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_NO_RESOURCES = Resources()


@dataclass(frozen=True)
class Admitted:
    """Pods as the scheduler would see them."""

    pods: PodSet
    requests: Amounts
    limits: Amounts

    @property
    def spec(self) -> Spec:
        return self.pods.spec

    def with_spec(self, spec: Spec) -> "Admitted":
        return replace(self, pods=replace(self.pods, spec=spec))


def admit(context: Context, pods: PodSet) -> Admitted:
    spec = changed(pods.spec)
    if not pods.pod_names:
        _check_namespace(context, pods)
        ranges = [
            (f"the LimitRange {each.metadata.name} of {pods.namespace}", completed(limit))
            for each in context.every(LIMIT_RANGE, policy.LimitRange, pods.namespace)
            for limit in each.spec.limits or ()
        ]
        spec.containers = [_with_defaults(context, each, ranges) for each in spec.containers]
        spec.init_containers = [_with_defaults(context, each, ranges) for each in spec.init_containers or ()]
        _add_priority(context, spec)
        _add_runtime(context, spec)
        for where, limit in ranges:
            for who, requests, limits in _subjects(context, spec, limit.type):
                check_limit(where, limit, who, requests, limits)
    admitted = as_written(replace(pods, spec=spec))
    if not pods.pod_names and any(label in host.labels for host in context.hosts[:50] for label in _MANAGED):
        extended = [name for name in admitted.requests if "/" in name]
        spec.tolerations = [
            *(spec.tolerations or ()),
            *(Toleration(key, "Exists", None, "NoSchedule") for key in extended),
        ]
    return admitted


def as_written(pods: PodSet) -> Admitted:
    limits, overhead = _total(pods.spec, limits=True), amounts(pods.spec.overhead)
    requests = _total(pods.spec, limits=False)
    requests |= {name: requests.get(name, 0) + amount for name, amount in overhead.items()}
    return Admitted(
        pods,
        {name: amount for name, amount in requests.items() if amount},
        {name: amount + overhead.get(name, 0) for name, amount in limits.items() if amount},
    )


def _total(spec: Spec, *, limits: bool) -> Amounts:
    def side(given: Resources | None) -> schema.Requirements | None:
        return schema.Requirements(given.limits if limits else given.requests, given.limits) if given else None

    def sides(containers: list[Container] | None) -> list[schema.Container]:
        return [schema.Container(each.name, each.restart_policy, side(each.resources)) for each in containers or ()]

    plain = schema.PodSpec(sides(spec.containers), sides(spec.init_containers), resources=side(spec.resources))
    return _ADDER.total(schema.Pod(schema.Meta(), plain))


def _refused(message: str) -> StoppedError:
    return StoppedError("refused", message[0].upper() + message[1:])


def _check_namespace(context: Context, pods: PodSet) -> None:
    if not context.knows(NAMESPACE):
        context.unchecked[NAMESPACE] = None
        return
    if not (namespace := context.require(NAMESPACE, policy.Namespace, pods.namespace, reason="refused")):
        return
    if namespace.status and namespace.status.phase == "Terminating":
        raise _refused(f"The namespace {pods.namespace} is being deleted")
    if (level := (namespace.metadata.labels or {}).get(_POD_SECURITY)) in ("baseline", "restricted"):
        spec, rule = pods.spec, f"The namespace {pods.namespace} enforces the Pod Security level {level}"
        if spec.host_network or spec.ports or any(volume.host_path for volume in spec.volumes or ()):
            raise _refused(f"{rule}, which allows no hostNetwork, hostPort or hostPath")
        (context.doubt if level == "restricted" else context.caveat)(f"{rule}; securityContext was not checked")


def completed(limit: policy.Limit) -> policy.Limit:
    """A maximum becomes the default limit, even for GPUs and for a container that asks for none."""
    if limit.type != "Container":
        return limit
    default = (limit.max or {}) | (limit.default or {})
    return changed(limit, default=default, default_request=(limit.min or {}) | default | (limit.default_request or {}))


def _with_defaults(context: Context, container: Container, ranges: list[tuple[str, policy.Limit]]) -> Container:
    given, who = container.resources or _NO_RESOURCES, f"the container {context.shown(container.name)}"
    limits = dict(given.limits or {})
    requests = limits | (given.requests or {})
    stated, origins = (set(requests), set(limits)), {}
    for where, limit in (each for each in ranges if each[1].type == "Container"):
        for own, target, defaults in zip(
            stated, (requests, limits), (limit.default_request, limit.default), strict=True
        ):
            for name, value in (defaults or {}).items():
                if name in own:
                    continue
                if amounts({name: target.setdefault(name, value)}) != amounts({name: value}):
                    context.doubt(f"Several LimitRanges give a default for {name}, and any of them may win")
                origins[name] = f" (the default of {where})"
                if target is requests and (amount := amounts({name: value})[name]):
                    context.caveat(f"A default of {amount_of(name, amount)} is added to {who} by {where}")
    caps = amounts(limits)
    for name, amount in amounts(requests).items():
        if "/" not in name and name not in ("cpu", "memory", DISK) and not name.startswith("hugepages-"):
            hint = "; a GPU has a name such as nvidia.com/gpu" if "gpu" in name.lower() else ""
            raise _refused(f"Kubernetes has no resource named {name[:63]}{hint}")
        asked = f"{who} requests {amount_of(name, amount)}"
        if "/" in name and quantities.milli(requests[name]) % 1000 and amount < 2**40:
            raise _refused(f"{who} asks for a fraction of {name}, which must be a whole number")
        if ("/" in name or name.startswith("hugepages-")) and caps.get(name) != amount:
            raise _refused(f"{asked}, so it needs a limit of the same: set limits.{name} to {quantity(name, amount)}")
        if amount > caps.get(name, amount):
            raise _refused(f"{asked}, above its limit of {amount_of(name, caps[name])}{origins.get(name, '')}")
    return changed(container, resources=Resources(requests, limits))


def _add_priority(context: Context, spec: Spec) -> None:
    if spec.priority_class_name:
        found = context.require(PRIORITY_CLASS, policy.PriorityClass, spec.priority_class_name, reason="refused")
    else:
        defaults = (each for each in context.every(PRIORITY_CLASS, policy.PriorityClass) if each.global_default)
        found = min(defaults, key=lambda each: each.value, default=None)
    value = found.value if found else 0
    if spec.priority not in (None, value) and context.knows(PRIORITY_CLASS):
        raise _refused("A pod may not set its own priority: use priorityClassName")
    if found:
        spec.priority, spec.priority_class_name = value, found.metadata.name


def _add_runtime(context: Context, spec: Spec) -> None:
    name = spec.runtime_class_name
    if not name or not (found := context.require(RUNTIME_CLASS, policy.RuntimeClass, name, reason="refused")):
        return
    selector, own = found.scheduling.node_selector or {}, spec.node_selector or {}
    if key := next((key for key, value in selector.items() if own.get(key, value) != value), None):
        raise _refused(f"Its nodeSelector contradicts the RuntimeClass {name}, which selects {key}={selector[key]}")
    spec.node_selector, spec.overhead = own | selector, found.overhead.pod_fixed
    spec.tolerations = [*(spec.tolerations or ()), *(found.scheduling.tolerations or ())]
    added = [amount_of(resource, amount) for resource, amount in amounts(spec.overhead).items()]
    if added := added + [f"the selector {key}={value}" for key, value in selector.items()]:
        context.caveat(f"The RuntimeClass {name} adds to each pod: {', '.join(added)}")


def _subjects(context: Context, spec: Spec, sort: str) -> Iterator[tuple[str, Amounts, Amounts]]:
    if sort == "Pod":
        yield "the pod", _total(spec, limits=False), _total(spec, limits=True)
    for each in spec.all_containers if sort == "Container" else ():
        given = each.resources or _NO_RESOURCES
        yield f"the container {context.shown(each.name)}", amounts(given.requests), amounts(given.limits)


def check_limit(where: str, limit: policy.Limit, who: str, requests: Amounts, limits: Amounts) -> None:
    for name, least in amounts(limit.min).items():
        if name not in requests or min(requests[name], limits.get(name, least)) < least:
            raise _refused(f"{where} wants {who} to request at least {amount_of(name, least)}")
    for name, most in amounts(limit.max).items():
        if name not in limits:
            raise _refused(f"{where} wants {who} to have a limit for {name}, of at most {amount_of(name, most)}")
        if (asked := max(limits[name], requests.get(name, 0))) > most:
            raise _refused(f"{where} allows at most {amount_of(name, most)}, and {who} has {amount_of(name, asked)}")
    for name, given in (limit.max_limit_request_ratio or {}).items():
        ratio = Fraction(quantities.milli(given), 1000)
        if not (requests.get(name) and limits.get(name)) or limits[name] > ratio * requests[name]:
            raise _refused(f"{where} wants the {name} limit of {who} to be at most {float(ratio):g} times its request")
