"""Which sources an accounting service takes."""

from pydantic import Field

from gputally_core.rules import Section


class AccountingSettings(Section):
    sources: list[str] = Field([], description="The sources that this database takes; all unless given")
