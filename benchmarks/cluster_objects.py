"""Nodes and pods as a busy cluster's API server gives them: pods of about 8 KB, with managed fields and statuses."""

import json
from collections.abc import Iterator
from functools import cache

GPU = "nvidia.com/gpu"
_PRODUCTS = (
    ("NVIDIA-H100-80GB-HBM3", 81559, "p5.48xlarge"),
    ("NVIDIA-A100-SXM4-80GB", 81920, "p4de.24xlarge"),
    ("NVIDIA-A100-SXM4-40GB", 40960, "p4d.24xlarge"),
    ("NVIDIA-L40S", 45468, "g6e.48xlarge"),
)
_TIME = "2026-01-05T10:00:00Z"
_NODE_CONDITIONS = ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


def node_name(index: int) -> str:
    return f"gpu-{index:05}"


def node_json(index: int, version: int = 1) -> bytes:
    """A node with 8 GPUs."""
    return _filled(_node(index % len(_PRODUCTS)), node_name(index), f"1{index:011}", version)


def pod_json(name: str, node: int, gpus: int, serial: int, version: int = 1) -> bytes:
    return _filled(_pod(gpus, serial % 20), name, f"2{serial:011}", version).replace(b"@NODE", node_name(node).encode())


def pods_json(nodes: int, indexes: range) -> Iterator[bytes]:
    """Pods go round the nodes. Each node has up to 6 that hold one GPU, so at least 2 GPUs are free."""
    for index in indexes:
        turn, node = divmod(index, nodes)
        yield pod_json(f"job-{index:07}", node, int(turn < node % 7), index)


def free_gpus(nodes: int, pods: int) -> int:
    return 8 * nodes - sum(index // nodes < index % nodes % 7 for index in range(pods))


def _filled(template: bytes, name: str, uid: str, version: int) -> bytes:
    return template.replace(b"@NAME", name.encode()).replace(b"@UID", uid.encode()).replace(b"@RV", b"%d" % version)


def _fields(tree: object) -> dict:
    """The paths of a tree, as `managedFields` lists them."""
    if isinstance(tree, dict):
        return {f"f:{key}": _fields(value) for key, value in tree.items()}
    if isinstance(tree, list) and tree and isinstance(tree[0], dict):
        key = next((key for key in ("name", "type") if key in tree[0]), None)
        return {f'k:{{"{key}":"{item[key]}"}}': {".": {}, **_fields(item)} for item in tree} if key else {}
    return {}


def _object(kind: str, metadata: dict, spec: dict, status: dict, managed_status: dict) -> bytes:
    entry = {"operation": "Update", "apiVersion": "v1", "time": _TIME, "fieldsType": "FieldsV1"}
    own = {"name": "@NAME", "uid": "00000000-0000-4000-8000-@UID", "resourceVersion": "@RV", "creationTimestamp": _TIME}
    managed = [
        {"manager": "kube-controller-manager", **entry, "fieldsV1": _fields({"metadata": metadata, "spec": spec})},
        {"manager": "kubelet", **entry, "fieldsV1": _fields({"status": managed_status}), "subresource": "status"},
    ]
    whole = {"kind": kind, "apiVersion": "v1", "metadata": own | metadata | {"managedFields": managed}}
    return json.dumps(whole | {"spec": spec, "status": status}, separators=(",", ":")).encode()


@cache
def _node(variant: int) -> bytes:
    product, memory, machine = _PRODUCTS[variant]
    labels = {
        "kubernetes.io/hostname": "@NAME",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": machine,
        "topology.kubernetes.io/zone": "us-east-1a",
        "nvidia.com/gpu.product": product,
        "nvidia.com/gpu.memory": str(memory),
        "nvidia.com/gpu.count": "8",
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.replicas": "1",
        "nvidia.com/gpu.sharing-strategy": "none",
        "nvidia.com/mig.strategy": "single",
        **{f"nvidia.com/gpu.deploy.{part}": "true" for part in ("driver", "dcgm", "device-plugin", "validator")},
        **{f"feature.node.kubernetes.io/cpu-cpuid.FLAG{flag}": "true" for flag in range(20)},
    }
    room = {"cpu": "192", "memory": "2048Gi", "pods": "110", "ephemeral-storage": "3Ti", GPU: "8"}
    times = {"lastHeartbeatTime": _TIME, "lastTransitionTime": _TIME}
    conditions = [
        {"type": name, "status": str(name == "Ready"), **times, "reason": f"Kubelet{name}", "message": "as it should"}
        for name in _NODE_CONDITIONS
    ]
    status = {"capacity": room, "allocatable": room, "conditions": conditions}
    images = [{"names": [f"example.org/image-{n}@sha256:{n:064}"], "sizeBytes": 10**9} for n in range(10)]
    details = {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}], "images": images}
    spec = {"providerID": "example:///@NAME", "taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}]}
    return _object("Node", {"labels": labels}, spec, status | details, status)


@cache
def _pod(gpus: int, team: int) -> bytes:
    units = {GPU: str(gpus)} if gpus else {}
    requests = {"cpu": "4" if gpus else "250m", "memory": "32Gi" if gpus else "512Mi", **units}
    resources = {"limits": {"memory": requests["memory"], **units}, "requests": requests}
    container = {
        "name": "main",
        "image": "example.org/research/trainer:2026.01",
        "command": ["python", "-m", "trainer", "--config", "/etc/trainer/config.yaml"],
        "env": [{"name": f"TRAINER_SETTING_{n}", "value": f"value-{n}-of-@NAME"} for n in range(22)],
        "resources": resources,
        "volumeMounts": [{"name": f"data-{n}", "mountPath": f"/data/{n}"} for n in range(3)],
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }
    passing = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    spec = {
        "volumes": [{"name": f"data-{n}", "persistentVolumeClaim": {"claimName": f"data-{n}"}} for n in range(3)],
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "nodeName": "@NODE",
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": GPU, "operator": "Exists"},
            *({"key": f"node.kubernetes.io/{name}", **passing} for name in ("not-ready", "unreachable")),
        ],
        "priority": 0,
        "preemptionPolicy": "PreemptLowerPriority",
    }
    times = {"lastProbeTime": None, "lastTransitionTime": _TIME}
    conditions = [{"type": name, "status": "True", **times} for name in _POD_CONDITIONS]
    status = {"phase": "Running", "conditions": conditions, "hostIP": "192.0.2.1", "startTime": _TIME}
    running = {
        "name": "main",
        "state": {"running": {"startedAt": _TIME}},
        "ready": True,
        "restartCount": 0,
        "image": container["image"],
        "imageID": f"example.org/research/trainer@sha256:{team:064}",
        "containerID": f"containerd://{team:052}@UID",
        "allocatedResources": requests,
        "resources": resources,
    }
    labels = {"app.kubernetes.io/name": "trainer", "job-name": "@NAME", "user": f"user-{team}"}
    metadata = {"namespace": f"team-{team}", "labels": labels, "annotations": {"example.org/run": "@NAME"}}
    return _object("Pod", metadata, spec, status | {"containerStatuses": [running], "qosClass": "Burstable"}, status)
