"""ResourceQuotas, with their scopes. All of a job's pods, claims and objects count together."""

from collections import Counter

from gputally_core.wording import listed
from gputally_ingest_kubernetes.judging.admission import Admitted, check_limit
from gputally_ingest_kubernetes.judging.context import UNLIMITED, Context, StoppedError
from gputally_ingest_kubernetes.judging.nodes.claims import new_claims
from gputally_ingest_kubernetes.judging.nodes.volumes import class_name_of, own_claims
from gputally_ingest_kubernetes.judging.wording import amount_of, figure
from gputally_ingest_kubernetes.objects import policy_schema as policy
from gputally_ingest_kubernetes.objects.pod_requests import DISK
from gputally_ingest_kubernetes.objects.selectors import Requirement
from gputally_ingest_kubernetes.objects.specs import PodAffinity, Spec, VolumeClaimSpec, amounts
from gputally_ingest_kubernetes.records.optional_kinds import LIMIT_RANGE, QUOTA, VOLUME_CLAIM
from gputally_ingest_kubernetes.workloads.types import Workload

_COMPUTE = ("cpu", "memory")
_ALL_DEVICES = 32
"""What `allocationMode: All` is charged."""


def check_quotas(context: Context, workloads: list[Workload], admitted: list[Admitted]) -> int:
    """How many copies of the job the quotas have room for; at least one."""
    copies = UNLIMITED
    for namespace in dict.fromkeys(each.pods.namespace for each in admitted if not each.pods.pod_names):
        new = [each for each in admitted if each.pods.namespace == namespace and not each.pods.pod_names]
        objects = _objects(context, namespace, workloads, new)
        charges = []
        for quota in context.every(QUOTA, policy.ResourceQuota, namespace):
            scopes = [policy.Scope(name) for name in quota.spec.scopes or ()]
            scopes += (quota.spec.scope_selector and quota.spec.scope_selector.match_expressions) or ()
            charge = Counter() if scopes else objects.copy()
            for each in (each for each in new if all(_in_scope(context, scope, each) for scope in scopes)):
                _check_stated(context, quota, each)
                charge.update({name: amount * each.pods.count for name, amount in _charge(each).items()})
            charges.append((quota, charge))
        copies = min([copies, *(_room(context, quota, namespace, charge) for quota, charge in charges)])
    return copies


def _charge(pod: Admitted) -> dict[str, int]:
    """`limits.nvidia.com/gpu` and `nvidia.com/gpu` are accepted in a quota, but never charged."""
    charge = {"pods": 1, "count/pods": 1} | {f"requests.{name}": amount for name, amount in pod.requests.items()}
    charge |= {name: amount for name, amount in pod.requests.items() if "/" not in name}
    return charge | {f"limits.{name}": amount for name, amount in pod.limits.items() if name in (*_COMPUTE, DISK)}


def _objects(context: Context, namespace: str, workloads: list[Workload], pods: list[Admitted]) -> Counter[str]:
    charge: Counter[str] = Counter()
    for workload in workloads:
        charge.update(workload.objects if workload.namespace == namespace else {})
    existing = context.cluster.policies.within(VOLUME_CLAIM, namespace)
    volumes: list[tuple[VolumeClaimSpec, int]] = [
        (claim.spec, 1)
        for name, claim in context.file.objects.get(VOLUME_CLAIM, {}).get(namespace, {}).items()
        if name not in existing and isinstance(claim, policy.PersistentVolumeClaim)
    ]
    volumes += [(claim, each.pods.count) for each in pods for claim in own_claims(each.pods)]
    for claim, count in volumes:
        _check_size(context, namespace, claim)
        charge["count/persistentvolumeclaims"] += count
        for prefix in ("", f"{class_name_of(context, claim)}.storageclass.storage.k8s.io/"):
            charge.update({f"{prefix}persistentvolumeclaims": count, f"{prefix}requests.storage": count * claim.size})
    for devices, count in (claim for each in pods for claim in new_claims(context, each.pods)):
        charge["count/resourceclaims.resource.k8s.io"] += count
        for request in devices.requests or ():
            most: Counter[str] = Counter()
            for one in request.first_available or [request.exactly or request]:
                units = _ALL_DEVICES if one.allocation_mode == "All" else one.count or 1
                most |= {f"{one.device_class_name}.deviceclass.resource.k8s.io/devices": count * units}
                served = context.cluster.classes.get(one.device_class_name or "")
                if served and served.extended_resource:
                    most |= {f"requests.{served.extended_resource}": count * units}
            charge.update(most)
    return charge


