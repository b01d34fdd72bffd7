"""Reads a Pod."""

import re
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from gputally.facts import Holder
from gputally_ingest_kubernetes.devices.hami import shares_of
from gputally_ingest_kubernetes.devices.resources import MOST_UNITS, GpuResources
from gputally_ingest_kubernetes.objects import schema
from gputally_ingest_kubernetes.objects.malformed import text_at
from gputally_ingest_kubernetes.objects.pod_requests import DISK, RequestAdder, conditions_of
from gputally_ingest_kubernetes.records.pod_details import detail_of, names_of, shared
from gputally_ingest_kubernetes.records.types import Admission, PodRecord, Unbound, moment
from gputally_ingest_kubernetes.records.waiting import ShapeReader
from gputally_ingest_kubernetes.settings import KubernetesSettings

FINISHED = ("Succeeded", "Failed")
_LABELS = msgspec.json.Decoder(dict[str, schema.Scalar] | None)
_NO_STATUS = schema.PodStatus()


class PodReader:
    def __init__(
        self, settings: KubernetesSettings, resources: GpuResources, shapes: ShapeReader, judging: bool
    ) -> None:
        self._settings = settings
        self._shapes = shapes
        self._counted = resources.named
        self._uncounted = resources.is_uncounted
        self._judging = judging
        self._requests = RequestAdder(lambda name: judging or resources.named(name) or resources.is_uncounted(name))

    def read(self, pod: schema.Pod) -> PodRecord | None:
        """None for a pod that neither holds nor wants anything of a node."""
        spec, status = pod.spec, pod.status or _NO_STATUS
        bound = bool(spec.node_name)
        if not bound and (status.phase in FINISHED or pod.metadata.deletion_timestamp):
            return None
        units = self._requests.total(pod)
        cpu, memory, disk = units.pop("cpu", 0), units.pop("memory", 0), units.pop(DISK, 0)
        claims = _claims(pod, status) if spec.resource_claims or status.extended_resource_claim_status else ()
        uncounted: tuple[str, ...] = ()
        others: dict[str, int] = {}
        if units:
            # Where DRA serves an extended resource, the pod's claim holds the devices.
            extended = status.extended_resource_claim_status if bound else None
            by_claim = [each.resource_name for each in (extended and extended.request_mappings) or ()]
            asked = {name: count for name, count in units.items() if count and name not in by_claim}
            units = {name: min(count, MOST_UNITS) for name, count in asked.items() if self._counted(name)}
            others = {name: count for name, count in asked.items() if name not in units}
            uncounted = tuple(filter(self._uncounted, others))
        node = _node_name(spec.node_name or status.nominated_node_name or "")
        admission = _admission(pod, status) if bound and units else None
        if status.phase in FINISHED:
            return PodRecord(node, bound=False, admission=admission) if admission else None
        wants_gpus = bool(units or claims)
        if not (node or wants_gpus or self._judging):
            return None
        backfill = (spec.priority or 0) < 0 or spec.priority_class_name in self._settings.backfill_priority_classes
        listed = wants_gpus or backfill or not bound
        holder = self._holder(pod, status, units, cpu, memory, backfill) if listed else None
        wait = self._shapes.wait(pod, status, holder) if holder and wants_gpus and not bound else None
        shares = shares_of(pod.metadata.annotations) if bound and units else ()
        detail = detail_of(pod, others) if self._judging else None
        unbound = _unbound(pod, status) if self._judging and not bound else None
        return PodRecord(
            node, cpu, memory, bound, claims, holder, wait, shares, uncounted, admission, disk, detail, unbound
        )

    def read_malformed(self, pod: Mapping[str, Any], key: str, fault: str) -> PodRecord | None:
        if text_at(pod, "status", "phase") in FINISHED:
            return None
        node = text_at(pod, "spec", "nodeName") or text_at(pod, "status", "nominatedNodeName")
        return PodRecord(schema.node_name(node) or None, fault=fault)

    def _holder(
        self, pod: schema.Pod, status: schema.PodStatus, units: dict[str, int], cpu: int, memory: int, backfill: bool
    ) -> Holder:
        metadata = pod.metadata
        labels = _LABELS.decode(metadata.labels) or {}
        namespace = metadata.namespace or "default"
        workload = f"{namespace}/{metadata.name}"
        evicting = bool(metadata.deletion_timestamp) and any(
            each.type == "DisruptionTarget" and each.is_true for each in conditions_of(status)
        )
        return Holder(
            id=f"{workload}/{metadata.uid[-12:]}" if metadata.uid else workload,
            workload=workload,
            user=_first(labels, self._settings.user_labels),
            project=_first(labels, self._settings.project_labels) or namespace,
            units=units,
            cpu_milli=cpu,
            memory_bytes=memory,
            backfill=backfill,
            priority=pod.spec.priority or 0,
            phase="Terminating" if metadata.deletion_timestamp else status.phase,
            evicting=evicting,
            since=moment(status.start_time or metadata.creation_timestamp),
        )


def _unbound(pod: schema.Pod, status: schema.PodStatus) -> Unbound:
    """A claim that has been made from its template takes the template's place."""
    made = {each.name: each for each in status.resource_claim_statuses or () if each.resource_claim_name}
    claims = [made.get(each.name, each) for each in pod.spec.resource_claims or ()]
    spec = msgspec.structs.replace(pod.spec, resource_claims=claims)
    return Unbound(names_of(pod.metadata), shared(msgspec.json.encode(spec)))


@lru_cache(maxsize=16_384)
def _node_name(given: str) -> str | None:
    return sys.intern(schema.node_name(given)) or None


def _admission(pod: schema.Pod, status: schema.PodStatus) -> Admission | None:
    created = moment(pod.metadata.creation_timestamp or status.start_time)
    at, reason = created.timestamp() if created else 0, status.reason or ""
    if status.phase == "Failed" and (reason == "UnexpectedAdmissionError" or re.match("OutOf.*/", reason)):
        return Admission(at, reason[:100])
    started = status.phase in ("Running", "Succeeded") or (status.phase == "Failed" and not reason)
    return Admission(at) if started else None


def _first(labels: Mapping[str, schema.Scalar], keys: list[str]) -> str | None:
    for key in keys:
        if labels.get(key):
            return schema.text(labels[key])
    return None


def _claims(pod: schema.Pod, status: schema.PodStatus) -> tuple[str, ...]:
    """A claim that is yet to be made from its template has no name."""
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses or ()}
    names = [each.resource_claim_name or made.get(each.name) or "" for each in pod.spec.resource_claims or ()]
    if status.extended_resource_claim_status:
        names.append(status.extended_resource_claim_status.resource_claim_name or "")
    return tuple(dict.fromkeys(f"{pod.metadata.namespace or 'default'}/{name}" for name in names))
