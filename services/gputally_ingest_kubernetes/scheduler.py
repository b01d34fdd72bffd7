"""Kubernetes, as the rest of gputally sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gputally_ingest_kubernetes.settings import TRAITS, ClusterAddress, KubernetesSettings
from gputally_schedulers.protocol import Scheduler, SourceFlag

if TYPE_CHECKING:
    from gputally.inventory import Observation
    from gputally_ingest.dumps.parts import DumpFormat
    from gputally_ingest.service import Follower
    from gputally_runtime.checks import Check
    from gputally_runtime.settings import Settings, SourceSpec
    from gputally_schedulers.judging import OpenSource


def _context_of(kubeconfig: str) -> str:
    from gputally_ingest_kubernetes.reading import context_name

    return context_name(kubeconfig)


class Kubernetes:
    traits = TRAITS
    job_file = r"""^[ \t-]*(?i:apiVersion|kind)[ \t]*:|["'](?:apiVersion|kind)["'][ \t]*:|\{ *(?:apiVersion|kind):"""
    settings = KubernetesSettings
    address = ClusterAddress
    flags = (
        SourceFlag("kubeconfig", "FILE", "A live cluster: the file's current context.", _context_of),
        SourceFlag("context", "CONTEXT", "A live cluster from the usual kubeconfig.", str),
    )

    def default_source(self) -> SourceSpec | None:
        from gputally_ingest_kubernetes.reading import default_source

        return default_source()

    def dump_format(self) -> DumpFormat:
        from gputally_ingest_kubernetes.objects.saved_lists import DUMP_FORMAT

        return DUMP_FORMAT

    def observe(self, spec: SourceSpec, settings: Settings) -> Observation:
        from gputally_ingest_kubernetes.reading import observe

        return observe(spec, settings)

    def read_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> Observation:
        from gputally_ingest_kubernetes.reading import read_objects

        return read_objects(name, objects, settings)

    def open_source(self, spec: SourceSpec, settings: Settings) -> OpenSource:
        from gputally_ingest_kubernetes.reading import open_source

        return open_source(spec, settings)

    def open_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> OpenSource:
        from gputally_ingest_kubernetes.reading import open_objects

        return open_objects(name, objects, settings)

    def follower(self, spec: SourceSpec, settings: Settings) -> Follower:
        from gputally_ingest_kubernetes.service import follower

        return follower(spec, settings)

    def diagnose(self, spec: SourceSpec, settings: Settings) -> list[Check]:
        from gputally_ingest_kubernetes.doctor import diagnose

        return diagnose(spec, settings)


SCHEDULER: Scheduler = Kubernetes()