def _check_size(context: Context, namespace: str, claim: VolumeClaimSpec) -> None:
    for each in context.every(LIMIT_RANGE, policy.LimitRange, namespace):
        for limit in (limit for limit in each.spec.limits or () if limit.type == VOLUME_CLAIM):
            where, size = f"the LimitRange {each.metadata.name} of {namespace}", {"storage": claim.size}
            check_limit(where, limit, "a volume claim", size, size)


def _in_scope(context: Context, scope: policy.Scope, pod: Admitted) -> bool:
    spec, name = pod.spec, scope.scope_name
    if name in ("Terminating", "NotTerminating"):
        return (spec.active_deadline_seconds is not None) == (name == "Terminating")
    if name in ("BestEffort", "NotBestEffort"):
        given = filter(None, (spec.resources, *(each.resources for each in spec.all_containers)))
        asks = any(amounts(side).get(r) for each in given for side in (each.requests, each.limits) for r in _COMPUTE)
        return asks == (name == "NotBestEffort")
    if name == "PriorityClass" and scope.operator in ("In", "NotIn", "Exists", "DoesNotExist"):
        return Requirement(name, scope.operator, tuple(scope.values or ())).accepts(spec.priority_class_name or None)
    if name == "CrossNamespacePodAffinity":
        return _crosses_namespaces(spec)
    if name != "VolumeAttributesClass":
        context.doubt(f"A ResourceQuota has the scope {name[:63]}, which was not checked")
    return False


def _crosses_namespaces(spec: Spec) -> bool:
    rules = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    return any(_names_namespaces(rule) for rule in rules if rule)


def _names_namespaces(rule: PodAffinity) -> bool:
    terms = [*(rule.required or ()), *(each.pod_affinity_term for each in rule.preferred or ())]
    return any(term.namespaces or term.namespace_selector for term in terms)


def _check_stated(context: Context, quota: policy.ResourceQuota, pod: Admitted) -> None:
    """A quota on CPU or memory makes every container state them, unless the pod as a whole does."""
    if (whole := pod.spec.resources) and (whole.requests or whole.limits):
        return
    counted = [name for name in quota.status.hard or quota.spec.hard or () if name.rpartition(".")[2] in _COMPUTE]
    for container in pod.spec.all_containers:
        missing = set()
        for name in (name for name in counted if "/" not in name):
            side, resource = "limits" if name.startswith("limits.") else "requests", name.rpartition(".")[2]
            if resource not in (getattr(container.resources, side, None) or ()):
                missing.add(f"{side}.{resource}")
        if missing:
            rule = f"The ResourceQuota {quota.metadata.name} of {pod.pods.namespace} makes every container state"
            message = f"{rule} {listed(sorted(missing))}, and the container {context.shown(container.name)} does not"
            raise StoppedError("refused", message)


def _room(context: Context, quota: policy.ResourceQuota, namespace: str, charge: Counter[str]) -> int:
    copies, used = UNLIMITED, amounts(quota.status.used)
    hard = amounts(quota.status.hard or quota.spec.hard)
    for name in sorted((name for name in hard if charge[name]), key=lambda name: "/" not in name):
        if name not in used:
            context.doubt(f"The ResourceQuota {quota.metadata.name} does not say yet how much of it is in use")
        left = hard[name] - used.get(name, 0)
        copies = min(copies, left // charge[name])
        if copies < 1:
            resource = (
                "storage" if name.endswith(".storage") else name.removeprefix("requests.").removeprefix("limits.")
            )
            allowed = amount_of(resource, hard[name]) + (" in limits" if name.startswith("limits.") else "")
            state = "" if charge[name] > hard[name] else f" and is using {figure(resource, used.get(name, 0))}"
            needs = f"this job needs {figure(resource, charge[name])}{'' if state else ', so it can never start'}"
            message = (
                f"The namespace {namespace} may use {allowed}{state}; {needs} (ResourceQuota {quota.metadata.name})"
            )
            raise StoppedError("quota", message, passing=charge[name] <= hard[name])
    return copies
