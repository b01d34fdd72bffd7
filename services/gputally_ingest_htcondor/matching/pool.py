"""A pool as matching sees it, whether it is live or from a dump."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Protocol

from gputally_ingest_htcondor.classads.attributes import Attributes, expression
from gputally_ingest_htcondor.classads.library import CannotEvaluate
from gputally_ingest_htcondor.classads.syntax import parts_of
from gputally_ingest_htcondor.jobs.names import JobName
from gputally_ingest_htcondor.matching.places import Machine, Place, SlotKey, places_of
from gputally_runtime.settings import Settings

MOST_ATTRIBUTES = 200
_ALWAYS_NEEDED = ("arch", "uiddomain", "filesystemdomain", "totalslotmemory", "totalslotdisk", "totaldisk")

LookedUp = Mapping[SlotKey, Attributes] | None
"""The attributes that polling leaves out. None where the machines' ads are whole already."""


class Pool(Protocol):
    @property
    def machines(self) -> list[Machine]: ...

    @property
    def now(self) -> float: ...

    @property
    def version(self) -> str | None: ...

    @property
    def partial(self) -> bool:
        """Some machines may be missing."""

    async def slot_attributes(self, names: Collection[str]) -> LookedUp: ...

    async def job_ads(self, name: JobName) -> list[Attributes]: ...


def places_in(source: str, machines: Iterable[Machine], more: LookedUp, settings: Settings) -> Iterator[Place]:
    excluding = [rule for rule in settings.rules.machines if rule.exclude]
    for machine in machines:
        if not any(rule.matches(source, machine.facts.name) for rule in excluding):
            yield from places_of(machine, more)


def slot_names(jobs: Iterable[Attributes]) -> set[str]:
    """The attributes of a slot that these jobs may look at."""
    names = set(_ALWAYS_NEEDED)
    for job in jobs:
        for name, value in job.items():
            if name.startswith("request"):
                names |= {name[7:], f"totalslot{name[7:]}"}
            try:
                references = parts_of(source).references if (source := expression(value)) else ()
            except CannotEvaluate:
                continue
            # Inside RequireGPUs, a name is the slot's before it is the job's.
            names.update(n for scope, n in references if name == "requiregpus" or scope == "target" or n not in job)
    return {name for name in names if name.isascii() and name.isidentifier()}
