"""Everything that `kubectl apply` needs to run the packing scheduler beside the cluster's own."""

import hashlib

from gputally.errors import InputError
from gputally.scheduling import SCHEDULER_NAME, Generated, ManifestOptions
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
    registry = names.image(options.registry, "registry").rstrip("/")
    notes = configuration_notes(inventory, options)
    if (version := inventory.version(options.kubernetes_version)) is None:
        version = _TESTED
        notes.append(
            f"The version of {inventory.source.name} is not known, so the image is {version}. A scheduler must not be "
            "newer than its API server: give --kubernetes-version what `kubectl version` says."
        )
    if version < _OLDEST:
        raise InputError(f"the packing scheduler needs Kubernetes {_OLDEST} or later, not {version}")

    config = to_yaml(configuration(inventory, options, namespace))
    documents = [
        _object("v1", "ServiceAccount", namespace),
        *_permissions(namespace),
        _object("coordination.k8s.io/v1", "Lease", namespace),
        _object("v1", "ConfigMap", namespace, data={_CONFIG_FILE: config}),
        _deployment(namespace, f"{registry}/kube-scheduler:{version}", options.replicas, config),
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


def _deployment(namespace: str, image: str, replicas: int, config: str) -> Document:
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
                "command": ["/usr/local/bin/kube-scheduler", f"--config={_CONFIG_FOLDER}/{_CONFIG_FILE}"],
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
