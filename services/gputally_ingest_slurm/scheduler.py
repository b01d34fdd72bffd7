"""Slurm, as the rest of gputally sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gputally_ingest_slurm.settings import LOCAL, TRAITS, ClusterAddress, SlurmSettings
from gputally_schedulers.protocol import Scheduler, SourceFlag

if TYPE_CHECKING:
    from gputally.inventory import Observation
    from gputally_ingest.dumps.parts import DumpFormat
    from gputally_ingest.service import Follower
    from gputally_runtime.checks import Check
    from gputally_runtime.settings import Settings, SourceSpec
    from gputally_schedulers.judging import OpenSource


class Slurm:
    traits = TRAITS
    job_file = r"(?i)^[ \t]*#[ \t]?SBATCH[ \t]"
    settings = SlurmSettings
    address = ClusterAddress
    flags = (
        SourceFlag("slurm", "local|URL", "A live Slurm cluster: scontrol here, or slurmrestd.", lambda _: "slurm"),
    )

    def default_source(self) -> SourceSpec | None:
        import shutil

        from gputally_runtime.settings import SourceSpec

        return SourceSpec.model_validate({"name": "slurm", "slurm": LOCAL}) if shutil.which("scontrol") else None

    def dump_format(self) -> DumpFormat:
        from gputally_ingest_slurm.output.saved import DUMP_FORMAT

        return DUMP_FORMAT

    def observe(self, spec: SourceSpec, settings: Settings) -> Observation:
        return self.open_source(spec, settings).observation

    def read_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> Observation:
        return self.open_objects(name, objects, settings).observation

    def open_source(self, spec: SourceSpec, settings: Settings) -> OpenSource:
        from gputally_ingest_slurm.reading import open_source

        return open_source(spec, settings)

    def open_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> OpenSource:
        from gputally_ingest_slurm.reading import open_objects

        return open_objects(name, objects, settings)

    def follower(self, spec: SourceSpec, settings: Settings) -> Follower:
        from gputally_ingest_slurm.service import follower

        return follower(spec, settings)

    def diagnose(self, spec: SourceSpec, settings: Settings) -> list[Check]:
        from gputally_ingest_slurm.doctor import diagnose

        return diagnose(spec, settings)


SCHEDULER: Scheduler = Slurm()
