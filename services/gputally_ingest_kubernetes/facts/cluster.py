"""One cluster's records, indexed so that a change leads straight to the nodes and waiting jobs that it touches."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from gputally_ingest_kubernetes.facts.policies import Policies
from gputally_ingest_kubernetes.objects.specs import HostPort, PodTerm
from gputally_ingest_kubernetes.records.kinds import CLAIM, CLASS, NODE, POD, RULE, SLICE
from gputally_ingest_kubernetes.records.optional_kinds import FOR_WAITING_JOBS, OPTIONAL, WORKLOAD
from gputally_ingest_kubernetes.records.types import (
    ClaimRecord,
    ClassRecord,
    ControllerRecord,
    NodeRecord,
    PodRecord,
    PolicyRecord,
    PoolId,
    Record,
    RuleRecord,
    SliceRecord,
)

_SERVES_EXTENDED = 34
"""The minor version from which DRA can serve an extended resource."""
Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Index(dict[Key, dict[str, Value]], Generic[Key, Value]):
    """Objects by name, under each key that they have. It keeps no empty entries."""

    def file(self, key: Key, name: str, value: Value, present: bool) -> None:
        if present:
            self.setdefault(key, {})[name] = value
        elif (entry := self.get(key)) is not None:
            entry.pop(name, None)
            if not entry:
                del self[key]


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeRecord] = {}
        self.pods: dict[str, PodRecord] = {}
        self.slices: dict[str, SliceRecord] = {}
        self.claims: dict[str, ClaimRecord] = {}
        self.rules: dict[str, RuleRecord] = {}
        self.classes: dict[str, ClassRecord] = {}
        self.last_admitted: dict[str, float] = {}
        """By node, when its newest GPU pod that started was created. It outlasts the pod."""
        self.pods_on: Index[str, PodRecord] = Index()
        self.pods_using: Index[str, PodRecord] = Index()
        self.slices_on: Index[str, SliceRecord] = Index()
        self.slices_in: Index[PoolId, SliceRecord] = Index()
        self.claims_in: Index[PoolId, ClaimRecord] = Index()
        self.policies = Policies()
        self.controllers: dict[str, ControllerRecord] = {}
        """By kind, namespace and name."""
        self.named: Index[str, PodRecord | ControllerRecord] = Index()
        """What waits, under each name that `why` takes."""
        self.queued: Index[str, ControllerRecord] = Index()
        """Kueue's Workloads that have no quota yet, by LocalQueue."""
        self.bound_in: Index[str, PodRecord] = Index()
        """By namespace. This and the next four hold the pods that have a node, and only where jobs are judged."""
        self.repelling: Index[PodTerm, PodRecord] = Index()
        self.listening: Index[HostPort, PodRecord] = Index()
        self.mounting: Index[str, PodRecord] = Index()
        self.placed_by: Index[str, PodRecord] = Index()
        self.unplaced: Index[str, Record] = Index()
        """By kind, the malformed objects whose node cannot be told."""
        self.unreadable: dict[str, str] = {}
        """Why the list of a kind is not known in full."""
        self.partial: dict[str, str] = {}
        """Why a dump has only some of the objects of a kind."""
        self.from_dump = False
        self.runs_kueue = False
        self.minor_version: int | None = None
        self.touched_nodes: set[str] = set()
        self.vacated_nodes: set[str] = set()
        """Those that a pod has left. One that has changed in any other way is in `touched_nodes`."""
        self.touched_waiting: set[str] = set()
        self.changed_node_objects: set[str] = set()
        self._stores: dict[str, Mapping[str, Record]] = {
            NODE: self.nodes,
            POD: self.pods,
            SLICE: self.slices,
            CLAIM: self.claims,
            RULE: self.rules,
            CLASS: self.classes,
        }

    def put(self, kind: str, key: str, record: Record | None) -> None:
        """None removes the object."""
        if kind in OPTIONAL:
            self._put_optional(kind, key, record)
            return
        old = self._stores[kind].get(key)
        if old == record:
            return
        if old is not None:
            self._file(key, old, False)
        if record is not None:
            self._file(key, record, True)
        elif kind == NODE:
            self.last_admitted.pop(key, None)

    def knows_all(self, kind: str) -> bool:
        return kind not in self.unreadable and kind not in self.partial

    def served_by_dra(self, resource: str) -> bool:
        """Whether a request for this extended resource can be given DRA devices."""
        if self.knows_all(CLASS):
            return any(each.extended_resource == resource for each in self.classes.values())
        # NVIDIA's and AMD's drivers are named after their resource: gpu.nvidia.com for nvidia.com/gpu.
        driver = ".".join(reversed(resource.split("/")))
        return (self.minor_version or _SERVES_EXTENDED) >= _SERVES_EXTENDED and any(
            pool[0] == driver for pool in self.slices_in
        )

    def replace(self, kind: str, records: Mapping[str, Record]) -> None:
        for key in (self.policies.keys(kind) if kind in OPTIONAL else self._stores[kind].keys()) - records.keys():
            self.put(kind, key, None)
        for key, record in records.items():
            self.put(kind, key, record)

    def set_unreadable(self, kind: str, why: str | None) -> None:
        if kind in OPTIONAL:
            if (kind in self.policies.unseen) != (why is not None):
                self.touched_waiting.update(self.controllers)
            _store_if(self.policies.unseen, kind, why)
            return
        if (kind in self.unreadable) != (why is not None):
            self.touched_nodes.update(self.nodes, self.slices_on)
            self.touched_waiting.update(key for key, pod in self.pods.items() if pod.wait)
        _store_if(self.unreadable, kind, why)

    def _put_optional(self, kind: str, key: str, record: Record | None) -> None:
        if (old := self.policies.stored(kind, key)) == record:
            return
        self.policies.put(kind, key, record)
        namespace, own = key.partition("/")[0], f"{kind}/{key}"
        for each, present in ((old, False), (record, True)):
            if isinstance(each, ControllerRecord):
                _store(self.controllers, own, each, present)
                self.touched_waiting.add(own)
                for name in each.names:
                    self.named.file(name, own, each, present)
                    self.touched_waiting.update(self.named.get(name, ()) if kind == WORKLOAD else ())
                if kind == WORKLOAD and each.active and not each.reserved:
                    self.queued.file(f"{namespace}/{each.queue}", own, each, present)
        if kind in FOR_WAITING_JOBS and _spec_of(old) != _spec_of(record):
            self.touched_waiting.update(name for name in self.controllers if name.split("/")[1] == namespace)

    def _file(self, key: str, record: Record, present: bool) -> None:
        if isinstance(record, PodRecord):
            _store(self.pods, key, record, present)
            self._file_pod(key, record, present)
        elif isinstance(record, NodeRecord):
            _store(self.nodes, key, record, present)
            self.touched_nodes.add(key)
            self.changed_node_objects.add(key)
        elif isinstance(record, SliceRecord):
            _store(self.slices, key, record, present)
            self._file_slice(key, record, present)
        elif isinstance(record, ClaimRecord):
            _store(self.claims, key, record, present)
            self._file_claim(key, record, present)
        elif isinstance(record, RuleRecord):
            _store(self.rules, key, record, present)
            self.touched_nodes.update(self.slices_on)
        elif isinstance(record, ClassRecord):
            _store(self.classes, key, record, present)
            self.touched_nodes.update(self.slices_on)
            self.touched_waiting.update(key for key, pod in self.pods.items() if pod.wait)

    def _file_pod(self, key: str, pod: PodRecord, present: bool) -> None:
        if present and pod.node and pod.admission and not pod.admission.refusal:
            self.last_admitted[pod.node] = max(pod.admission.created, self.last_admitted.get(pod.node, 0))
        if pod.node:
            self.pods_on.file(pod.node, key, pod, present)
            (self.touched_nodes if present else self.vacated_nodes).add(pod.node)
        elif pod.fault:
            self.unplaced.file(POD, key, pod, present)
        if pod.wait:
            self.touched_waiting.add(key)
        for claim in pod.claims:
            self.pods_using.file(claim, key, pod, present)
        for name in pod.unbound.names if pod.unbound else ():
            self.named.file(name, key, pod, present)
        if pod.node and (detail := pod.detail):
            namespace = key.partition("/")[0]
            self.bound_in.file(namespace, key, pod, present)
            for term in detail.repels:
                self.repelling.file(term, key, pod, present)
            for port in detail.ports:
                self.listening.file(port, key, pod, present)
            for claim in detail.volume_claims:
                self.mounting.file(f"{namespace}/{claim}", key, pod, present)
            if detail.scheduler:
                self.placed_by.file(detail.scheduler, key, pod, present)

    def _file_slice(self, key: str, given: SliceRecord, present: bool) -> None:
        self.slices_in.file(given.pool, key, given, present)
        for node in given.nodes:
            self.slices_on.file(node, key, given, present)
        if given.fault and not given.nodes:
            self.unplaced.file(SLICE, key, given, present)
        self.touched_nodes.update(given.nodes)
        self._touch_pool(given.pool)

    def _file_claim(self, key: str, claim: ClaimRecord, present: bool) -> None:
        for pool in claim.pools:
            self.claims_in.file(pool, key, claim, present)
            self._touch_pool(pool)
        if claim.fault and not claim.pools:
            self.unplaced.file(CLAIM, key, claim, present)
            self.touched_nodes.update(self.slices_on)
        self.touched_waiting.update(name for name, pod in self.pods_using.get(key, {}).items() if pod.wait)

    def _touch_pool(self, pool: PoolId) -> None:
        for each in self.slices_in.get(pool, {}).values():
            self.touched_nodes.update(each.nodes)


def _spec_of(record: Record | None) -> object:
    """A quota's or queue's status changes with every pod, and its spec seldom."""
    return getattr(record.value, "spec", None) if isinstance(record, PolicyRecord) else None


def _store_if(store: dict[str, Value], key: str, value: Value | None) -> None:
    if value is None:
        store.pop(key, None)
    else:
        store[key] = value


def _store(store: dict[str, Value], key: str, record: Value, present: bool) -> None:
    if present:
        store[key] = record
    else:
        del store[key]
