"""The one table of schedulers. Each package in it has a module `scheduler`, whose `SCHEDULER` follows the protocol."""

from importlib import import_module

from gputally_core.traits import Traits
from gputally_schedulers.protocol import Scheduler

_PACKAGES = ("gputally_ingest_kubernetes", "gputally_ingest_htcondor", "gputally_ingest_slurm")
_ALL: list[Scheduler] = [import_module(f"{package}.scheduler").SCHEDULER for package in _PACKAGES]

SCHEDULERS = {scheduler.traits.name: scheduler for scheduler in _ALL}
"""By source type."""
INGEST_SERVICES = {f"ingest-{name}": name for name in SCHEDULERS}
"""The source type of each ingest service."""


def traits_of(source_type: str) -> Traits:
    """A scheduler that only a later release's ingest reads gets the default traits."""
    return SCHEDULERS[source_type].traits if source_type in SCHEDULERS else Traits(source_type, source_type)
