"""Reads objects that were saved, rather than served: they may be partial, repeated or written by hand."""

import json
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from gputally.errors import InputError
from gputally.inventory import Observation
from gputally_ingest_kubernetes.api.identity import Identity, minor_version
from gputally_ingest_kubernetes.facts.findings import SAVE
from gputally_ingest_kubernetes.facts.observation import ClusterObserver
from gputally_ingest_kubernetes.facts.policies import NOT_SAVED
from gputally_ingest_kubernetes.objects.malformed import list_at, mapping_at, text_at, value_at
from gputally_ingest_kubernetes.records.kinds import CLAIM, CLASS, NODE, POD, SLICE, Kind, Read, plural
from gputally_ingest_kubernetes.records.optional_kinds import (
    CLUSTER_QUEUE,
    COHORT,
    KUEUE,
    NAMESPACE,
    OPTIONAL,
    PRIORITY_CLASS,
)
from gputally_ingest_kubernetes.records.types import PodRecord, Record, moment

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_SNAKE_CASE = {
    re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name): name
    for name in ("nodeName", "nodeInfo", "initContainers", "creationTimestamp", "resourceClaims", "reservedFor")
}
_CORE_GROUPS = ("", "resource.k8s.io")


class SavedObjects:
    def __init__(self, observer: ClusterObserver) -> None:
        self._observer = observer
        self._seen: set[str] = set()
        self._versions: dict[tuple[str, str], int] = {}
        self._api_versions: set[str] = set()
        self._kubelet: str | None = None
        self._latest: datetime | None = None
        self._count = 0

    def read(self, objects: Iterable[dict[str, Any]]) -> Observation:
        observer, cluster = self._observer, self._observer.cluster
        cluster.from_dump = True
        for each in objects:
            self._add(each)
        # Pods of which none refers to a claim show that there are none to speak of.
        if POD in self._seen and not cluster.pods_using:
            self._seen.add(CLAIM)
        for kind in {NODE, POD, SLICE, CLAIM, CLASS} - self._seen:
            cluster.set_unreadable(kind, "not in the dump")
            cluster.partial.pop(kind, None)
        self._note_optional_kinds()
        observer.identify(Identity(version=self._kubelet, api_versions=sorted(self._api_versions)))
        return observer.first_observation(self._latest)

    def _note_optional_kinds(self) -> None:
        """kubectl writes nothing for a kind of which there are none.

        Every cluster has namespaces and priority classes, so they show that the dump was saved for judging jobs.
        """
        cluster, seen = self._observer.cluster, self._seen
        for name, kind in OPTIONAL.items():
            implied = (
                CLUSTER_QUEUE in seen and name == COHORT if kind.group == KUEUE else {NAMESPACE, PRIORITY_CLASS} <= seen
            )
            cluster.set_unreadable(name, cluster.partial.pop(name, None if name in seen or implied else NOT_SAVED))

    def _add(self, given: dict[str, Any]) -> None:
        cluster = self._observer.cluster
        name, api_version = text_at(given, "kind") or _guess_kind(given), text_at(given, "apiVersion")
        self._count += 1
        if name == "Error":
            self._note_error(text_at(given, "message"))
            return
        if not name:
            cluster.unplaced.file("unknown", f"object {self._count}", Record(fault="it has no kind"), True)
        kind = self._observer.kinds.by_name.get(name.removesuffix("List"))
        # Other projects have kinds of these names too, such as Longhorn's and Cilium's Node.
        group = api_version.rpartition("/")[0]
        if kind is None or group not in (("", OPTIONAL[kind.name].group) if kind.name in OPTIONAL else _CORE_GROUPS):
            return
        self._seen.add(kind.name)
        if group and kind.name not in OPTIONAL:
            self._api_versions.add(api_version)
        if name != kind.name:
            return
        _refuse_other_spellings(given)
        key, version, record = _read(kind, given)
        if isinstance(record, PodRecord) and not record.node and text_at(given, "status", "phase") == "Running":
            cluster.partial[POD] = "a running pod does not name its node"
        if not key and kind.name == NODE:
            cluster.unplaced.file(NODE, f"object {self._count}", Record(fault="it has no name"), True)
        elif self._is_newest(kind.name, key, str(version)):
            cluster.put(kind.name, key or f"(no name)/{self._count}", record)
        self._note_time(value_at(given, "metadata", "creationTimestamp"))
        if kind.name == NODE:
            self._note_node(given)

    def _note_error(self, line: str) -> None:
        """kubectl prints what it did get, so an error beside the data means that some objects are missing."""
        if "doesn't have a resource type" in line:
            return
        kinds = (*self._observer.kinds.by_name, *OPTIONAL)
        named = [name for name in kinds if re.search(rf"(?<![\w-]){plural(name)}(?![\w-])", line)]
        if named or not re.search(r'resource "\w+"', line):
            # The line itself may name a user.
            cause = "kubectl was refused" if "forbidden" in line.lower() else "kubectl printed an error"
            self._observer.cluster.partial |= dict.fromkeys(named or [POD], f"{cause} while it was saved")

    def _is_newest(self, kind: str, key: str, version: str) -> bool:
        """Files that were saved at different moments may each hold the object."""
        if not (key and version.isascii() and version.isdigit() and len(version) < 20):
            return True
        newest = self._versions[kind, key] = max(int(version), self._versions.get((kind, key), 0))
        return int(version) == newest

    def _note_node(self, node: dict[str, Any]) -> None:
        for condition in list_at(node, "status", "conditions"):
            self._note_time(value_at(condition, "lastHeartbeatTime"))
        # No kubelet is newer than its API server.
        kubelet = text_at(node, "status", "nodeInfo", "kubeletVersion")[:100]
        if (minor_version(kubelet) or 0) > (minor_version(self._kubelet) or 0):
            self._kubelet = kubelet

    def _note_time(self, timestamp: object) -> None:
        time = moment(timestamp.isoformat() if isinstance(timestamp, datetime) else timestamp)
        if time and (self._latest is None or time > self._latest):
            self._latest = time


def _refuse_other_spellings(given: dict[str, Any]) -> None:
    """Fields that are not recognised would be skipped, and a pod without `nodeName` would hold nothing."""
    for part in ("metadata", "spec", "status"):
        if key := next(filter(_SNAKE_CASE.__contains__, mapping_at(given, part)), None):
            raise InputError(
                f"the dump has {key} where Kubernetes has {_SNAKE_CASE[key]}, as the Python client's to_dict() writes "
                f"it. Use ApiClient().sanitize_for_serialization() instead, or save it with: {SAVE}"
            )


def _read(kind: Kind, given: dict[str, Any]) -> Read:
    try:
        return kind.one(_ENCODER.encode(given))
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    # YAML allows keys, and JSON lone surrogates, that the fast encoder refuses.
    try:
        text = json.dumps(given, default=str, skipkeys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return kind.malformed({}, "it is nested too deeply")
    return kind.one(text.encode(errors="replace"))


def _guess_kind(given: dict[str, Any]) -> str:
    """A damaged pod may have lost its kind, and must still not leave its node looking idle."""
    return POD if text_at(given, "spec", "nodeName") else ""
