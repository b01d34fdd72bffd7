"""The objects of the optional kinds, and which of those kinds are known."""

from collections.abc import Mapping

from gputally_ingest_kubernetes.records.optional_kinds import OPTIONAL
from gputally_ingest_kubernetes.records.types import Record

NOT_SAVED = "not in the dump"


class Policies:
    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, dict[str, Record]]] = {}
        self.unseen: dict[str, str] = dict.fromkeys(OPTIONAL, "not read")
        """Why the list of a kind is not known."""

    def put(self, kind: str, key: str, record: Record | None) -> None:
        namespace, _, name = key.rpartition("/")
        namespaces = self._kinds.setdefault(kind, {})
        if record is not None:
            namespaces.setdefault(namespace, {})[name] = record
        elif namespaces.get(namespace, {}).pop(name, None) is not None and not namespaces[namespace]:
            del namespaces[namespace]

    def keys(self, kind: str) -> set[str]:
        spaces = self._kinds.get(kind, {})
        return {f"{namespace}/{name}" if namespace else name for namespace in spaces for name in spaces[namespace]}

    def within(self, kind: str, namespace: str = "") -> Mapping[str, Record]:
        """By name. Cluster-wide kinds have the empty namespace."""
        return {} if kind in self.unseen else self._kinds.get(kind, {}).get(namespace, {})

    def stored(self, kind: str, key: str) -> Record | None:
        namespace, _, name = key.rpartition("/")
        return self._kinds.get(kind, {}).get(namespace, {}).get(name)
