"""Reads a cluster once, live or from dumps. The Kubernetes client is imported only for a live one."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from gputally.errors import InputError, UnreachableError
from gputally.inventory import Observation
from gputally_ingest import dumps
from gputally_ingest_kubernetes.api import kubeconfig as kubeconfigs
from gputally_ingest_kubernetes.api.freshness import FORBIDDEN
from gputally_ingest_kubernetes.api.identity import identify
from gputally_ingest_kubernetes.facts.observation import ClusterObserver
from gputally_ingest_kubernetes.facts.saved import SavedObjects
from gputally_ingest_kubernetes.records.kinds import NODE
from gputally_ingest_kubernetes.records.optional_kinds import OPTIONAL
from gputally_runtime.background import in_background
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.judging import OpenSource


def read_objects(name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> Observation:
    return _read_saved(ClusterObserver(name, settings), objects)


def open_objects(name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> OpenSource:
    observer = ClusterObserver(name, settings, judging=True)
    return _opened(observer, _read_saved(observer, objects), settings)


def observe(spec: SourceSpec, settings: Settings) -> Observation:
    return _read(ClusterObserver(spec.name, settings), spec, settings)


def open_source(spec: SourceSpec, settings: Settings) -> OpenSource:
    observer = ClusterObserver(spec.name, settings, judging=True)
    return _opened(observer, _read(observer, spec, settings), settings)


def _opened(observer: ClusterObserver, observation: Observation, settings: Settings) -> OpenSource:
    from gputally_ingest_kubernetes.judging.judge import ClusterJudge

    return OpenSource(observation, ClusterJudge(observer, settings))


def _read_saved(observer: ClusterObserver, objects: Iterable[dict[str, Any]]) -> Observation:
    with _without_collections():
        return SavedObjects(observer).read(objects)


def _read(observer: ClusterObserver, spec: SourceSpec, settings: Settings) -> Observation:
    if spec.files:
        return _read_saved(observer, dumps.objects_of(spec.files, "kubernetes"))
    from gputally_ingest_kubernetes.api.client import ApiError, connect
    from gputally_ingest_kubernetes.api.listing import list_all

    with connect(spec, settings.kubernetes.timeout_seconds) as api, _without_collections():
        observer.identify(identify(api))
        paths, kinds, size = observer.identity.paths, observer.kinds.by_name, settings.kubernetes.page_size
        # The many small lists are fetched beside the large ones, since each costs a round trip.
        small = {
            name: in_background(partial(list_all, api, kinds[name], paths[name], size))
            for name in OPTIONAL
            if name in kinds and name in paths
        }
        for name, kind in kinds.items():
            try:
                listing = (
                    small[name].result() if name in small else name in paths and list_all(api, kind, paths[name], size)
                )
            except UnreachableError as error:
                if name == NODE:
                    raise
                forbidden = isinstance(error, ApiError) and error.status == 403
                observer.cluster.set_unreadable(name, FORBIDDEN if forbidden and name in OPTIONAL else str(error))
            else:
                observer.cluster.replace(name, listing.records if listing else {})
                observer.cluster.set_unreadable(name, None)
        return observer.first_observation()


def default_source() -> SourceSpec | None:
    """What kubectl would use."""
    if files := kubeconfigs.usual_files():
        context = kubeconfigs.current_context([kubeconfigs.read(path) for path in files])
        return SourceSpec.model_validate({"name": _as_name(context), "context": context}) if context else None
    return SourceSpec.model_validate({"name": "kubernetes", "in_cluster": True}) if kubeconfigs.in_a_pod() else None


def context_name(kubeconfig: str) -> str:
    path = Path(os.path.expanduser(kubeconfig))
    return _as_name(kubeconfigs.choose_context([path], [kubeconfigs.read(path)], None))


def _as_name(context: str) -> str:
    if not context.isprintable():
        raise InputError(f"the context {context!r} cannot name a source; give it a name, as in NAME=FILE")
    return context[-200:]


@contextmanager
def _without_collections() -> Iterator[None]:
    """Reading makes a great many objects and no cycles, so the collector would only walk them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
