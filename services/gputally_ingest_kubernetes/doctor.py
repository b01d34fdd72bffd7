"""Checks that a cluster can be reached, and that the account may read what is needed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gputally.errors import GputallyError
from gputally_ingest.dumps.following import check_age
from gputally_ingest_kubernetes.api.identity import Identity, identify
from gputally_ingest_kubernetes.facts.findings import SAVE
from gputally_ingest_kubernetes.objects.malformed import list_at, text_at
from gputally_ingest_kubernetes.reading import observe
from gputally_ingest_kubernetes.records.kinds import CLASS, NODE, POD, RULE, SLICE
from gputally_ingest_kubernetes.records.optional_kinds import OPTIONAL
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings, SourceSpec

if TYPE_CHECKING:
    from gputally_ingest_kubernetes.api.client import Api

_TIMEOUT_SECONDS = 10.0
_WITHOUT = {
    NODE: "nothing can be counted",
    POD: "idle GPUs are unknown",
    RULE: "a device that a rule taints may be counted as free",
    SLICE: "GPUs offered through DRA are not counted",
}


def diagnose(spec: SourceSpec, settings: Settings) -> list[Check]:
    return [_dump(spec, settings)] if spec.files else list(_live(spec, settings))


def _dump(spec: SourceSpec, settings: Settings) -> Check:
    name = f"{spec.name}: dump"
    try:
        observation = observe(spec, settings)
    except GputallyError as error:
        return Check(name, False, str(error), f"Save it again with: {SAVE}")
    if lack := next((each for each in observation.report.findings if each.severity != "info"), None):
        return Check(name, False, lack.message, lack.remedy)
    return replace(check_age(spec, settings), name=name)


def _live(spec: SourceSpec, settings: Settings) -> Iterator[Check]:
    from gputally_ingest_kubernetes.api.client import ApiError, connect

    try:
        api = connect(spec, min(_TIMEOUT_SECONDS, settings.kubernetes.timeout_seconds))
    except GputallyError as error:
        yield Check(
            f"{spec.name}: credentials",
            False,
            str(error),
            "Fix the kubeconfig until `kubectl get nodes` works with it.",
        )
        return
    with api:
        try:
            identity = identify(api)
        except GputallyError as error:
            expired = isinstance(error, ApiError) and error.status == 401
            remedy = "Sign in again, or renew the token." if expired else "Check the address, the network and any VPN."
            yield Check(f"{spec.name}: API server", False, str(error), remedy)
            return
        yield Check(f"{spec.name}: API server", True, f"{identity.version or 'unknown version'} at {api.server}")
        yield _fingerprint(spec, identity)
        # Each check waits for a quiet watch to time out.
        with ThreadPoolExecutor(len(identity.paths)) as threads:
            yield from threads.map(partial(_access, spec, api), identity.paths, identity.paths.values())
        if SLICE not in identity.paths:
            yield Check(f"{spec.name}: DRA", True, "not served, so only extended resources are counted")


def _fingerprint(spec: SourceSpec, identity: Identity) -> Check:
    name = f"{spec.name}: fingerprint"
    if identity.fingerprint:
        return Check(name, True, f"kube-system is {identity.fingerprint}")
    detail = "kube-system cannot be read; counts are unaffected, but another cluster under this name would go unnoticed"
    return Check(name, True, detail, "Let the account get the namespace kube-system.")


def _access(spec: SourceSpec, api: "Api", kind: str, path: str) -> Check:
    from gputally_ingest_kubernetes.api.client import ApiError

    plural = path.rpartition("/")[2]
    name, verb = f"{spec.name}: {plural}", "list"
    resource = f"{plural}.{path.split('/')[2]}" if path.startswith("/apis/") else plural
    try:
        page = api.get(path, {"limit": 1})
        verb = "watch"
        query = {
            "watch": "true",
            "timeoutSeconds": "1",
            "resourceVersion": text_at(page, "metadata", "resourceVersion"),
        }
        with closing(api.lines(path, query, _TIMEOUT_SECONDS)) as lines:
            next(lines, None)
    except GputallyError as error:
        if not (isinstance(error, ApiError) and error.status == 403):
            return Check(name, False, str(error), "Look at the API server's health, and at any proxy in front of it.")
        outcome = "changes are seen late" if verb == "watch" else _WITHOUT.get(kind, "idle DRA devices may be unknown")
        remedy = (
            f"kubectl create clusterrole gputally-{plural} --verb=list,watch --resource={resource}, "
            "and bind it to the account with kubectl create clusterrolebinding."
        )
        if kind in OPTIONAL:
            outcome = outcome if verb == "watch" else f"{OPTIONAL[kind].without}; counts are unaffected"
            return Check(name, True, f"the account may not {verb} {plural} (403), so {outcome}", remedy)
        if kind == CLASS:
            return Check(name, True, f"the account may not {verb} {plural} (403), which few clusters need", remedy)
        return Check(name, False, f"the account may not {verb} {plural} (403), so {outcome}", remedy)
    return Check(name, True, "may be listed and watched" + ("" if list_at(page, "items") else "; there are none"))
