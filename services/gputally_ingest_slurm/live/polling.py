"""Chooses how a live cluster is asked."""

from typing import Protocol

from gputally.errors import InputError
from gputally_ingest_slurm.output.snapshot import Snapshot
from gputally_ingest_slurm.settings import LOCAL
from gputally_runtime.settings import Settings, SourceSpec


class Poller(Protocol):
    @property
    def name(self) -> str: ...

    async def poll(self) -> Snapshot:
        """A few requests, one after another. Raises `UnreachableError` if the cluster does not answer."""


def poller(spec: SourceSpec, settings: Settings) -> Poller:
    address = (spec.slurm or LOCAL).strip()
    if address.lower() == LOCAL:
        from gputally_ingest_slurm.live.commands import Commands

        return Commands(settings.slurm)
    if not address.lower().startswith(("http://", "https://", "unix:/")):
        raise InputError("a Slurm source is `local`, or slurmrestd's URL, such as http://head.example.org:6820")
    from gputally_ingest_slurm.live.rest import Slurmrestd

    return Slurmrestd(address, spec.slurm_token_file or settings.slurm.token_file, settings.slurm)
