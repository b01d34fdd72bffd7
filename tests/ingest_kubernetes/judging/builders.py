"""Manifests and policy objects, and a short way from them to a judge's answer."""

import asyncio

import yaml

from gputally_ingest_kubernetes.reading import open_objects
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion
from tests.harness import pod

GPU, HOST, ZONE = "nvidia.com/gpu", "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_VERSIONS = {
    "batch/v1": "Job CronJob",
    "apps/v1": "Deployment StatefulSet ReplicaSet",
    "scheduling.k8s.io/v1": "PriorityClass",
    "node.k8s.io/v1": "RuntimeClass",
    "storage.k8s.io/v1": "StorageClass",
    "resource.k8s.io/v1": "ResourceClaimTemplate DeviceClass",
    "kueue.x-k8s.io/v1beta2": "LocalQueue ClusterQueue Cohort ResourceFlavor Workload WorkloadPriorityClass",
    "jobset.x-k8s.io/v1alpha2": "JobSet",
    "kubeflow.org/v1": "PyTorchJob",
    "ray.io/v1": "RayCluster",
    "leaderworkerset.x-k8s.io/v1": "LeaderWorkerSet",
}


def thing(kind, name, namespace=None, labels=None, **fields):
    version = next((version for version, kinds in _VERSIONS.items() if kind in kinds.split()), "v1")
    metadata = {"name": name, "labels": labels or {}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def template(gpus=1, labels=None, **spec):
    return {"metadata": {"labels": labels or {"app": "train"}}, "spec": pod("p", gpus, **spec)["spec"]}


def job(count=1, gpus=1, *, name="train", queue=None, **spec):
    labels = {"kueue.x-k8s.io/queue-name": queue} if queue else None
    pods = template(gpus, restartPolicy="Never", **spec)
    return thing("Job", name, "default", labels, spec={"parallelism": count, "template": pods})


def quota(hard, used=None, **spec):
    status = {"hard": hard, "used": dict.fromkeys(hard, 0) | (used or {})}
    return thing("ResourceQuota", "share", "default", spec={"hard": hard, **spec}, status=status)


def rule(sort, key, app="train", **more):
    """A pod's `affinity`, with one required term."""
    return {sort: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}]}}


def spread(key, skew=1, app="train", **more):
    selector = {"matchLabels": {"app": app}}
    return {
        "maxSkew": skew,
        "topologyKey": key,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": selector,
        **more,
    }


def volume(name, node, class_name="local", size="10Gi"):
    terms = [{"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}]
    spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "storageClassName": class_name}
    spec |= {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    return thing("PersistentVolume", name, spec=spec)


def volume_claim(name, class_name="local", size="1Gi", namespace="default", **spec):
    wants = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return thing("PersistentVolumeClaim", name, namespace, spec={**wants, "storageClassName": class_name, **spec})


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", **more):
    return thing(
        "StorageClass", name, **{"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"} | more
    )


def mounts(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def lead(answer):
    """The verdict, or for a no its first reason."""
    return answer.why_not[0].reason if answer.verdict == "no" else answer.verdict


class Saved:
    """A dump that was saved with the full command, unless `bare`."""

    def __init__(self, *objects, bare=False, **settings):
        always = [thing("Namespace", "default"), thing("PriorityClass", "system-node-critical", value=2000001000)]
        objects = [{"kind": "PodList", "items": []}, *([] if bare else always), *objects]
        self.observation, self.judge = open_objects("lab", objects, Settings(**settings))

    def ask(self, **question):
        return asyncio.run(self.judge.judge(JobQuestion(**question)))

    def fit(self, *documents):
        return self.ask(text=yaml.safe_dump_all(documents)).answer

    def lead(self, *documents):
        return lead(self.fit(*documents))

    def why(self, name):
        return self.ask(waiting=name).answer
