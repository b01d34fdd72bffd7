"""Proves on the cluster itself which scheduler binds which pod. Nothing else in gputally writes to a cluster."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from gputally.errors import UnreachableError
from gputally.fit import JobShape
from gputally.reader import Reader
from gputally.scheduling import SCHEDULER_NAME
from gputally_scheduler_config import names
from gputally_scheduler_config.cluster_api import ClusterApi, Refused
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.inventory import Inventory
from gputally_scheduler_config.packing import installed
from gputally_scheduler_config.packing.manifests import RESTRICTED
from gputally_scheduler_config.placement.kubernetes.tolerations import for_taints

RUN_LABEL = "gputally/verify"
_DEFAULT, _ABSENT = "default-scheduler", "no-such-scheduler"
_NAMED = {"packing": SCHEDULER_NAME, "unnamed": None, "absent": _ABSENT}
_POLL_SECONDS = 0.25
# How long the pod that must wait is watched, and how long the event that names a pod's scheduler may lag.
_STILL_WAITING_SECONDS, _EVENT_SECONDS = 2, 5
_REMEDIES = {
    "Assign": "Gatekeeper's webhook may be down: see `kubectl -n gatekeeper-system get pods`, and the Assign's status.",
    "MutatingAdmissionPolicy": "Check that its binding exists, and that the API server has the feature gate on.",
}

Mutator = Literal["none", "gpu_pods", "all_pods", "not_working", "not_tested"]
"""The last two are installed for the namespace: one took no pod, and one looks for a label that the pods lacked."""


class Probe(BaseModel):
    pod: str
    names: str | None
    """The scheduler that the pod named."""
    gpu: bool
    admitted_for: str
    node: str | None = None
    bound_by: str | None = None
    expected: str | None
    """The scheduler that should bind it; None if it should wait."""
    detail: str = ""
    passed: bool = False


class Verification(BaseModel):
    namespace: str
    mutator: Mutator
    passed: bool
    pods: list[Probe]
    notes: list[str]


@dataclass(frozen=True)
class Trial:
    api: ClusterApi
    reader: Reader
    inventory: Inventory
    namespace: str
    label: str | None
    image: str
    timeout: float

    @property
    def _pods(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods"

    def run(self) -> Verification:
        run = secrets.token_hex(3)
        resource, room = self._gpu_with_room()
        mutator, notes = self._mutator(run, resource)
        if mutator in ("not_working", "not_tested"):
            return Verification(namespace=self.namespace, mutator=mutator, passed=False, pods=[], notes=notes)
        gpu = resource if mutator == "gpu_pods" and room else None
        if mutator == "gpu_pods":
            notes.append(
                "Each pod asked for one GPU. A dry run shows that pods without one keep their scheduler."
                if gpu
                else f"No GPU is free, so the pods asked for none. In a dry run, a GPU pod went to {SCHEDULER_NAME}."
            )
        taken = mutator == "all_pods" or gpu is not None
        batches = [[role] for role in _NAMED] if gpu and room < len(_NAMED) else [list(_NAMED)]
        probes = []
        for roles in batches:
            with self._created([self._pod(run, role, gpu) for role in roles], run) as pods:
                batch = [_probe(pod, _NAMED[role], gpu, taken) for role, pod in zip(roles, pods, strict=True)]
                self._watch(batch)
                probes += batch
        if any(probe.admitted_for == SCHEDULER_NAME and not (probe.node or probe.detail) for probe in probes):
            notes.append(
                f"{SCHEDULER_NAME} looked at no pod within {self.timeout:g} s. Apply `gputally scheduler manifests`, "
                f"then read `kubectl -n kube-system logs deployment/{SCHEDULER_NAME}`."
            )
        passed = all(probe.passed for probe in probes)
        return Verification(namespace=self.namespace, mutator=mutator, passed=passed, pods=probes, notes=notes)

    def _gpu_with_room(self) -> tuple[str, int]:
        """The extended resource of which most probes could start, and how many."""
        source = self.inventory.source.name
        resources = self.inventory.resources or ["nvidia.com/gpu"]
        room = {name: self.reader.fit(JobShape(resource=name), source=source, limit=1).placements for name in resources}
        return max(room.items(), key=lambda entry: entry[1])

    def _mutator(self, run: str, resource: str) -> tuple[Mutator, list[str]]:
        """Dry runs show what admission does, whichever engine does it."""

        def is_taken(gpu: str | None) -> bool:
            admitted = self.api.create(self._pods, self._pod(run, "unnamed", gpu), dry_run=True)
            return bool(admitted["spec"].get("schedulerName") == SCHEDULER_NAME)

        no_gpu_allowed = False
        try:
            if is_taken(None):
                return "all_pods", []
            if is_taken(resource):
                return "gpu_pods", []
        except UnreachableError as error:
            detail = error.detail if isinstance(error, Refused) else ""
            if "failed calling webhook" in detail:
                return "not_working", [f"No pod can be created while an admission webhook is down: {detail}"]
            if not (no_gpu_allowed := "quota" in detail):
                raise
        return self._idle_mutator(run, no_gpu_allowed)

    def _idle_mutator(self, run: str, no_gpu_allowed: bool) -> tuple[Mutator, list[str]]:
        """No pod was mutated. That is right only if no mutator is installed for them."""
        try:
            rules = list(installed.mutators(self.api, self.namespace, self.inventory.source.api_versions))
        except UnreachableError as error:
            if not isinstance(error, Refused):
                raise
            return "none", [f"A mutator may be installed and not working. That could not be checked: {error.detail}"]
        # A namespace whose quota allows no GPU has no pods for a GPU-only policy to take.
        rules = [rule for rule in rules if rule.kind == "Assign" or not no_gpu_allowed]
        labels = self._pod(run, "unnamed", None)["metadata"]["labels"]
        for rule in rules:
            if installed.selects(rule.pod_selector, labels):
                note = f"The {rule.kind} {rule.name} should send new pods here to {SCHEDULER_NAME}, but did not."
                return "not_working", [note, _REMEDIES[rule.kind]]
        if rules:
            return "not_tested", [f"The {rules[0].kind} {rules[0].name} takes only labelled pods: give its `label`."]
        return "none", []

    def _pod(self, run: str, role: str, gpu: str | None) -> Document:
        labels = {RUN_LABEL: run}
        if self.label:
            key, value = names.label(self.label)
            labels[key] = "true" if value is None else value
        # Limits, and the restricted security profile, get it past most namespaces' rules.
        amounts = {"cpu": "100m", "memory": "128Mi", **({gpu: "1"} if gpu else {})}
        container = {"name": "pause", "image": self.image, "securityContext": RESTRICTED}
        spec = {
            **({"schedulerName": _NAMED[role]} if _NAMED[role] else {}),
            "containers": [{**container, "resources": {"requests": amounts, "limits": amounts}}],
            "tolerations": for_taints(taint for facts in self.inventory.facts for taint in facts.taints),
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            # Should this process be killed outright, the kubelet still frees the GPU.
            "activeDeadlineSeconds": int(self.timeout) + 300,
        }
        metadata = {"name": f"gputally-verify-{run}-{role}", "labels": labels}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    @contextmanager
    def _created(self, pods: list[Document], run: str) -> Iterator[list[Document]]:
        try:
            yield [self.api.create(self._pods, pod) for pod in pods]
        finally:
            # By name, and all of them: a request that timed out may still have made its pod.
            failures = []
            for pod in pods:
                try:
                    self.api.delete(f"{self._pods}/{pod['metadata']['name']}", grace_seconds=0)
                except UnreachableError as error:
                    failures.append(error)
            if failures:
                remedy = f"kubectl delete pods -n {self.namespace} -l {RUN_LABEL}={run}"
                raise UnreachableError(f"test pods may be left; remove them with `{remedy}` ({failures[0]})")

    def _watch(self, probes: list[Probe]) -> None:
        deadline = time.monotonic() + self.timeout
        pending = [probe for probe in probes if probe.expected]
        while (pending := list(filter(self._is_pending, pending))) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if waiting := [probe for probe in probes if not probe.expected]:
            time.sleep(_STILL_WAITING_SECONDS)
            for probe in waiting:
                self._is_pending(probe)
        deadline = time.monotonic() + _EVENT_SECONDS
        for probe in probes:
            if probe.node:
                probe.bound_by = self._reported_binder(probe, deadline)
            if probe.node and not probe.bound_by:
                probe.bound_by, probe.detail = probe.admitted_for, "by its schedulerName; no event could be read"
            probe.passed = probe.bound_by == probe.expected

    def _is_pending(self, probe: Probe) -> bool:
        pod = self.api.get(f"{self._pods}/{probe.pod}")
        conditions = pod.get("status", {}).get("conditions", [])
        probe.node = pod["spec"].get("nodeName")
        said = (each.get("message", "") for each in conditions if each.get("type") == "PodScheduled")
        probe.detail = "" if probe.node else next(said, "")
        return not probe.node

    def _reported_binder(self, probe: Probe, deadline: float) -> str | None:
        query = {"fieldSelector": f"involvedObject.name={probe.pod},reason=Scheduled"}
        while True:
            try:
                events = self.api.get(f"/api/v1/namespaces/{self.namespace}/events", query).get("items") or []
            except UnreachableError as error:
                if isinstance(error, Refused):
                    return None
                raise
            for event in events:
                if binder := event.get("reportingComponent") or event.get("source", {}).get("component"):
                    return str(binder)
            if time.monotonic() > deadline:
                return None
            time.sleep(_POLL_SECONDS)


def _probe(pod: Document, named: str | None, gpu: str | None, taken: bool) -> Probe:
    admitted_for = pod["spec"].get("schedulerName", _DEFAULT)
    expected = SCHEDULER_NAME if taken else None if named == _ABSENT else named or _DEFAULT
    return Probe(pod=pod["metadata"]["name"], names=named, gpu=bool(gpu), admitted_for=admitted_for, expected=expected)
