"""Reads a Pod."""

import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from gputally.facts import Holder
from gputally_ingest_kubernetes.devices.hami import shares_of
from gputally_ingest_kubernetes.devices.resources import MOST_UNITS, GpuResources
from gputally_ingest_kubernetes.objects import schema
from gputally_ingest_kubernetes.objects.malformed import text_at
from gputally_ingest_kubernetes.objects.pod_requests import RequestAdder, conditions_of
from gputally_ingest_kubernetes.records.types import PodRecord, moment
from gputally_ingest_kubernetes.records.waiting import ShapeReader
from gputally_ingest_kubernetes.settings import KubernetesSettings

FINISHED = ("Succeeded", "Failed")
_LABELS = msgspec.json.Decoder(dict[str, schema.Scalar] | None)
_NO_STATUS = schema.PodStatus()


class PodReader:
    def __init__(self, settings: KubernetesSettings, resources: GpuResources, shapes: ShapeReader) -> None:
        self._settings = settings
        self._shapes = shapes
        self._requests = RequestAdder(resources.named)

    def read(self, pod: schema.Pod) -> PodRecord | None:
        """None for a pod that neither holds nor wants anything of a node."""
        spec, status = pod.spec, pod.status or _NO_STATUS
        bound = bool(spec.node_name)
        if status.phase in FINISHED or (not bound and pod.metadata.deletion_timestamp):
            return None
        units = self._requests.total(pod)
        cpu, memory = units.pop("cpu", 0), units.pop("memory", 0)
        claims = _claims(pod, status) if spec.resource_claims or status.extended_resource_claim_status else ()
        if units:
            # Where DRA serves an extended resource, the pod's claim holds the devices.
            by_claim = bound and status.extended_resource_claim_status
            units = {name: min(count, MOST_UNITS) for name, count in units.items() if count and not by_claim}
        node = spec.node_name or status.nominated_node_name
        wants_gpus = bool(units or claims)
        if not (node or wants_gpus):
            return None
        backfill = (spec.priority or 0) < 0 or spec.priority_class_name in self._settings.backfill_priority_classes
        listed = wants_gpus or backfill or not bound
        holder = self._holder(pod, status, units, cpu, memory, backfill) if listed else None
        wait = self._shapes.wait(pod, status, holder) if holder and wants_gpus and not bound else None
        shares = shares_of(pod.metadata.annotations) if bound and units else ()
        return PodRecord(sys.intern(node) if node else None, cpu, memory, bound, claims, holder, wait, shares)

    def salvage(self, pod: Mapping[str, Any], key: str, fault: str) -> PodRecord | None:
        if text_at(pod, "status", "phase") in FINISHED:
            return None
        node = text_at(pod, "spec", "nodeName") or text_at(pod, "status", "nominatedNodeName")
        return PodRecord(node or None, fault=fault)

    def _holder(
        self, pod: schema.Pod, status: schema.PodStatus, units: dict[str, int], cpu: int, memory: int, backfill: bool
    ) -> Holder:
        metadata = pod.metadata
        labels = _LABELS.decode(metadata.labels) or {}
        namespace = metadata.namespace or "default"
        workload = f"{namespace}/{metadata.name}"
        evicting = bool(metadata.deletion_timestamp) and any(
            each.type == "DisruptionTarget" and each.status in ("True", True) for each in conditions_of(status)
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
