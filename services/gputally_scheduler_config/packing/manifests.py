"""Everything that `kubectl apply` needs to run the packing scheduler beside the cluster's own."""

import hashlib
import re

from gputally.errors import InputError
from gputally.scheduling import SCHEDULER_NAME, Generated, ManifestOptions
from gputally_core.wording import listed
from gputally_scheduler_config import names
from gputally_scheduler_config.documents import Document, to_yaml
from gputally_scheduler_config.inventory import Inventory, Version
from gputally_scheduler_config.packing.config import configuration, configuration_notes

# The first release that reads kubescheduler.config.k8s.io/v1, and the one that the tests run.
_OLDEST, _TESTED = Version(1, 25), Version(1, 34, 3)
_RBAC = "rbac.authorization.k8s.io"
_SELECTOR = {"app.kubernetes.io/name": SCHEDULER_NAME}
_CONFIG_FOLDER, _CONFIG_FILE = f"/etc/{SCHEDULER_NAME}", "config.yaml"

LABELS = {**_SELECTOR, "app.kubernetes.io/managed-by": "gputally"}
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def manifests(inventory: Inventory, options: ManifestOptions) -> Generated:
    namespace = names.dns_label(options.scheduler_namespace, "namespace")
    registry = names.registry(options.registry)
    notes = configuration_notes(inventory, options)
    if (version := inventory.version(options.kubernetes_version)) is None:
        version = _TESTED
        notes.append(
            f"The version of {inventory.source.name} is not known, so the image is {version}. A scheduler must not be "
            "newer than its API server: give `kubernetes_version` what `kubectl version` says."
        )
    if version < _OLDEST:
        raise InputError(f"the packing scheduler needs Kubernetes {_OLDEST} or later, not {version}")

    gates = _needed_gates(inventory, version) | _given_gates(options.feature_gates)
    gates_flag = [f"--feature-gates={','.join(f'{name}={on}' for name, on in gates.items())}"] if gates else []
    notes.append(
        f"{SCHEDULER_NAME} does not inherit the cluster's feature gates. It runs with the defaults of {version}"
        + (f", and {listed((f'{name}={on}' for name, on in gates.items()), 20)}" if gates else "")
        + ". If the cluster's own scheduler has others, give them as `feature_gates`: without the same DRA gates, it "
        "can put a pod on the wrong node or GPU."
    )
    config = to_yaml(configuration(inventory, options, namespace))
    documents = [
        _object("v1", "ServiceAccount", namespace),
        *_permissions(namespace),
        _object("coordination.k8s.io/v1", "Lease", namespace),
        _object("v1", "ConfigMap", namespace, data={_CONFIG_FILE: config}),
        _deployment(namespace, f"{registry}/kube-scheduler:{version}", options.replicas, config, gates_flag),
    ]
    if namespace not in ("kube-system", "default"):
        documents.insert(0, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        notes.append(f"This creates the namespace {namespace}, so `kubectl delete -f` would remove all that is in it.")
    if namespace != "kube-system":
        notes.append(f"Keep {namespace} out of the mutator: the scheduler cannot schedule its own first pod.")
    notes.append(
        f"Only pods that name {SCHEDULER_NAME} are packed. Two schedulers can give away the same GPU, so send all GPU "
        "pods to it: see `gputally scheduler mutator`. Generate this again after each upgrade of the cluster."
    )
    return Generated(source=inventory.source.name, text=to_yaml(*documents), notes=notes)


def _needed_gates(inventory: Inventory, version: Version) -> dict[str, str]:
    """The gates that are off by default in this release, and that the cluster's devices show to be on."""
    has_dra = inventory.drivers or any(api.startswith("resource.k8s.io/") for api in inventory.source.api_versions)
    gates = {
        "DynamicResourceAllocation": has_dra and Version(1, 26) <= version < Version(1, 34),
        "DRADeviceTaints": any(d.taints for d in inventory.devices) and Version(1, 33) <= version < Version(1, 36),
        "DRAPartitionableDevices": any(f.counters for f in inventory.facts)
        and Version(1, 33) <= version < Version(1, 36),
    }
    return {name: "true" for name, needed in gates.items() if needed}


def _given_gates(text: str | None) -> dict[str, str]:
    gates = {}
    for gate in filter(None, map(str.strip, (text or "").split(","))):
        if not (match := re.fullmatch(r"([A-Za-z0-9]+) *= *(true|false)", gate, re.IGNORECASE)):
            raise InputError(f"{gate[:80]!r} is not a feature gate: write it like DRADeviceTaints=true")
        gates[match[1]] = match[2].lower()
    return gates


def _object(api: str, kind: str, namespace: str | None, suffix: str = "", **body: object) -> Document:
    metadata = {"name": SCHEDULER_NAME + suffix, **({"namespace": namespace} if namespace else {}), "labels": LABELS}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def _permissions(namespace: str) -> list[Document]:
    def binding(suffix: str, role: str, within: str | None = None) -> Document:
        kind = "Role" if within else "ClusterRole"
        account = {"kind": "ServiceAccount", "name": SCHEDULER_NAME, "namespace": namespace}
        reference = {"apiGroup": _RBAC, "kind": kind, "name": role}
        return _object(f"{_RBAC}/v1", f"{kind}Binding", within, suffix, roleRef=reference, subjects=[account])

    leases = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
    rules = [{**leases, "verbs": ["create"]}, {**leases, "resourceNames": [SCHEDULER_NAME], "verbs": ["get", "update"]}]
    return [
        binding("-as-kube-scheduler", "system:kube-scheduler"),
        binding("-as-volume-scheduler", "system:volume-scheduler"),
        binding("-authentication-reader", "extension-apiserver-authentication-reader", "kube-system"),
        _object(f"{_RBAC}/v1", "Role", namespace, "-lease", rules=rules),
        binding("-lease", f"{SCHEDULER_NAME}-lease", namespace),
    ]


def _deployment(namespace: str, image: str, replicas: int, config: str, flags: list[str]) -> Document:
    health = {"httpGet": {"path": "/healthz", "port": 10259, "scheme": "HTTPS"}, "timeoutSeconds": 5}
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": _SELECTOR}}
    pod = {
        "serviceAccountName": SCHEDULER_NAME,
        # Managed clusters keep this class for kube-system, by quota.
        **({"priorityClassName": "system-cluster-critical"} if namespace == "kube-system" else {}),
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]
            }
        },
        "containers": [
            {
                "name": "kube-scheduler",
                "image": image,
                "command": ["/usr/local/bin/kube-scheduler", f"--config={_CONFIG_FOLDER}/{_CONFIG_FILE}", *flags],
                "livenessProbe": {**health, "initialDelaySeconds": 15, "failureThreshold": 8},
                "readinessProbe": health,
                "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
                "securityContext": RESTRICTED,
                "volumeMounts": [{"name": "config", "mountPath": _CONFIG_FOLDER, "readOnly": True}],
            }
        ],
        "volumes": [{"name": "config", "configMap": {"name": SCHEDULER_NAME}}],
    }
    # The scheduler reads its file once, so a change must replace the pods.
    annotations = {"checksum/config": hashlib.sha256(config.encode()).hexdigest()}
    template = {"metadata": {"labels": LABELS, "annotations": annotations}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": _SELECTOR}, "template": template}
    return _object("apps/v1", "Deployment", namespace, spec=spec)
