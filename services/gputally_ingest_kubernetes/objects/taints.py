"""Sorts taints into ordinary, blocking and dedicating ones."""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from gputally.facts import Taint
from gputally_ingest_kubernetes.objects import schema
from gputally_ingest_kubernetes.settings import KubernetesSettings

Sort = Literal["ordinary", "blocking", "dedicating"]


class TaintSorter:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        self._sorted = lru_cache(maxsize=1024)(self._sort)

    def of_node(self, taint: schema.Taint) -> Taint:
        return self._sorted(taint.key, schema.text(taint.value), taint.effect or "NoSchedule", False)

    def of_device(self, taint: schema.Taint) -> Taint:
        return self._sorted(taint.key, schema.text(taint.value), taint.effect or "NoSchedule", True)

    def dedicates(self, key: str, value: str) -> bool:
        return self._sorted(key, value, "NoSchedule", False).sort == "dedicating"

    def _sort(self, key: str, value: str, effect: str, on_device: bool) -> Taint:
        def among(patterns: list[str]) -> bool:
            return any(fnmatchcase(f"{key}={value}" if "=" in pattern else key, pattern) for pattern in patterns)

        sort: Sort
        if effect not in ("NoSchedule", "NoExecute"):
            sort = "ordinary"
        elif on_device:
            sort = "dedicating" if among(self._settings.dedicating_device_taints) else "blocking"
        elif among(self._settings.blocking_taints):
            sort = "blocking"
        else:
            # The toleration that Kubernetes adds to GPU pods is for NoSchedule only.
            ordinary = self._settings.ordinary_taints
            if effect == "NoExecute":
                ordinary = [pattern for pattern in ordinary if pattern.endswith(":NoExecute")]
            sort = "ordinary" if among([pattern.partition(":")[0] for pattern in ordinary]) else "dedicating"
        return Taint(key=key, value=value, effect=effect, sort=sort)
