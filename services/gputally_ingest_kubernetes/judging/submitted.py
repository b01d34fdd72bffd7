"""A job that the cluster has already, as the pods of it that still wait."""

from dataclasses import replace

import msgspec

from gputally.errors import NotFoundError
from gputally_core.wording import listed
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.judging.wording import did_you_mean
from gputally_ingest_kubernetes.objects.specs import Spec
from gputally_ingest_kubernetes.records.kinds import POD, plural
from gputally_ingest_kubernetes.records.optional_kinds import CONTROLLERS, QUEUE_LABEL, WORKLOAD
from gputally_ingest_kubernetes.records.pod_details import labels_in
from gputally_ingest_kubernetes.records.types import ControllerRecord, PodRecord
from gputally_ingest_kubernetes.workloads.types import PodSet, Submission, Workload
from gputally_schedulers.judging import Pace

_OWN_LABELS = ("index", "pod-name")
"""How the labels end by which the pods of one workload differ."""


async def submitted_job(cluster: Cluster, name: str, pace: Pace, *, hides_names: bool) -> Submission:
    if "/" not in name and len(alike := [each for each in cluster.named if each.partition("/")[2] == name]) == 1:
        name = alike[0]
    found = dict(cluster.named.get(name, {}))
    controllers = [each for each in found.values() if isinstance(each, ControllerRecord)]
    controllers = [each for each in controllers if each.kind not in cluster.policies.unseen]
    pods = {key: each for key, each in found.items() if isinstance(each, PodRecord) and POD not in cluster.unreadable}
    # A Workload repeats the pods of what it stands for, and is needed only where that has not been read.
    queued = [each for each in controllers if each.kind == WORKLOAD]
    if not pods and queued and any(each.listed for each in queued):
        controllers = [each for each in queued if each.listed]
    elif pods or len(queued) < len(controllers):
        controllers = [each for each in controllers if each.kind != WORKLOAD]
    if not (pods or controllers):
        raise _not_found(cluster, name, hides_names)
    namespace, _, short = name.partition("/")
    reasons = [*(pod.wait.reason for pod in pods.values() if pod.wait), *(each.reason for each in queued + controllers)]
    job = Submission(is_submitted=True, last_reason=next(filter(None, reasons), None))
    if nominated := sorted({pod.node for pod in pods.values() if pod.node}):
        job.notes.append(f"The scheduler is making room for it on {listed(nominated)}, by evicting other pods")
    try:
        job.workloads += [await _of_pods(namespace, short, pods, pace)] if pods else []
        job.workloads += [_of_controller(namespace, short, each) for each in controllers]
    except msgspec.ValidationError:
        job.doubts.append("Its pods are malformed, so they could not be judged")
    return job


async def _of_pods(namespace: str, name: str, pods: dict[str, PodRecord], pace: Pace) -> Workload:
    sorts: dict[object, tuple[PodSet, list[str]]] = {}
    for key, pod in sorted(pods.items()):
        await pace.pause()
        if pod.unbound and pod.detail:
            labels = labels_in(pod.detail.labels)
            shared = frozenset(each for each in labels.items() if not each[0].endswith(_OWN_LABELS))
            spec = msgspec.json.decode(pod.unbound.spec, type=Spec)
            # Each pod's volume for its service account has a name of its own.
            spec.volumes = [each for each in spec.volumes or () if each.persistent_volume_claim or each.ephemeral]
            sort = msgspec.json.encode(spec), shared, key if any(each.ephemeral for each in spec.volumes) else None
            sorts.setdefault(sort, (PodSet(key.partition("/")[2], namespace, 0, labels, spec), []))[1].append(key)
    pod_sets = [replace(pods, count=len(keys), pod_names=tuple(keys)) for pods, keys in sorts.values()]
    return Workload("Pod", namespace, name, pod_sets[0].labels, pod_sets, exists=True)


def _of_controller(namespace: str, name: str, record: ControllerRecord) -> Workload:
    labels = record.labels | ({QUEUE_LABEL: record.queue} if record.queue else {})
    pod_sets = [
        PodSet("", namespace, each.count, each.labels, msgspec.json.decode(each.spec, type=Spec))
        for each in record.missing
    ]
    past_queue = record.kind == "Job" and not record.held
    return Workload(record.kind, namespace, name, labels, pod_sets, record.held, exists=True, past_queue=past_queue)


def _not_found(cluster: Cluster, name: str, hides_names: bool) -> NotFoundError:
    message = f"no waiting job is named {name[:253]!r}"
    if hides_names:
        return NotFoundError(f"{message}; `gputally jobs` lists them")
    if (pod := cluster.pods.get(name)) and pod.bound:
        return NotFoundError(f"{name} does not wait for a node: it has {pod.node}")
    if hint := did_you_mean(name, cluster.named):
        return NotFoundError(message + hint)
    if unseen := [plural(kind) for kind in CONTROLLERS[:-1] if kind in cluster.policies.unseen]:
        return NotFoundError(f"{message}. One that has no pod yet is not seen without {', '.join(unseen)}")
    return NotFoundError(f"{message}; write NAMESPACE/NAME, as `gputally jobs` lists them")
