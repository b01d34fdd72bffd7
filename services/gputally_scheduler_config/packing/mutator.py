"""The admission rule that sends new pods to the packing scheduler."""

import json

from gputally.errors import InputError
from gputally.scheduling import SCHEDULER_NAME, Generated, MutatorOptions
from gputally_core.wording import listed
from gputally_scheduler_config import names
from gputally_scheduler_config.documents import Document, to_yaml
from gputally_scheduler_config.inventory import Inventory, Version, given_version
from gputally_scheduler_config.packing.manifests import LABELS

KEEP_LABEL = "gputally/keep-scheduler"

CREATE_ONLY_SINCE = Version(3, 23)
# An Assign for this release works on later ones too.
_ASSUMED_GATEKEEPER = Version(3, 21)
_ADMISSION = "admissionregistration.k8s.io"
_POLICY_APIS = ((Version(1, 36), "v1"), (Version(1, 34), "v1beta1"), (Version(1, 32), "v1alpha1"))
_METADATA = {"name": SCHEDULER_NAME, "labels": LABELS}
_SYSTEM_PREFIXES = ("kube-", "openshift-", "gke-managed-")
_SYSTEM_NAMESPACES = frozenset(
    {
        "openshift",
        "gatekeeper-system",
        "calico-system",
        "tigera-operator",
        "gmp-system",
        "istio-system",
        "cattle-system",
    }
)
# Beside what the cluster has today, so that the pods of tomorrow's node pool are taken too.
_GPU_RESOURCES = r"^(nvidia[.]com/(gpu|gpu[.]shared|mig-.+)|amd[.]com/(gpu|.px_nps.))$"
_COST_OF_ALL_PODS = (
    "Pods without GPUs are packed too. They fill the CPU and memory of GPU nodes that have no taint, which strands "
    f"GPUs, and no pod starts in these namespaces while {SCHEDULER_NAME} is down."
)


def chosen_namespaces(given: list[str]) -> list[str]:
    namespaces = list(dict.fromkeys(names.dns_label(name, "namespace") for name in given)) or ["default"]
    for name in namespaces:
        if name in _SYSTEM_NAMESPACES or name.startswith(_SYSTEM_PREFIXES):
            raise InputError(f"{name} is a system namespace: its pods must start even while {SCHEDULER_NAME} is down")
    return namespaces


def mutator(inventory: Inventory, options: MutatorOptions) -> Generated:
    namespaces = chosen_namespaces(options.namespace)
    required = []
    if options.label:
        key, value = names.label(options.label)
        required.append({"key": key, "operator": "Exists"} if value is None else _is_in(key, [value]))
    build = _assign if options.engine == "gatekeeper" else _policy
    documents, notes = build(inventory, options, namespaces, required)
    notes.append(
        f"It takes new pods in {listed(namespaces)}, even those that name another scheduler. Start {SCHEDULER_NAME} "
        "first, or they will wait; `gputally scheduler verify` tests both."
    )
    return Generated(source=inventory.source.name, text=to_yaml(*documents), notes=[*inventory.doubts(), *notes])


def _is_in(key: str, values: list[str]) -> Document:
    return {"key": key, "operator": "In", "values": values}


def _assign(
    inventory: Inventory, options: MutatorOptions, namespaces: list[str], required: list[Document]
) -> tuple[list[Document], list[str]]:
    pods: Document = {"groups": [""], "versions": ["v1"], "kinds": ["Pod"]}
    given = options.gatekeeper_version
    version = given_version(given, "Gatekeeper", "v3.23.0") if given else _ASSUMED_GATEKEEPER
    if version < Version(3, 10):
        raise InputError(f"Gatekeeper {version} has no stable Assign; use v3.10.0 or later")
    if version >= CREATE_ONLY_SINCE:
        pods["operations"] = ["CREATE"]
        notes = [
            f"This needs Gatekeeper {CREATE_ONLY_SINCE} or later, whose `applyTo.operations` keeps it from blocking "
            "updates to existing pods. An older one refuses that field: do not force it, but give `gatekeeper_version`."
        ]
    else:
        required = [*required, {"key": KEEP_LABEL, "operator": "DoesNotExist"}]
        commands = "; ".join(f"kubectl label pods --all -n {name} {KEEP_LABEL}=true" for name in namespaces)
        notes = [
            f"Gatekeeper before {CREATE_ONLY_SINCE} mutates updates too, which the API server then refuses, so "
            f"existing pods must be exempt. Run this just before and just after applying it: {commands}",
            "A pod that is created while Gatekeeper's webhook is down keeps its scheduler. It then cannot be updated, "
            "and its Job cannot finish, until you run that command again.",
        ]
    if not given:
        notes.append(
            f"This works on Gatekeeper {_ASSUMED_GATEKEEPER} and later. From {CREATE_ONLY_SINCE} on, a simpler Assign "
            "needs no such labels: give `gatekeeper_version`."
        )
    if options.label:
        notes.append(
            f"Gatekeeper cannot see whether a pod wants GPUs, so it takes those labelled {options.label}. A GPU pod "
            "without the label stays with the default scheduler: it is spread, and the two can give away the same GPU."
        )
    else:
        notes.append(
            f"Gatekeeper cannot see whether a pod wants GPUs: it takes all pods, or those with a `label`. "
            f"{_COST_OF_ALL_PODS} `engine=policy` takes only GPU pods."
        )
    match = {
        "scope": "Namespaced",
        "kinds": [{"apiGroups": [""], "kinds": ["Pod"]}],
        "namespaces": namespaces,
        **({"labelSelector": {"matchExpressions": required}} if required else {}),
    }
    spec = {
        "applyTo": [pods],
        "match": match,
        "location": "spec.schedulerName",
        "parameters": {"assign": {"value": SCHEDULER_NAME}},
    }
    return [{"apiVersion": "mutations.gatekeeper.sh/v1", "kind": "Assign", "metadata": _METADATA, "spec": spec}], notes


