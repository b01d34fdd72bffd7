"""The list of waiting jobs: unbound pods, and the pods that a quota or a queue keeps from being made."""

from collections.abc import Iterator

from gputally.demand import WaitingJob
from gputally_core.wording import listed
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.facts.hopeless import Hopeless
from gputally_ingest_kubernetes.objects.policy_schema import ResourceClaimTemplate, ResourceQuota
from gputally_ingest_kubernetes.objects.specs import amounts
from gputally_ingest_kubernetes.records.kinds import NODE, POD, Kinds
from gputally_ingest_kubernetes.records.optional_kinds import CLAIM_TEMPLATE, LOCAL_QUEUE, QUOTA, WORKLOAD
from gputally_ingest_kubernetes.records.types import ControllerRecord, Demand, PodRecord, PolicyRecord
from gputally_ingest_kubernetes.records.waiting import waiting_job


class WaitingJobs:
    def __init__(self, cluster: Cluster, kinds: Kinds) -> None:
        self._cluster = cluster
        self._kinds = kinds
        self._hopeless = Hopeless(cluster.nodes)
        self._ids: dict[str, str] = {}

    def changes(self) -> Iterator[tuple[str, WaitingJob | None]]:
        cluster = self._cluster
        touched = cluster.touched_waiting | self._hopeless.review(cluster.changed_node_objects)
        cluster.touched_waiting, cluster.changed_node_objects = set(), set()
        for key in sorted(touched):
            controller = cluster.controllers.get(key)
            job, pod = self._of_controller(key, controller) if controller else self._of_pod(key)
            demand = pod.wait.demand if job and pod and pod.wait and cluster.knows_all(NODE) else None
            if job and demand and not job.shape.resource:
                demand = demand._replace(resource=None)  # DRA may serve it.
            if self._hopeless.watch(key, demand) and job and demand:
                job = job.model_copy(update={"never": _never(demand)})
            old = self._ids.pop(key, None)
            if old is not None and not (job and job.id == old):
                yield old, None
            if job:
                self._ids[key] = job.id
                yield job.id, job

    def _of_pod(self, key: str) -> tuple[WaitingJob | None, PodRecord | None]:
        cluster = self._cluster
        if POD in cluster.unreadable or (pod := cluster.pods.get(key)) is None:
            return None, None
        wants = (claim.wants for claim in map(cluster.claims.get, pod.claims) if claim)
        return waiting_job(pod, wants, cluster.served_by_dra), pod

    def _of_controller(self, key: str, controller: ControllerRecord) -> tuple[WaitingJob | None, PodRecord | None]:
        """A job of several parts is listed by the part that wants the most GPUs."""
        cluster, found = self._cluster, []
        templates = cluster.policies.within(CLAIM_TEMPLATE, key.split("/")[1])
        for each in controller.missing if controller.listed and controller.kind not in cluster.policies.unseen else ():
            known = (one.value for one in map(templates.get, each.claim_templates) if isinstance(one, PolicyRecord))
            devices = (one.spec.spec.devices for one in known if isinstance(one, ResourceClaimTemplate))
            wants = (self._kinds.dra.wanted_by(one)[0] for one in devices)
            if each.pod and (job := waiting_job(each.pod, wants, cluster.served_by_dra)):
                found.append((job, each))
        if not found:
            return None, None
        job, part = max(found, key=lambda pair: pair[0].shape.gpus * pair[1].count)
        count = sum(each.count for other, each in found if other.shape.gpus == job.shape.gpus)
        # Kueue gives its reason in the Job's Workload.
        related = (each for each in cluster.named[controller.names[0]].values() if isinstance(each, ControllerRecord))
        reason = next((each for each in related if each.kind == WORKLOAD), controller).reason
        never = self._never_admitted(key.split("/")[1], controller, job, reason)
        update = {"id": f"{job.id}/{controller.kind}", "jobs": count, "reason": reason, "never": never}
        return job.model_copy(update=update), part.pod

    def _never_admitted(self, namespace: str, controller: ControllerRecord, job: WaitingJob, reason: str) -> str | None:
        policies = self._cluster.policies
        if controller.held and controller.queue and LOCAL_QUEUE not in policies.unseen:
            if controller.queue not in policies.within(LOCAL_QUEUE, namespace):
                return f"{namespace} has no LocalQueue {controller.queue}"
            if "> maximum capacity" in reason and "unused quota" not in reason:
                return "that is more than its ClusterQueue can ever give"
        for record in policies.within(QUOTA, namespace).values():
            quota = (
                record.value.spec
                if isinstance(record, PolicyRecord) and isinstance(record.value, ResourceQuota)
                else None
            )
            most = amounts(quota.hard).get(f"requests.{job.shape.resource}") if quota else None
            if quota and most is not None and most < job.shape.gpus and not (quota.scopes or quota.scope_selector):
                return f"the ResourceQuota of {namespace} allows only {most} in all"
        return None


def _never(demand: Demand) -> str:
    selected = listed(map(str, demand.terms[0])) if len(demand.terms) == 1 else "its node affinity"
    return f"no node with that many GPUs matches {selected}"[:400]
