"""Recognises saved `kubectl get` output. Lists are flattened, and each item gets its kind."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from gputally_ingest.dumps.faults import DumpFault, JobFileFault, cut_short
from gputally_ingest.dumps.parts import DumpFormat, Object, Part

_KINDS = {
    (name + plural).lower(): name + plural
    for name in ("", "Node", "Pod", "ResourceSlice", "ResourceClaim", "DeviceClass", "DeviceTaintRule")
    for plural in ("", "List")
}


def _is_an_object(part: Part) -> bool:
    role, value, fields = part
    if not isinstance(value, dict):
        return role == "list"
    return "MyType" not in value and bool(_kind(value) or _kind(fields).removesuffix("List") or _kind_by_shape(value))


def _objects(parts: Iterator[Part]) -> Iterator[Object]:
    """An empty list is kept as `{"kind": "PodList", "items": []}`. The reader reports what has no kind."""
    is_dump, job = False, None
    for found in _flattened(parts):
        if isinstance(found, dict):
            is_dump = is_dump or _shows_the_cluster(found)
            if not is_dump and _has_containers(found.get("spec")):
                job = _kind(found)
            yield found if isinstance(found.get("kind"), str) else {**found, "kind": ""}
        elif found != []:
            yield {"kind": ""}
    if job and not is_dump:
        raise JobFileFault(f"a {job[:40]} manifest")


def _shows_the_cluster(found: Object) -> bool:
    """A pod's manifest has none of what the API server and the scheduler add."""
    if (kind := _kind(found)) != "Pod":
        return kind in ("Node", "ResourceSlice") or kind.endswith("List")
    metadata, spec = (part if isinstance(part := found.get(name), dict) else {} for name in ("metadata", "spec"))
    return bool(found.get("status") or metadata.get("uid") or spec.get("nodeName"))


def _has_containers(spec: Any, depth: int = 8) -> bool:
    if isinstance(spec, dict) and "containers" in spec:
        return True
    members = spec.values() if isinstance(spec, dict) else spec if isinstance(spec, list) else ()
    return depth > 0 and any(_has_containers(member, depth - 1) for member in members)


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
        else:
            # With sorted keys, a NodeList says what it is only after its items.
            unnamed.append(value)
    if kind := next((kind for kind, more in unfinished.items() if more), None):
        raise cut_short(f"it holds only the first pages of a {kind[:40]!r}")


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
        raise DumpFault("is the API server's table output, which does not hold what is needed")
    if kind == "Config":
        raise DumpFault("is a kubeconfig, which goes after --kubeconfig, and not a dump")
    if kind == "Status":
        code = found.get("code")
        raise DumpFault(f"holds the API server's refusal ({code if isinstance(code, int) else 'Status'})")
    if kind.endswith("List") and "items" in found:
        raise DumpFault("holds a List whose `items` is not a list")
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


DUMP_FORMAT = DumpFormat(
    command="kubectl get nodes,pods -A -o json",
    recognises=_is_an_object,
    objects=_objects,
    error=lambda line: {"kind": "Error", "message": line},
    unusable={
        r"(?:NAMESPACE|NAME)(?:[ \t]+[A-Z]|[ \t]*$)|(?:node|pod)/\S+[ \t]*$": "kubectl's table output",
        r"\S+ {2,}(?:\S+ {2,})?(?:Ready|NotReady|\d+/\d+)\b": "kubectl's table output",
        r"Name:[ \t]+\S": "`kubectl describe` output",
    },
)
