"""A real Kubernetes control plane with no kubelet, and builders for its nodes and pods."""

import json
import os
import signal
import ssl
from pathlib import Path

import httpx

from tests.harness.tools import lab, output_of, tool
from tests.harness.waiting import wait_until

GPU = "nvidia.com/gpu"


def node(name, gpus=8, *, allocatable=None, product="NVIDIA-H100-80GB-HBM3", resource=GPU, cpu="64", memory="512Gi",
         labels=None, taints=(), ready=True, cordoned=False):  # fmt: skip
    room = {"cpu": cpu, "memory": memory, "pods": "110", "ephemeral-storage": "1Ti"}
    product_label = {"nvidia.com/gpu.product": product} if product and gpus and resource.startswith("nvidia") else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **product_label, **(labels or {})}},
        "spec": {"taints": list(taints), "unschedulable": cordoned},
        "status": {
            "capacity": room | ({resource: str(gpus)} if gpus else {}),
            "allocatable": room | ({resource: str(gpus if allocatable is None else allocatable)} if gpus else {}),
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def pod(name, gpus=1, *, node=None, namespace="default", resource=GPU, cpu="100m", memory="128Mi", labels=None, **spec):
    """Bound already if `node` is given. Other keywords go into the spec, as in `schedulerName="x"`."""
    units = {resource: str(gpus)} if gpus else {}
    resources = {"requests": {"cpu": cpu, "memory": memory, **units}, "limits": units}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {
            "containers": [{"name": "main", "image": "example.org/job", "resources": resources}],
            "terminationGracePeriodSeconds": 0,
            **({"nodeName": node} if node else {}),
            **spec,
        },
    }


class Cluster:
    """`kubeconfig` has the context `lab`; `api` is an httpx client with the administrator's token."""

    def __init__(self, directory: Path):
        self.directory = Path(directory)
        self.kubeconfig = self.directory / "kubeconfig"

    def __enter__(self):
        lab("kubernetes", "up", self.directory)
        config = json.loads(self.kubeconfig.read_text())
        self.server = config["clusters"][0]["cluster"]["server"]
        self.token = config["users"][0]["user"]["token"]
        self.api = httpx.Client(
            base_url=self.server,
            headers={"Authorization": f"Bearer {self.token}"},
            verify=ssl.create_default_context(cafile=self.directory / "tls.crt"),
            timeout=120,
            trust_env=False,
        )
        self._resources = {}
        return self

    def __exit__(self, *_):
        self.api.close()
        lab("kubernetes", "down", self.directory)

    def kubectl(self, *arguments, input: str | None = None) -> str:
        flags = ["--kubeconfig", self.kubeconfig, "--cache-dir", self.directory / "kubectl-cache"]
        return output_of([tool("kubectl"), *flags, *arguments], input=input)

    def request(self, method: str, path: str, **options) -> dict:
        response = self.api.request(method, path, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json()

    def path(self, thing: dict) -> str:
        """The collection that an object of any kind belongs to."""
        version = thing["apiVersion"]
        base = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (version, thing["kind"]) not in self._resources:
            listed = self.request("GET", base)["resources"]
            self._resources |= {(version, each["kind"]): each for each in listed if "/" not in each["name"]}
        resource = self._resources[version, thing["kind"]]
        scope = f"/namespaces/{thing['metadata'].get('namespace', 'default')}" if resource["namespaced"] else ""
        return f"{base}{scope}/{resource['name']}"

    def create(self, *things: dict) -> list[dict]:
        return [self.request("POST", self.path(thing), json=thing) for thing in things]

    def patch(self, thing: dict, change: dict) -> dict:
        """A merge patch; one that holds `status` goes to that subresource."""
        path = f"{self.path(thing)}/{thing['metadata']['name']}" + ("/status" if "status" in change else "")
        return self.request("PATCH", path, json=change, headers={"Content-Type": "application/merge-patch+json"})

    def delete(self, *things: dict) -> None:
        for thing in things:
            self.request("DELETE", f"{self.path(thing)}/{thing['metadata']['name']}?gracePeriodSeconds=0")

    def pods(self) -> list[dict]:
        return self.request("GET", "/api/v1/pods")["items"]

    def bound(self) -> dict[str, str]:
        """The node of each bound pod, by the pod's name."""
        return {
            each["metadata"]["name"]: each["spec"]["nodeName"] for each in self.pods() if "nodeName" in each["spec"]
        }

    def kubeconfig_for(self, account: str, namespace: str = "default") -> Path:
        """A kubeconfig with the token of an existing service account."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        config = json.loads(self.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = self.request("POST", path, json={"spec": {}})["status"]["token"]
        file = self.directory / f"kubeconfig-{namespace}-{account}"
        file.write_text(json.dumps(config))
        return file

    def signal(self, server: str, number: signal.Signals) -> None:
        """`server` is apiserver, etcd, scheduler or controllers."""
        os.kill(int((self.directory / f"{server}.pid").read_text()), number)

    def restart_apiserver(self) -> None:
        lab("kubernetes", "restart", self.directory)

    def reset(self) -> None:
        """Removes nodes, workloads, volumes, DRA objects, quotas and admission policies. Namespaces and RBAC stay."""
        wait_until(lambda: not [path for path in _SWEPT if self._sweep(path)], "an empty cluster")

    def _sweep(self, collection: str) -> bool:
        things = self.request("GET", collection)["items"]
        base, plural = collection.rsplit("/", 1)
        paths = set()
        for metadata in (thing["metadata"] for thing in things):
            path = f"{base}/namespaces/{metadata['namespace']}/{plural}" if "namespace" in metadata else collection
            paths.add(path)
            # Nothing here would remove finalizers.
            if metadata.get("finalizers"):
                headers = {"Content-Type": "application/merge-patch+json"}
                self.api.patch(f"{path}/{metadata['name']}", json={"metadata": {"finalizers": None}}, headers=headers)
        for path in paths:
            self.api.delete(f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")
        return bool(things)


_SWEPT = (
    "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicybindings",
    "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/apps/v1/statefulsets",
    "/apis/batch/v1/jobs",
    "/api/v1/pods",
    "/api/v1/nodes",
    "/api/v1/persistentvolumeclaims",
    "/api/v1/persistentvolumes",
    "/api/v1/limitranges",
    "/api/v1/resourcequotas",
    "/apis/resource.k8s.io/v1/resourceclaims",
    "/apis/resource.k8s.io/v1/resourceclaimtemplates",
    "/apis/resource.k8s.io/v1/resourceslices",
    "/apis/resource.k8s.io/v1/deviceclasses",
    "/apis/resource.k8s.io/v1alpha3/devicetaintrules",
)
