"""Which cluster this is, its version, and which of the optional APIs it serves."""

import re
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

from gputally_ingest_kubernetes.objects.malformed import list_at, text_at
from gputally_ingest_kubernetes.records.kinds import CLAIM, CLASS, NODE, POD, RULE, SLICE, plural
from gputally_ingest_kubernetes.records.optional_kinds import KUEUE, OPTIONAL

if TYPE_CHECKING:
    from gputally_ingest_kubernetes.api.client import Api, Json

_DRA = "resource.k8s.io"
_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")
_ADMISSION = "admissionregistration.k8s.io"


@dataclass(frozen=True)
class Identity:
    fingerprint: str | None = None
    version: str | None = None
    api_versions: list[str] = field(default_factory=list)
    paths: dict[str, str] = field(default_factory=dict)
    """Where each kind that the server has is listed."""


def minor_version(version: str | None) -> int | None:
    match = re.match(r"v?1\.(\d{1,4})", version or "")
    return int(match[1]) if match else None


def identify(api: "Api") -> Identity:
    """None of this is needed to count, so a refusal leaves that part empty. Any other failure is raised."""
    version = text_at(_if_allowed(api, "/version"), "gitVersion") or None
    fingerprint = text_at(_if_allowed(api, "/api/v1/namespaces/kube-system"), "metadata", "uid") or None
    groups = list_at(_if_allowed(api, "/apis"), "groups")
    served = [text_at(each, "groupVersion") for group in groups for each in list_at(group, "versions")]
    paths = {NODE: "/api/v1/nodes", POD: "/api/v1/pods"}
    api_versions = []
    for api_version in (f"{_DRA}/{name}" for name in _DRA_VERSIONS if f"{_DRA}/{name}" in served):
        plurals = _plurals(api, api_version)
        # The alpha's slices and claims have another form; only its taint rules are read.
        for kind in (RULE,) if "alpha" in api_version else (SLICE, CLAIM, RULE, CLASS):
            if plural(kind) in plurals:
                paths.setdefault(kind, f"/apis/{api_version}/{plural(kind)}")
        api_versions.append(api_version)
    paths |= _optional_paths(api, served)
    admission = (each for each in served if each.startswith(f"{_ADMISSION}/"))
    api_versions += [each for each in admission if "mutatingadmissionpolicies" in _plurals(api, each)]
    return Identity(fingerprint, version, api_versions, paths)


def _optional_paths(api: "Api", served: list[str]) -> dict[str, str]:
    """A group's versions are listed best first. Only those of DRA and Kueue differ in what they serve."""
    paths, plurals = {}, cache(partial(_plurals, api))
    for name, kind in OPTIONAL.items():
        if kind.group not in (_DRA, KUEUE):
            paths[name] = f"{f'/apis/{kind.group}' if kind.group else '/api'}/v1/{plural(name)}"
            continue
        versions = (each for each in served if each.startswith(f"{kind.group}/") and "alpha" not in each)
        if version := next((each for each in versions if plural(name) in plurals(each)), None):
            paths[name] = f"/apis/{version}/{plural(name)}"
    return paths


def _plurals(api: "Api", api_version: str) -> list[str]:
    return [text_at(each, "name") for each in list_at(_if_allowed(api, f"/apis/{api_version}"), "resources")]


def _if_allowed(api: "Api", path: str) -> "Json":
    from gputally_ingest_kubernetes.api.client import ApiError

    try:
        return api.get(path)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return {}
