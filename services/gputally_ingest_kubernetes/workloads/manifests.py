"""The pods that each kind of workload makes, with the labels that its controller gives them."""

from collections.abc import Callable, Iterator
from typing import Any

from gputally.errors import InputError
from gputally.fit import MOST_COPIES
from gputally_core.wording import listed
from gputally_ingest_kubernetes.objects.policy_schema import ResourceClaim
from gputally_ingest_kubernetes.objects.specs import Count, Meta, Positive, Spec, Template, VolumeClaimTemplate
from gputally_ingest_kubernetes.records import optional_kinds as kinds
from gputally_ingest_kubernetes.records.kinds import CLAIM
from gputally_ingest_kubernetes.workloads.documents import Place, documents_in
from gputally_ingest_kubernetes.workloads.spelling import check_fields
from gputally_ingest_kubernetes.workloads.types import PodSet, Submission, Workload
from gputally_schedulers.judging import Pace

MOST_POD_SETS = 100
_NEW = "(new)"
"""Stands for a UID or hash that no running pod has."""
_COMPANIONS = {
    name.lower(): (name, kind.namespaced, kind.projection)
    for name, kind in kinds.OPTIONAL.items()
    if name not in kinds.CONTROLLERS and kind.group != kinds.KUEUE
} | {CLAIM.lower(): (CLAIM, True, ResourceClaim)}
_WITHOUT_PODS = """service configmap secret serviceaccount role rolebinding clusterrole clusterrolebinding ingress
    networkpolicy poddisruptionbudget horizontalpodautoscaler httproute servicemonitor podmonitor"""
_PLACEMENT_ANNOTATIONS = ("exclusive-topology", "podset-required-topology", "podset-slice-required-topology")


