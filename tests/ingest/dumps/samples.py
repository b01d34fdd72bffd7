"""Small clean dumps, and the objects that they hold."""

import json

import yaml

from gputally_ingest import dumps

NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "a", "labels": {"zone": "é", "ready": "true", "version": "1e3"}},
    "status": {"allocatable": {"nvidia.com/gpu": "8"}, "capacity": {"nvidia.com/gpu": "8"}},
}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "p", "creationTimestamp": "2026-01-01T00:00:00Z"},
    "spec": {"containers": [{"name": "c"}], "hostNetwork": False, "nodeName": "a", "priority": -5},
}
OBJECTS = [NODE, POD]


def listing(items, kind="List"):
    return {"apiVersion": "v1", "items": items, "kind": kind, "metadata": {"resourceVersion": ""}}


def raw_list(item):
    """As the API server sends it: the kind comes first, and the items have none."""
    bare = {name: value for name, value in item.items() if name not in ("kind", "apiVersion")}
    return {"kind": f"{item['kind']}List", "apiVersion": "v1", "metadata": {}, "items": [bare]}


JSON = json.dumps(listing(OBJECTS), indent=4, ensure_ascii=False) + "\n"
YAML = yaml.safe_dump(listing(OBJECTS), allow_unicode=True)

ADS = [
    {
        "Activity": "Idle",
        "AvailableGPUs": ["/Expr(GPUs_GPU_a)/", "/Expr(GPUs_GPU_b)/"],
        "ChildName": [],
        "GPUs_GPU_a": {"Id": "GPU-a", "DeviceName": 'A "big"; [card]', "Capability": 8.0},
        "MyType": "Machine",
        "Name": f"slot{number}@é",
        "Start": "/Expr({ 1,2 }[0] == TARGET.X)/",
        "State": "Unclaimed",
        "TotalLoadAvg": 1.5e-05,
        "Unset": None,
        "UpdatesLost": -1,
    }
    for number in (1, 2)
]
LONG = "".join(
    f"""Activity = "Idle"
AvailableGPUs = {{ GPUs_GPU_a,GPUs_GPU_b }}
ChildName = {{  }}
GPUs_GPU_a = [ Id = "GPU-a"; DeviceName = "A \\"big\\"; [card]"; Capability = 8.0 ]
MyType = "Machine"
Name = "slot{number}@é"
Start = {{ 1,2 }}[0] == TARGET.X
State = "Unclaimed"
TotalLoadAvg = 1.500000000000000E-05
Unset = undefined
UpdatesLost = -1

"""
    for number in (1, 2)
)
AD_JSON = json.dumps(ADS, indent=2).replace("/", "\\/") + "\n"


def read(folder, content):
    path = folder / "dump"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(objects_in(path))


def objects_in(path):
    return dumps.objects_of([str(path)], dumps.sniff(path))
