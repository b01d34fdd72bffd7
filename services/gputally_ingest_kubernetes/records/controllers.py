"""Reads what waits without a pod, because a quota or a queue holds it back."""

from collections.abc import Mapping
from typing import Any

import msgspec

from gputally_ingest_kubernetes.objects import schema
from gputally_ingest_kubernetes.objects.controller_schema import Controller
from gputally_ingest_kubernetes.records.optional_kinds import JOB, QUEUE_LABEL, REPLICA_SET, STATEFUL_SET, WORKLOAD
from gputally_ingest_kubernetes.records.pod_details import labels_in, names_of, owners_of
from gputally_ingest_kubernetes.records.pods import PodReader
from gputally_ingest_kubernetes.records.types import ControllerRecord, MissingPods, moment

_MOST_PODS = 1_000_000
_LONGEST_REASON = 1000
_LISTED_BY_THEMSELVES = (JOB, "Pod", STATEFUL_SET, "LeaderWorkerSet")
"""Owners of a Workload that are in the waiting list already, as a Job or as gated pods."""


class _Template(schema.Part):
    spec: schema.PodSpec
    metadata: schema.Meta = msgspec.field(default_factory=schema.Meta)


_TEMPLATE = msgspec.json.Decoder(_Template)


class ControllerReader:
    def __init__(self, kind: str, pods: PodReader) -> None:
        self._kind = kind
        self._pods = pods

    def read(self, given: Controller) -> ControllerRecord | None:
        """None unless it lacks pods."""
        metadata, spec = given.metadata, given.spec
        conditions = {each.type: each for each in given.status.conditions or ()}
        true = {name for name, each in conditions.items() if each.is_true}
        wanted = [] if metadata.deletion_timestamp else self._missing(given, true)
        if not (wanted := [(template, min(count, _MOST_PODS)) for template, count in wanted if count > 0]):
            return None
        labels, owners = labels_in(metadata.labels), owners_of(metadata)
        queue, held = spec.queue_name or labels.get(QUEUE_LABEL), spec.suspend or self._kind == WORKLOAD
        if self._kind == WORKLOAD:
            listed = spec.active and not any(owner.kind in _LISTED_BY_THEMSELVES for owner in owners)
        elif held:
            # A Job that its user has suspended is not waiting, and the parts of a JobSet wait as one Workload.
            listed = bool(queue) and all(owner.kind == "CronJob" for owner in owners)
        else:
            # Every new Job lacks its pods until its controller has looked at it.
            listed = self._kind != JOB or bool(given.status.start_time)
        said = conditions.get("ReplicaFailure") or conditions.get("QuotaReserved")
        reason = (said and said.message) or (
            f"Waiting in the queue {queue}" if held else "Its pods have not been created"
        )
        name = owners[0].name if owners and self._kind in (REPLICA_SET, WORKLOAD) else metadata.name
        return ControllerRecord(
            kind=self._kind,
            names=names_of(metadata),
            labels=labels,
            missing=tuple(self._pods_of(metadata, name, template, count) for template, count in wanted),
            queue=queue,
            held=held,
            listed=listed,
            active=spec.active,
            reserved="QuotaReserved" in true,
            priority=spec.priority,
            since=moment(metadata.creation_timestamp),
            reason=reason[:_LONGEST_REASON],
        )

    def read_malformed(self, given: Mapping[str, Any], key: str, fault: str) -> None:
        """It holds no GPU, so no count suffers from leaving it out."""

    def _missing(self, given: Controller, true: set[str]) -> list[tuple[msgspec.Raw, int]]:
        spec, status = given.spec, given.status
        if self._kind == WORKLOAD:
            return [] if true & {"Admitted", "Finished"} else [(s.template, s.count) for s in spec.pod_sets or ()]
        if self._kind != JOB:
            stuck = "ReplicaFailure" in true if self._kind == REPLICA_SET else status.observed_generation
            return [(spec.template, spec.replicas - status.replicas)] if stuck else []
        if true - {"Suspended"}:
            return []
        if spec.completions is None:
            return [] if status.succeeded else [(spec.template, spec.parallelism - status.active)]
        return [(spec.template, min(spec.parallelism, spec.completions - status.succeeded) - status.active)]

    def _pods_of(self, owner: schema.Meta, name: str, raw: msgspec.Raw, count: int) -> MissingPods:
        template = _TEMPLATE.decode(raw)
        labels = labels_in(template.metadata.labels)
        metadata = msgspec.structs.replace(
            owner, name=name, labels=msgspec.Raw(msgspec.json.encode(labels_in(owner.labels) | labels))
        )
        spec = msgspec.structs.replace(template.spec, node_name=None)
        templates = [each.resource_claim_template_name for each in spec.resource_claims or ()]
        return MissingPods(
            count=count,
            labels=labels,
            spec=msgspec.json.encode(template.spec),
            pod=self._pods.read(schema.Pod(metadata, spec)),
            claim_templates=tuple(filter(None, templates)),
        )
