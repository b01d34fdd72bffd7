"""All that differs between schedulers. docs/add-a-scheduler.md explains each part."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from gputally.inventory import Observation
    from gputally_core.rules import Section
    from gputally_core.traits import Traits
    from gputally_ingest.dumps.parts import DumpFormat
    from gputally_ingest.service import Follower
    from gputally_runtime.checks import Check
    from gputally_runtime.settings import Settings, SourceSpec
    from gputally_schedulers.judging import OpenSource


class SourceFlag(NamedTuple):
    """`--FIELD [NAME=]VALUE`, which names a live source. A value whose `metavar` is FILE is a path."""

    field: str
    """The field of the scheduler's `address` that it sets."""
    metavar: str
    help: str
    name: Callable[[str], str]
    """The source's name, from the value, where the flag gives none."""


class Scheduler(Protocol):
    """Every command imports this object, so its methods import the rest of their package only when they are called."""

    @property
    def traits(self) -> Traits:
        """What the core needs to know."""

    @property
    def settings(self) -> type[Section]:
        """Its section of the settings, which has the scheduler's name."""

    @property
    def address(self) -> type[Section]:
        """The fields by which an entry of `sources` says where a live source is."""

    @property
    def flags(self) -> tuple[SourceFlag, ...]: ...

    @property
    def job_file(self) -> str:
        """A pattern for a line that shows a job file to be this scheduler's."""

    def default_source(self) -> SourceSpec | None:
        """The source that the scheduler's own commands would use on this machine."""

    def dump_format(self) -> DumpFormat:
        """How to recognise and read its saved output."""

    def observe(self, spec: SourceSpec, settings: Settings) -> Observation:
        """Reads a source once, live or from its files."""

    def read_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> Observation:
        """Reads objects in the form that a dump has them. The simulated site uses this."""

    def open_source(self, spec: SourceSpec, settings: Settings) -> OpenSource:
        """As `observe`, and also reads what judging a job needs."""

    def open_objects(self, name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> OpenSource:
        """As `read_objects`, with a judge."""

    def follower(self, spec: SourceSpec, settings: Settings) -> Follower:
        """Follows a source for ever, and gives the publisher its judge."""

    def diagnose(self, spec: SourceSpec, settings: Settings) -> list[Check]:
        """Its part of `gputally doctor`."""
