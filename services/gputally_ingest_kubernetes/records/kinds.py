"""The kinds of object that are read, and the one way from JSON to a record, for live clusters and dumps alike."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from pydantic import ValidationError

from gputally_core.catalogue.models import Catalogue
from gputally_ingest_kubernetes.devices.resources import GpuResources
from gputally_ingest_kubernetes.devices.schemes import Schemes
from gputally_ingest_kubernetes.objects import dra_schema, schema
from gputally_ingest_kubernetes.objects.malformed import text_at
from gputally_ingest_kubernetes.objects.policy_schema import Named
from gputally_ingest_kubernetes.objects.taints import TaintSorter
from gputally_ingest_kubernetes.records.controllers import ControllerReader
from gputally_ingest_kubernetes.records.dra_objects import DraReader
from gputally_ingest_kubernetes.records.nodes import NodeReader
from gputally_ingest_kubernetes.records.optional_kinds import CONTROLLERS, FOR_WAITING_JOBS, OPTIONAL
from gputally_ingest_kubernetes.records.pods import PodReader
from gputally_ingest_kubernetes.records.types import PolicyRecord, Record
from gputally_ingest_kubernetes.records.waiting import ShapeReader
from gputally_ingest_kubernetes.settings import KubernetesSettings

NODE, POD, SLICE, CLAIM, RULE = "Node", "Pod", "ResourceSlice", "ResourceClaim", "DeviceTaintRule"
CLASS = "DeviceClass"
Item = TypeVar("Item")


class _ListMeta(schema.Part):
    resource_version: str = ""
    next: str | None = msgspec.field(default=None, name="continue")


class _Page(msgspec.Struct, Generic[Item]):
    metadata: _ListMeta
    items: list[Item] | None


Read = tuple[str, str, Record | None]
"""An object's key, its version, and its record unless it has no bearing on GPUs."""


class Page(NamedTuple):
    items: list[Read]
    version: str
    next: str | None


def plural(kind: str) -> str:
    return kind.lower() + ("es" if kind.endswith("s") else "s")


class Kind:
    def __init__(
        self,
        name: str,
        projection: type[schema.Part],
        read: Callable[[Any], Record | None],
        read_malformed: Callable[[Mapping[str, Any], str, str], Record | None],
    ) -> None:
        self.name = name
        self.plural = plural(name)
        self._namespaced = name in (POD, CLAIM) or (name in OPTIONAL and OPTIONAL[name].namespaced)
        self._read = read
        self._read_malformed = read_malformed
        self._one = msgspec.json.Decoder(projection)
        self._page = msgspec.json.Decoder(_Page[projection])  # type: ignore[valid-type]
        self._raw_page = msgspec.json.Decoder(_Page[msgspec.Raw])

    def page(self, data: bytes) -> Page:
        """Raises ValueError if it is no list at all."""
        try:
            page: _Page[Any] = self._page.decode(data)
            items = list(map(self._of, page.items or ()))
        except ValueError:
            page = self._raw_page.decode(data)
            items = [self.one(item) for item in page.items or ()]
        return Page(items, page.metadata.resource_version, page.metadata.next)

    def one(self, data: bytes | msgspec.Raw, *, deleted: bool = False) -> Read:
        """A deleted object has no record."""
        try:
            return self._of(self._one.decode(data), deleted)
        except ValueError as error:
            key, version, record = self.malformed(_loosely(data), _fault(error))
            return key, version, None if deleted else record

    def malformed(self, tree: Mapping[str, Any], fault: str) -> Read:
        key = self._key(text_at(tree, "metadata", "namespace"), text_at(tree, "metadata", "name"))
        record = self._read_malformed(tree, key or "(no name)", fault)
        return key, text_at(tree, "metadata", "resourceVersion"), record

    def _of(self, item: Any, deleted: bool = False) -> Read:
        metadata = item.metadata
        key = self._key(metadata.namespace if self._namespaced else None, metadata.name)
        return key, metadata.resource_version or "", None if deleted else self._read(item)

    def _key(self, namespace: str | None, name: str) -> str:
        if self.name == NODE:
            return schema.node_name(name)
        return f"{namespace or 'default'}/{name}" if self._namespaced and name else name


class Kinds:
    """The readers, wired to one site's settings."""

    def __init__(self, settings: KubernetesSettings, catalogue: Catalogue, *, judging: bool = False) -> None:
        resources, taints = GpuResources(settings, catalogue), TaintSorter(settings)
        self.schemes = Schemes(settings, catalogue)
        self.nodes = NodeReader(resources, self.schemes, taints, catalogue)
        self.resources = resources
        pods = PodReader(settings, resources, ShapeReader(resources, self.schemes, taints), judging)
        dra = self.dra = DraReader(settings, taints, catalogue)
        kinds = [
            Kind(NODE, schema.Node, self.nodes.read, self.nodes.read_malformed),
            Kind(POD, schema.Pod, pods.read, pods.read_malformed),
            Kind(SLICE, dra_schema.ResourceSlice, dra.slice, dra.malformed_slice),
            Kind(CLAIM, dra_schema.ResourceClaim, dra.claim, dra.malformed_claim),
            Kind(RULE, dra_schema.DeviceTaintRule, dra.rule, dra.malformed_rule),
            Kind(CLASS, dra_schema.DeviceClass, dra.device_class, dra.malformed_class),
        ]
        for name, optional in OPTIONAL.items():
            if name in CONTROLLERS:
                reader = ControllerReader(name, pods)
                kinds.append(Kind(name, optional.projection, reader.read, reader.read_malformed))
            elif judging or name in FOR_WAITING_JOBS:
                kinds.append(Kind(name, optional.projection, _policy, _malformed_policy))
        self.by_name = {kind.name: kind for kind in kinds}


def _policy(given: Named) -> PolicyRecord:
    return PolicyRecord(given)


def _malformed_policy(given: Mapping[str, Any], key: str, fault: str) -> PolicyRecord:
    return PolicyRecord(fault=fault)


def _loosely(data: bytes | msgspec.Raw) -> dict[str, Any]:
    try:
        tree = msgspec.json.Decoder(float_hook=str).decode(data)
    except (ValueError, RecursionError):
        return {}
    return tree if isinstance(tree, dict) else {}


def _fault(error: ValueError) -> str:
    if isinstance(error, ValidationError):
        first = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error)[:200]
