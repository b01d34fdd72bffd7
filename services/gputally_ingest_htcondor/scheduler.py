"""HTCondor, as the rest of gputally sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gputally_core.traits import Traits
from gputally_ingest_htcondor.settings import HtcondorSettings, PoolAddress
from gputally_schedulers.protocol import Scheduler, SourceFlag

if TYPE_CHECKING:
    from gputally.inventory import Observation
    from gputally_ingest.dumps.parts import DumpFormat
    from gputally_ingest.service import Follower
    from gputally_runtime.checks import Check
    from gputally_runtime.settings import Settings, SourceSpec
    from gputally_schedulers.judging import OpenSource


def _host_of(address: str) -> str:
    address = address.strip("<>").partition("?")[0]
    return address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]


class Htcondor:
    traits = Traits(
        "htcondor",
        "HTCondor",
        whole_cores=True,
        missing_nodes_stay=True,
        backfill_slots=True,
        job_formats=("htcondor",),
        not_checked="fair share, group quotas and concurrency limits",
        unknown_model_remedy="Add -properties -extra to GPU_DISCOVERY_EXTRA, so that the startd advertises DeviceName.",
        fragmentation_remedy="Drain a machine (condor_defrag), or have the negotiator fill machines depth first.",
    )
    job_file = r"(?i)^[ \t]*(?:(?:executable|universe|request_\w+)[ \t]*=|queue\b(?![ \t]*:))"
    settings = HtcondorSettings
    address = PoolAddress
    flags = (SourceFlag("collector", "HOST[:PORT]", "A live HTCondor pool.", _host_of),)

    def default_source(self) -> SourceSpec | None:
        from gputally_ingest_htcondor.reading import default_source

        return default_source()

    def dump_format(self) -> DumpFormat:
        from gputally_ingest_htcondor.classads.saved_ads import DUMP_FORMAT

        return DUMP_FORMAT

    def observe(self, spec: SourceSpec, settings: Settings) -> Observation:
        from gputally_ingest_htcondor.reading import observe

        return observe(spec, settings)

    def read_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> Observation:
        from gputally_ingest_htcondor.reading import read_objects

        return read_objects(name, objects, settings)

    def open_source(self, spec: SourceSpec, settings: Settings) -> OpenSource:
        from gputally_ingest_htcondor.reading import open_source

        return open_source(spec, settings)

    def open_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> OpenSource:
        from gputally_ingest_htcondor.reading import open_objects

        return open_objects(name, objects, settings)

    def follower(self, spec: SourceSpec, settings: Settings) -> Follower:
        from gputally_ingest_htcondor.service import follower

        return follower(spec, settings)

    def diagnose(self, spec: SourceSpec, settings: Settings) -> list[Check]:
        from gputally_ingest_htcondor.doctor import diagnose

        return diagnose(spec, settings)


SCHEDULER: Scheduler = Htcondor()
