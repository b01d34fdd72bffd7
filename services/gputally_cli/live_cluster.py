"""The API server behind a source, for `scheduler verify` and `place --check`."""

from typing import TYPE_CHECKING

from gputally.errors import InputError
from gputally_runtime.settings import Settings, SourceSpec

if TYPE_CHECKING:
    from gputally_ingest_kubernetes.api.client import Api


def live_clusters(settings: Settings, purpose: str) -> list[SourceSpec]:
    if clusters := [spec for spec in settings.sources if spec.type == "kubernetes" and not spec.files]:
        return clusters
    raise InputError(f"{purpose} needs a live cluster: name one with --kubeconfig or --context")


def connect_to(settings: Settings, source: str, purpose: str) -> "Api":
    from gputally_ingest_kubernetes.api.client import connect

    for spec in live_clusters(settings, purpose):
        if spec.name == source:
            return connect(spec, settings.kubernetes.timeout_seconds)
    raise InputError(f"{purpose} needs a live cluster, which {source} is not; choose one with --source")
