"""Asks a live cluster which admission engines and mutators it has."""

import json
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from gputally.errors import UnreachableError
from gputally.scheduling import SCHEDULER_NAME
from gputally_scheduler_config.cluster_api import ClusterApi, Refused
from gputally_scheduler_config.documents import Document

_GATEKEEPER = "/apis/mutations.gatekeeper.sh/v1"


class Installed(NamedTuple):
    """A rule that should send a namespace's pods to the packing scheduler."""

    kind: str
    name: str
    pod_selector: Document


def assign_fields(api: ClusterApi) -> set[str] | None:
    """The fields of an Assign's `applyTo`, or None without Gatekeeper. Unlike the CRD, any user may read this."""
    schemas = _get(api, f"/openapi/v3{_GATEKEEPER}").get("components", {}).get("schemas", {})
    if not (schema := schemas.get("sh.gatekeeper.mutations.v1.Assign")):
        return None
    for key in ("properties", "spec", "properties", "applyTo", "items", "properties"):
        schema = schema.get(key, {})
    return set(schema)


def mutators(api: ClusterApi, namespace: str, api_versions: list[str]) -> Iterator[Installed]:
    labels = _get(api, f"/api/v1/namespaces/{namespace}").get("metadata", {}).get("labels", {})

    def is_among(patterns: list[str]) -> bool:
        return any(fnmatchcase(namespace, pattern) for pattern in patterns)

    for assign in _get(api, f"{_GATEKEEPER}/assign").get("items") or []:
        match = assign.get("spec", {}).get("match", {})
        if (
            _names_the_scheduler(assign)
            and is_among(match.get("namespaces") or ["*"])
            and not is_among(match.get("excludedNamespaces") or [])
            and selects(match.get("namespaceSelector", {}), labels)
        ):
            yield Installed("Assign", assign["metadata"]["name"], match.get("labelSelector", {}))
    for version in [each for each in api_versions if each.startswith("admissionregistration.")][:1]:
        for policy in _get(api, f"/apis/{version}/mutatingadmissionpolicies").get("items") or []:
            match = policy["spec"].get("matchConstraints", {})
            if _names_the_scheduler(policy) and selects(match.get("namespaceSelector", {}), labels):
                yield Installed("MutatingAdmissionPolicy", policy["metadata"]["name"], match.get("objectSelector", {}))


def selects(selector: Document, labels: Mapping[str, str]) -> bool:
    def holds(test: Document) -> bool:
        found = labels.get(test["key"]) in test["values"] if test.get("values") else test["key"] in labels
        return found == (test["operator"] in ("In", "Exists"))

    equal = selector.get("matchLabels", {}).items() <= labels.items()
    return equal and all(map(holds, selector.get("matchExpressions", [])))


def _names_the_scheduler(rule: Document) -> bool:
    spec = json.dumps(rule.get("spec"))
    return "schedulerName" in spec and SCHEDULER_NAME in spec


def _get(api: ClusterApi, path: str) -> Document:
    try:
        return api.get(path)
    except UnreachableError as error:
        if isinstance(error, Refused) and error.status == 404:
            return {}
        raise
