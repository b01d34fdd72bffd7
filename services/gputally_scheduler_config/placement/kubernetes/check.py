"""A server-side dry run of a job description, and what a refusal means."""

import re
from typing import NamedTuple

from gputally.errors import UnreachableError
from gputally_core.wording import listed
from gputally_scheduler_config import names
from gputally_scheduler_config.cluster_api import ClusterApi, Refused
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.placement.kubernetes.tolerations import tolerated
from gputally_scheduler_config.placement.planning import Plan

_WITH_LIMITS = "try --resources scale=0, with --cpu and --memory, which sets the limits equal to the requests"
_MEANINGS = (
    (r"must specify .*ephemeral-storage", "A ResourceQuota counts disk: give --resources disk_mb=N, and scale=0"),
    (r"must specify .*limits\.", f"A ResourceQuota needs limits: {_WITH_LIMITS}"),
    (r"(?i)no limit is specified|limit to request ratio", f"A LimitRange needs limits: {_WITH_LIMITS}"),
    (r"less than or equal to \S+ limit", f"A LimitRange's default limit is below the request: {_WITH_LIMITS}"),
    (r"maximum \S+ usage per", "A LimitRange allows less than this: ask for less"),
    (r"minimum \S+ usage per", "A LimitRange requires more than this: raise --cpu or --memory"),
    (r"exceeded quota", "The namespace's ResourceQuota has too little left: ask for less, or wait for other jobs"),
    (r"(?i)toleration", "An admission rule objects to the tolerations: add the one it wants with --toleration"),
    (r"violates PodSecurity", "The namespace's Pod Security level needs a securityContext: add what it names"),
    (r"no PriorityClass", "That priority class does not exist: see `kubectl get priorityclass`"),
    (r'namespaces "[^"]*" not found', "That namespace does not exist: give another with --namespace"),
    (r"cannot create resource", "These credentials may not create it there: try another --namespace"),
)


class Verdict(NamedTuple):
    passed: bool
    notes: list[str]


def check(api: ClusterApi, plan: Plan) -> Verdict:
    """Nothing is stored."""
    namespace = names.dns_label(plan.job.request.namespace or api.namespace, "namespace")
    admitted: Document = {}
    for document in plan.description.admitted:
        version, kind = document["apiVersion"], document["kind"]
        path = f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/{namespace}/{kind.lower()}s"
        # An earlier run of the same job must not make this one a conflict.
        metadata = {"generateName": f"{document['metadata']['name'][:40]}-", "namespace": namespace}
        try:
            admitted = api.create(path, {**document, "metadata": metadata}, dry_run=True)
        except UnreachableError as error:
            if not isinstance(error, Refused) or error.status not in (400, 403, 404, 422):
                raise
            meanings = [f"{meaning}." for pattern, meaning in _MEANINGS if re.search(pattern, error.detail)]
            return Verdict(False, [f"The API server refuses the {kind} in {namespace}: {error.detail}", *meanings[:1]])
    quota = next((miss for miss in plan.target.fit.why_not if miss.reason == "quota"), None)
    if quota and plan.job.request.namespace and plan.job.request.copies > 1:
        return Verdict(False, ["The API server accepts one pod, but the namespace's quota has no room for all."])
    if missing := _missing_tolerations(plan, admitted["spec"].get("tolerations", [])):
        return Verdict(False, [missing])
    return Verdict(True, [f"The API server accepts it in {namespace}.", *_added_limits(plan, admitted)])


def _missing_tolerations(plan: Plan, tolerations: list[Document]) -> str | None:
    """Admission does not look at taints, but may add tolerations, so the admitted pod is held against the nodes."""
    barring = [[t.label for t in offer.taints if not tolerated(t, tolerations)] for offer in plan.target.large_enough]
    if not barring or not all(barring):
        return None
    taints = min(barring, key=len)
    flags = " ".join(f"--toleration {taint}" for taint in taints)
    remedy = "Snakemake's plugin cannot add one" if plan.job.format == "snakemake" else f"if meant for you, add {flags}"
    return (
        f"The API server accepts it, but no matching node would: it lacks a toleration for {listed(taints)}; {remedy}."
    )


def _added_limits(plan: Plan, admitted: Document) -> list[str]:
    written, stored = (
        pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
        for pod in (plan.description.admitted[-1], admitted)
    )
    added = [f"{name}={amount}" for name, amount in stored.items() if name not in written]
    return [f"The namespace adds the limits {listed(added)}; scale=0 sets your own."] if added else []