def _policy(
    inventory: Inventory, options: MutatorOptions, namespaces: list[str], required: list[Document]
) -> tuple[list[Document], list[str]]:
    api, notes = _policy_api(inventory, options)
    if options.all_pods:
        notes.append(_COST_OF_ALL_PODS)
    elif inventory.drivers:
        notes.append("The cluster has DRA GPUs, so every pod with a resource claim counts as a GPU pod.")
    constraints = {
        # `schedulerName` cannot change, so matching UPDATE would block label edits and finalizers of older pods.
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchExpressions": [_is_in("kubernetes.io/metadata.name", namespaces)]},
        **({"objectSelector": {"matchExpressions": required}} if required else {}),
    }
    patch = f'[JSONPatch{{op: "add", path: "/spec/schedulerName", value: "{SCHEDULER_NAME}"}}]'
    policy = {
        "matchConstraints": constraints,
        **({} if options.all_pods else {"matchConditions": [{"name": "gpu-pod", "expression": _gpu_pod(inventory)}]}),
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
    specs = {"MutatingAdmissionPolicy": policy, "MutatingAdmissionPolicyBinding": {"policyName": SCHEDULER_NAME}}
    documents = [{"apiVersion": api, "kind": kind, "metadata": _METADATA, "spec": spec} for kind, spec in specs.items()]
    return documents, notes


def _policy_api(inventory: Inventory, options: MutatorOptions) -> tuple[str, list[str]]:
    version = inventory.version(options.kubernetes_version)
    for _, name in _POLICY_APIS:
        if f"{_ADMISSION}/{name}" in inventory.source.api_versions and not options.kubernetes_version:
            return f"{_ADMISSION}/{name}", []
    release = next((name for since, name in _POLICY_APIS if version and version >= since), None)
    api = f"{_ADMISSION}/{release or 'v1beta1'}"
    if release == "v1":
        return api, []
    notes = [
        f"Before Kubernetes 1.36 the API server needs --feature-gates=MutatingAdmissionPolicy=true and "
        f"--runtime-config={api}=true. Where those cannot be set, use `engine=gatekeeper`."
    ]
    if not version:
        notes.append("The cluster's version is not known, so this is for 1.34 and 1.35: give `kubernetes_version`.")
    elif not release:
        notes.append(f"Kubernetes {version} has no MutatingAdmissionPolicy at all, so this is for 1.34 and 1.35.")
    return api, notes


def _gpu_pod(inventory: Inventory) -> str:
    """CEL. A GPU request needs an equal limit, so the limits tell. A JSON string is also a CEL string."""
    is_gpu = f"(name in {json.dumps(inventory.resources)} || name.matches({json.dumps(_GPU_RESOURCES)}))"
    tests = [
        f"has(object.spec.{part}) && object.spec.{part}.exists(c, has(c.resources) && has(c.resources.limits) &&\n"
        f"  c.resources.limits.exists(name, {is_gpu} &&\n"
        f'    string(c.resources.limits[name]) != "0"))'
        for part in ("containers", "initContainers")
    ]
    if inventory.drivers:
        tests.append("has(object.spec.resourceClaims) && size(object.spec.resourceClaims) > 0")
    return " ||\n".join(tests)
