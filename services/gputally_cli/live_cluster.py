"""What `scheduler` and `place` share: flags as a checked request, and the API server behind a source."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from gputally.errors import InputError
from gputally_runtime.settings import Settings, SourceSpec

if TYPE_CHECKING:
    from gputally_ingest_kubernetes.api import Api

Request = TypeVar("Request", bound=BaseModel)


def from_flags(request: type[Request], flags: Mapping[str, object]) -> Request:
    """Takes the flags that were given, and that the request has a field for."""
    given = {name: value for name, value in flags.items() if name in request.model_fields and value not in (None, ())}
    try:
        return request.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg']}") from None


def live_clusters(settings: Settings, purpose: str) -> list[SourceSpec]:
    if clusters := [spec for spec in settings.sources if spec.type == "kubernetes" and not spec.files]:
        return clusters
    raise InputError(f"{purpose} needs a live cluster: name one with --kubeconfig or --context")


def connect_to(settings: Settings, source: str, purpose: str) -> "Api":
    from gputally_ingest_kubernetes.api import connect

    for spec in live_clusters(settings, purpose):
        if spec.name == source:
            return connect(spec, settings.kubernetes.timeout_seconds)
    raise InputError(f"{purpose} needs a live cluster, which {source} is not; choose one with --source")