class _Reader:
    def __init__(self, place: Place, kind: str, namespace: str, doubts: list[str]) -> None:
        check_fields(place, "object", doubts, deep=False)
        check_fields(place.at("metadata"), "metadata", doubts, deep=False)
        metadata: Meta = place.at("metadata").read(Meta)
        if not (name := metadata.name or metadata.generate_name):
            raise place.at("metadata").error("it needs a `name`")
        self._place, self._doubts, self._name = place, doubts, name
        self.workload = Workload(kind, metadata.namespace or namespace, name, metadata.labels or {})
        self._note_annotations(place)

    def pod(self, spec: Place) -> None:
        self._add_spec("", 1, spec, self.workload.labels, spec)

    def job(self, spec: Place, part: str = "", jobs: int = 1, labels: dict[str, str] | None = None) -> None:
        check_fields(spec, "Job", self._doubts, deep=False)
        count, completions = _number(spec.at("parallelism")), spec.at("completions").read(Count | None)
        self._suspended_by(spec.at("suspend"))
        name = f"{self._name}-{part}" if part else self._name
        own = {"job-name": name, "controller-uid": f"{_NEW}{name}"}
        own |= {f"batch.kubernetes.io/{key}": value for key, value in own.items()} | (labels or {})
        self._add(part, jobs * min(count, count if completions is None else completions), spec, own)
        self.workload.objects["count/jobs.batch"] = self.workload.objects.get("count/jobs.batch", 0) + jobs
        if (policy := spec.at("template", "spec", "restartPolicy")).value not in ("Never", "OnFailure") and not part:
            raise policy.error("the pods of a Job need Never or OnFailure here")
        if spec.at("managedBy").value not in (None, "kubernetes.io/job-controller"):
            self._doubts.append("Another controller manages this Job, and may run it in another cluster")

    def cron_job(self, spec: Place) -> None:
        self.workload.labels = spec.at("jobTemplate", "metadata", "labels").read(dict[str, str] | None) or {}
        self.job(spec.at("jobTemplate", "spec"))

    def deployment(self, spec: Place) -> None:
        check_fields(spec, "Deployment", self._doubts, deep=False)
        self._suspended_by(spec.at("paused"))
        self._add("", _number(spec.at("replicas")), spec, {"pod-template-hash": f"{_NEW}{self._name}"})
        self.workload.objects |= {"count/replicasets.apps": 1, f"count/{self.workload.kind.lower()}s.apps": 1}

    def stateful_set(self, spec: Place) -> None:
        check_fields(spec, "StatefulSet", self._doubts, deep=False)
        labels = {"controller-revision-hash": f"{_NEW}{self._name}"}
        self._add("", _number(spec.at("replicas")), spec, labels, volumes=spec.at("volumeClaimTemplates"))
        self.workload.objects["count/statefulsets.apps"] = 1

    def job_set(self, spec: Place) -> None:
        self._suspended_by(spec.at("suspend"))
        for job in spec.at("replicatedJobs").members():
            name = job.at("name").read(str)
            labels = {"jobset.sigs.k8s.io/jobset-name": self._name, "jobset.sigs.k8s.io/replicatedjob-name": name}
            self._note_annotations(job.at("template"))
            self.job(job.at("template", "spec"), name, _number(job.at("replicas")), labels)

    def training_job(self, spec: Place) -> None:
        """Kubeflow's kinds differ only in the name of one field."""
        self._suspended_by(spec.at("runPolicy", "suspend"))
        roles = spec.at(f"{self.workload.kind.removesuffix('Job').lower().replace('xgboost', 'xgb')}ReplicaSpecs")
        for role in roles.read(dict[str, Any]):
            labels = {"training.kubeflow.org/job-name": self._name, "training.kubeflow.org/replica-type": role.lower()}
            self._add(role, _number(roles.at(role, "replicas")), roles.at(role), labels)

    def ray_cluster(self, spec: Place) -> None:
        self._suspended_by(spec.at("suspend"))
        labels = {"ray.io/cluster": self._name, "ray.io/is-ray-node": "yes"}
        head = labels | {"ray.io/node-type": "head", "ray.io/group": "headgroup"}
        self._add("head", 1, spec.at("headGroupSpec"), head)
        for group in spec.at("workerGroupSpecs").members():
            name, least = group.at("groupName").read(str), _number(group.at("minReplicas"), 0)
            replicas = min(max(_number(group.at("replicas"), least), least), _number(group.at("maxReplicas"), 2**31))
            count = 0 if group.at("suspend").read(bool | None) else replicas * _number(group.at("numOfHosts"))
            self._add(name, count, group, labels | {"ray.io/node-type": "worker", "ray.io/group": name})

    def leader_worker_set(self, spec: Place) -> None:
        group, groups = spec.at("leaderWorkerTemplate"), _number(spec.at("replicas"))
        size, labels = group.at("size").read(Positive | None) or 1, {"leaderworkerset.sigs.k8s.io/name": self._name}
        leader = "leaderTemplate" if group.at("leaderTemplate").value else "workerTemplate"
        volumes = group.at("volumeClaimTemplates")
        self._add("leader", groups, group, labels | {"leaderworkerset.sigs.k8s.io/worker-index": "0"}, leader, volumes)
        self._add("worker", groups * (size - 1), group, labels, "workerTemplate", volumes)

    def _suspended_by(self, flag: Place) -> None:
        self.workload.suspended |= bool(flag.read(bool | None))

    def _add(
        self,
        name: str,
        count: int,
        owner: Place,
        labels: dict[str, str],
        field: str = "template",
        volumes: Place | None = None,
    ) -> None:
        place = owner.at(field)
        check_fields(place, "template", self._doubts)
        self._note_annotations(place)
        metadata = place.read(Template).metadata
        labels = ((metadata and metadata.labels) or {}) | labels
        self._add_spec(name, count, place.at("spec"), labels, owner, volumes)

    def _add_spec(
        self, name: str, count: int, spec: Place, labels: dict[str, str], owner: Place, volumes: Place | None = None
    ) -> None:
        check_fields(spec, "spec", self._doubts)
        if count + sum(each.count for each in self.workload.pod_sets) > MOST_COPIES:
            raise owner.error(f"it makes more than {MOST_COPIES:,} pods, which is the limit")
        if len(self.workload.pod_sets) >= MOST_POD_SETS:
            raise owner.error(f"it has more than {MOST_POD_SETS} kinds of pod, which is the limit")
        own = tuple(each.read(VolumeClaimTemplate).spec for each in (volumes.members() if volumes else ()))
        pods = PodSet(name, self.workload.namespace, count, labels, spec.read(Spec), own)
        self.workload.pod_sets += [pods] if count else []

    def _note_annotations(self, place: Place) -> None:
        for key in place.at("metadata", "annotations").read(dict[str, Any] | None) or ():
            if key.endswith(_PLACEMENT_ANNOTATIONS):
                self._doubts.append(f"The annotation {key[:100]} decides where its pods go, and was not checked")


