"""From the parts of documents to the schedulers' objects: lists are flattened, and each item gets its kind."""

import unicodedata
from collections.abc import Iterator
from typing import Any, Literal

from gputally.base import SourceType
from gputally_ingest.dumps.faults import MOST_OBJECTS, DumpFault, cut_short

Object = dict[str, Any]
Part = tuple[Literal["item", "list", "value"], Any, Object]
"""What a parser yields, so that a long list is never held whole.

("item", x, fields) is one of a document's `items`, with the document's fields so far; ("list", count, fields) ends
such a document; ("value", x, {}) is any other document, or an element of a top-level array.
"""

_AD_NAMES = frozenset({"mytype", "machine", "slottype", "detectedgpus", "assignedgpus", "jobstatus", "activity"})
_MOST_STRAYS = 1000
_KINDS = {
    (name + plural).lower(): name + plural
    for name in ("", "Node", "Pod", "ResourceSlice", "ResourceClaim", "DeviceClass")
    for plural in ("", "List")
}


def typed_objects(parts: Iterator[Part]) -> Iterator[tuple[SourceType, Object | None]]:
    """Each object with its scheduler. None stands for an empty array, which is how a pool without ads is saved."""
    scheduler: SourceType | None = None
    strays: list[Object] = []
    stray_count = 0
    for count, found in enumerate(_flattened(parts)):
        if count >= MOST_OBJECTS:
            raise DumpFault(f"is too large: the limit is {MOST_OBJECTS:,} objects")
        if found == []:
            yield scheduler or "htcondor", None
            continue
        found = found if isinstance(found, dict) else {}
        origin = _scheduler_of(found)
        if origin and scheduler and origin != scheduler:
            raise DumpFault("mixes Kubernetes objects and ClassAds, which need a file each")
        scheduler = scheduler or origin
        if origin is None:
            # The source's reader reports these as malformed, once it is known whose they are.
            strays.append(found)
            if (stray_count := stray_count + 1) > _MOST_STRAYS:
                raise _foreign()
        if scheduler and origin:
            yield scheduler, found
        while scheduler and strays:
            stray = strays.pop()
            yield scheduler, {**stray, "kind": ""} if scheduler == "kubernetes" else stray
    if strays:
        raise _foreign()


def _foreign() -> DumpFault:
    return DumpFault("holds neither Kubernetes objects nor ClassAds")


def _scheduler_of(found: Object) -> SourceType | None:
    if isinstance(found.get("kind"), str) and "MyType" not in found:
        return "kubernetes"
    if "MyType" in found or any(name.lower() in _AD_NAMES for name in found):
        return "htcondor"
    return None


def _flattened(parts: Iterator[Part]) -> Iterator[Any]:
    unnamed: list[Any] = []
    unfinished: dict[str, bool] = {}
    for role, value, fields in parts:
        if role == "value":
            yield from _expanded(value, {}, unfinished)
        elif role == "list":
            for item in unnamed:
                yield from _expanded(item, fields, unfinished)
            unnamed = []
            yield from _list_ended(value, fields, unfinished)
        elif "kind" in fields or (isinstance(value, dict) and "kind" in value):
            yield from _expanded(value, fields, unfinished)
        elif len(unnamed) < MOST_OBJECTS:
            # With sorted keys, a NodeList says what it is only after its items.
            unnamed.append(value)
        else:
            raise DumpFault(f"is too large: the limit is {MOST_OBJECTS:,} objects")
    if kind := next((kind for kind, more in unfinished.items() if more), None):
        raise cut_short(f"it holds only the first pages of a {kind[:40]!r}", "kubernetes")


def _expanded(value: Any, parent: Object, unfinished: dict[str, bool]) -> Iterator[Any]:
    pending = [(value, parent)]
    while pending:
        value, parent = pending.pop()
        if isinstance(value, list) and value:
            pending += [(item, parent) for item in reversed(value)]
        elif not isinstance(value, dict):
            yield value
        elif "items" in value and _kind(value).endswith("List") and isinstance(value["items"], list | None):
            items: list[Any] = value["items"] or []
            yield from _list_ended(len(items), value, unfinished)
            pending += [(item, value) for item in reversed(items)]
        else:
            yield _with_kind(value, parent)


def _kind(found: Object) -> str:
    """A retyped `kind: pod` is still a pod. Passing over it would make its GPUs look free."""
    kind = found.get("kind")
    if not isinstance(kind, str):
        return ""
    return _KINDS.get(unicodedata.normalize("NFKC", kind[:40]).strip(" .").lower(), kind)


def _list_ended(count: int, fields: Object, unfinished: dict[str, bool]) -> Iterator[Object]:
    kind, metadata = _kind(fields) or "List", fields.get("metadata")
    unfinished[kind] = isinstance(metadata, dict) and bool(metadata.get("continue"))
    if not count:
        yield {"kind": kind, "items": []}


def _with_kind(found: Object, parent: Object) -> Object:
    kind = _kind(found)
    if kind == "Table":
        raise DumpFault("is the API server's table output, which does not hold what is needed", "kubernetes")
    if kind == "Config":
        raise DumpFault("is a kubeconfig, which goes after --kubeconfig, and not a dump", "kubernetes")
    if kind == "Status":
        code = found.get("code")
        raise DumpFault(f"holds the API server's refusal ({code if isinstance(code, int) else 'Status'})", "kubernetes")
    if kind.endswith("List") and "items" in found:
        raise DumpFault("holds a List whose `items` is not a list", "kubernetes")
    if kind:
        return found if kind == found["kind"] else {**found, "kind": kind}
    if kind := _kind(parent).removesuffix("List"):
        version = {"apiVersion": parent["apiVersion"]} if "apiVersion" in parent else {}
        return {**found, **version, "kind": kind}
    kind = _kind_by_shape(found)
    return {**found, "kind": kind} if kind else found


def _kind_by_shape(found: Object) -> str:
    """For items that were taken out of a raw list, as `jq .items` does."""
    spec, status = (part if isinstance(part := found.get(name), dict) else {} for name in ("spec", "status"))
    if "driver" in spec and "pool" in spec:
        return "ResourceSlice"
    if "containers" in spec:
        return "Pod"
    if isinstance(spec.get("devices"), dict):
        return "ResourceClaim"
    return "Node" if "allocatable" in status or "nodeInfo" in status else ""
