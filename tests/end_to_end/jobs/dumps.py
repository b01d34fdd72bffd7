"""A cluster and a pool, as dumps that a test can rewrite, and job files for them."""

import json
import time

import yaml

from tests.harness import node, pod
from tests.harness.cluster import GPU
from tests.ingest_htcondor.builders import A, B, C, D, expr, job, slot

PRODUCT = f"{GPU}.product"
H100, L40S = "NVIDIA-H100-80GB-HBM3", "NVIDIA-L40S"
SUBMIT_FILE = "executable = a.sh\nrequest_gpus = {gpus}\nrequest_memory = 1GB\nrequest_disk = 1MB\nqueue {copies}\n"
LISTED = ("Pod", "LimitRange", "ResourceQuota")


def manifest(gpus=1, copies=1, namespace="nlp", **spec):
    template = {"spec": {**pod("a", gpus, **spec)["spec"], "restartPolicy": "Never"}}
    metadata = {"name": "train", **({"namespace": namespace} if namespace else {})}
    spec = {"parallelism": copies, "completions": copies, "template": template}
    return yaml.dump({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})


def running(name, gpus, where, namespace, user):
    return pod(name, gpus, node=where, namespace=namespace, labels={"user": user}) | {"status": {"phase": "Running"}}


def pending(name, gpus, namespace, user, **spec):
    made = pod(name, gpus, namespace=namespace, labels={"user": user}, **spec)
    made["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    return made | {"status": {"phase": "Pending"}}


def cluster_objects(user, busy):
    """H100: 4 free on h100-a, and 3 (8 unless `busy`) on h100-b. L40S: 8 free. `students` has 1 of its 3 left."""
    hard, used = {f"requests.{GPU}": "3"}, {f"requests.{GPU}": "2"}
    quota = {"metadata": {"name": "gpus", "namespace": "students"}, "spec": {"hard": hard}}
    return [
        node("h100-a"),
        node("h100-b"),
        node("l40s", product=L40S),
        *({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in ("default", "nlp", "students")),
        {"apiVersion": "v1", "kind": "ResourceQuota", **quota, "status": {"hard": hard, "used": used}},
        running(f"{user}-small", 2, "h100-a", "nlp", user),
        running("homework", 2, "h100-a", "students", "bo"),
        *([running(f"{user}-llm", 5, "h100-b", "nlp", user)] if busy else []),
        pending(f"{user}-typo", 1, "nlp", user, nodeSelector={PRODUCT: "H100"}),
        pending(f"{user}-huge", 16, "nlp", user, nodeSelector={PRODUCT: H100}),
    ]


def pool_ads(user):
    """One machine with 3 of its 4 A100 free, and two jobs that wait for 4."""
    machine = {
        "Arch": "X86_64",
        "OpSys": "LINUX",
        "Disk": 10**8,
        "HasFileTransfer": True,
        "LastHeardFrom": int(time.time()),
    }
    waiting = {"MyType": "Job", "JobStatus": 1, "ClusterId": 7, "Owner": user, "RequestGPUs": 4, "RequestCpus": 1}
    waiting |= {"RequestMemory": 128, "Requirements": expr("TARGET.GPUs >= RequestGPUs"), "Cmd": f"/home/{user}/a"}
    return [
        slot(available=[B, C, D], **machine),
        job("slot1_1", [A], RemoteOwner=f"{user}@x", GlobalJobId=f"{user}-laptop#6.0#5", **machine),
        *(waiting | {"ProcId": proc, "GlobalJobId": f"{user}-laptop#7.{proc}#5"} for proc in range(2)),
    ]


class Dumps:
    def __init__(self, directory, user="ana"):
        self._directory, self._user = directory, user
        self.flags = [word for name in ("prod", "pool") for word in ("--from", f"{name}={directory / name}.json")]
        self.env = {"GPUTALLY_DUMPS_CHECK_SECONDS": "0.1"}
        (directory / "pool.json").write_text(json.dumps(pool_ads(user)))
        self.write()

    def write(self, busy=True):
        lists = [{"apiVersion": "v1", "kind": f"{kind}List", "items": []} for kind in LISTED]
        lists.append({"apiVersion": "v1", "kind": "List", "items": cluster_objects(self._user, busy)})
        (draft := self._directory / "draft").write_text("\n".join(map(json.dumps, lists)))
        draft.replace(self._directory / "prod.json")