_WORKLOADS: dict[str, tuple[str, Callable[[_Reader, Place], None]]] = {
    "Pod": ("", _Reader.pod),
    "Job": ("batch", _Reader.job),
    "CronJob": ("batch", _Reader.cron_job),
    "Deployment": ("apps", _Reader.deployment),
    "ReplicaSet": ("apps", _Reader.deployment),
    "StatefulSet": ("apps", _Reader.stateful_set),
    "JobSet": ("jobset.x-k8s.io", _Reader.job_set),
    **dict.fromkeys(("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "JAXJob"), ("kubeflow.org", _Reader.training_job)),
    "RayCluster": ("ray.io", _Reader.ray_cluster),
    "LeaderWorkerSet": ("leaderworkerset.x-k8s.io", _Reader.leader_worker_set),
}
_SPELLINGS = {kind.lower(): kind for kind in _WORKLOADS}


def _number(place: Place, default: int = 1) -> int:
    number: int | None = place.read(Count | None)
    return default if number is None else number


def _objects(place: Place) -> Iterator[Place]:
    """A document that is only words is a title."""
    if isinstance(place.value, list) or str(place.at("kind").value).endswith("List"):
        for item in (place if isinstance(place.value, list) else place.at("items")).members():
            yield from _objects(item)
    elif isinstance(place.value, dict):
        yield place


async def read_job_file(text: str, namespace: str, pace: Pace) -> Submission:
    file, others = Submission(), []
    for place in (each for document in await documents_in(text, pace) for each in _objects(document)):
        await pace.pause()
        if "kind" not in place.value:
            check_fields(place, "object", [], deep=False)
        written, version = place.at("kind").read(str), place.at("apiVersion").read(str | None)
        kind, group = _SPELLINGS.get(written.lower(), ""), (version or "").rpartition("/")[0]
        if kind and not group and _WORKLOADS[kind][0]:
            raise place.at("apiVersion").error(
                f"a {kind} is in the group {_WORKLOADS[kind][0]}, which must be named here"
            )
        if kind and group.lower() == _WORKLOADS[kind][0]:
            reader = _Reader(place, kind, namespace, file.doubts)
            _WORKLOADS[kind][1](reader, place.at("spec"))
            file.workloads += [reader.workload] if reader.workload.pod_sets else []
            _check_size(file, place)
        elif companion := _COMPANIONS.get(written.lower()):
            name, namespaced, projection = companion
            found = place.read(projection)
            within = (found.metadata.namespace or namespace) if namespaced else ""
            file.objects.setdefault(name, {}).setdefault(within, {})[found.metadata.name] = found
        elif written.lower() not in _WITHOUT_PODS.split():
            others.append(f"{written[:63]} of {group[:100]}" if kind else written[:63])
            queue = "; Volcano's queue was not checked" if group.endswith("volcano.sh") else ""
            file.doubts.append(f"The kind {others[-1]} is not read, so any pods that it makes were not judged{queue}")
    if not file.workloads and not others:
        raise InputError(f"the file makes no pods. It needs a {listed(_WORKLOADS, 20).replace(' and ', ' or ')}")
    return file


def _check_size(file: Submission, place: Place) -> None:
    pod_sets = [each for workload in file.workloads for each in workload.pod_sets]
    if len(pod_sets) > MOST_POD_SETS or sum(each.count for each in pod_sets) > MOST_COPIES:
        raise place.error(f"the file passes the limit of {MOST_COPIES:,} pods, or of {MOST_POD_SETS} kinds of pod")
