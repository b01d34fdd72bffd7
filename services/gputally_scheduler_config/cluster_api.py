"""The little of an API server that `verify` and `place --check` need. The command supplies it; the service has none."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from gputally_scheduler_config.documents import Document


class ClusterApi(Protocol):
    """Each method raises `UnreachableError`: one that is also `Refused` if the server answered."""

    @property
    def namespace(self) -> str:
        """The namespace that kubectl would use."""

    def get(self, path: str, query: Mapping[str, str | int] | None = None) -> Document: ...

    def create(self, path: str, body: Document, *, dry_run: bool = False) -> Document: ...

    def delete(self, path: str, *, grace_seconds: int | None = None) -> None:
        """An object that is already gone is no error."""


@runtime_checkable
class Refused(Protocol):
    status: int
    detail: str
