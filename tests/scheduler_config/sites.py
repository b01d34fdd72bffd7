"""Small sites as saved dumps, read by the real readers."""

import json
import tempfile
from pathlib import Path

import yaml

from gputally.scheduling import PlacementRequest
from gputally_cli.one_off import OneOffReading
from gputally_runtime.settings import Settings, SourceSpec
from gputally_scheduler_config.inventory import read_cluster
from gputally_scheduler_config.placement.planning import plan
from tests.harness import node

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
H100, A100_40, A100_80 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-SXM4-80GB"


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def amd_node(name, gpus=8, *, labels=None, **options):
    labels = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", **(labels or {})}
    return node(name, gpus, resource="amd.com/gpu", labels=labels, **options)


def versioned(thing, version):
    return {**thing, "status": {**thing["status"], "nodeInfo": {"kubeletVersion": version}}}


def mixed_nodes():
    """Every node but the last two has its own hardware, and its name says which."""
    gke = [taint("nvidia.com/gpu", "present")]
    sharing = {"nvidia.com/gpu.sharing-strategy": "time-slicing", "nvidia.com/gpu.replicas": "4"}
    return [
        node("h100", labels={INSTANCE_TYPE: "p5.48xlarge"}, taints=gke),
        node("a100-40", product=A100_40, labels={INSTANCE_TYPE: "p4d.24xlarge"}, taints=[taint("sku", "gpu")]),
        node("a100-80", 4, product=A100_80, labels={INSTANCE_TYPE: "a2-ultragpu-4g"}),
        node("l4", 1, product=None, labels={"cloud.google.com/gke-accelerator": "nvidia-l4"}, taints=gke),
        node("t4-sliced", 4, product="Tesla-T4-SHARED", labels=sharing),
        node("mig-single", 7, product=f"{A100_40}-MIG-1g.5gb", labels={"nvidia.com/mig.strategy": "single"}),
        node("mig-mixed", 7, product=H100, resource="nvidia.com/mig-1g.10gb"),
        amd_node("mi300x", taints=[taint("amd.com/gpu", "present")]),
        node("l40s-of-team", product="NVIDIA-L40S", taints=[*gke, taint("team", "vision")]),
        node("no-gpu", 0),
    ]


def dra_node(name, *devices):
    """Each device is (type, product, memory, profile)."""

    def device(index, sort, product, memory, profile=None):
        attributes = {"type": sort, "productName": product, "uuid": f"{name}-{index}", "profile": profile}
        attributes = {key: {"string": value} for key, value in attributes.items() if value}
        return {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": memory}}}

    spec = {
        "driver": "gpu.nvidia.com",
        "nodeName": name,
        "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
        "devices": [device(index, *each) for index, each in enumerate(devices)],
    }
    devices = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}
    return [node(name, 0), devices]


def save(path: Path, objects) -> Path:
    pods = {"apiVersion": "v1", "kind": "PodList", "items": []}
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}) + json.dumps(pods))
    return path


def machine(name, *products, owners="", memory_mb=81000):
    """The slot ad of an idle machine with one GPU of each product."""
    ids = [f"GPU-{index}" for index in range(len(products))]
    ad = {
        "MyType": "Machine",
        "Name": f"slot1@{name}",
        "Machine": name,
        "SlotType": "Partitionable",
        "PartitionableSlot": True,
        "State": "Unclaimed",
        "Activity": "Idle",
        "Start": True,
        "Arch": "X86_64",
        "OpSys": "LINUX",
        "HasFileTransfer": True,
        "Disk": 10**9,
        "Cpus": 32,
        "Memory": 256000,
        "GPUs": len(ids),
        "DetectedGPUs": ", ".join(ids),
        "AssignedGPUs": ",".join(ids),
        "AvailableGPUs": [f"/Expr(GPUs_{each.replace('-', '_')})/" for each in ids],
        "PrioritizedProjects": owners,
    }
    for each, product in zip(ids, products, strict=True):
        ad[f"GPUs_{each.replace('-', '_')}"] = {"Id": each, "DeviceName": product, "GlobalMemoryMb": memory_mb}
    return ad


def site(objects=None, **named):
    """A reader of one source named `lab`, or of those given by name. Slot ads make a pool."""
    with tempfile.TemporaryDirectory() as folder:
        specs = []
        for index, (name, things) in enumerate((named or {"lab": objects}).items()):
            path = Path(folder) / f"{index}.json"
            is_pool = bool(things) and "MyType" in things[0]
            if is_pool:
                path.write_text(json.dumps(things))
            else:
                save(path, things)
            specs.append(SourceSpec(name=name, type="htcondor" if is_pool else "kubernetes", files=[str(path)]))
        return OneOffReading(Settings(sources=specs), judging=True)


def live(cluster):
    spec = SourceSpec(name="lab", type="kubernetes", kubeconfig=str(cluster.kubeconfig))
    return OneOffReading(Settings(sources=[spec]), judging=True)


def inventory(objects):
    return read_cluster(site(objects), None)


def planned(reader, **request):
    return plan(reader, PlacementRequest(**request), Settings())


def place(reader, **request):
    return planned(reader, **request).placement


def documents(answer) -> list[dict]:
    return list(yaml.safe_load_all(answer.text))


def said(answer) -> str:
    return " ".join(answer.notes)
