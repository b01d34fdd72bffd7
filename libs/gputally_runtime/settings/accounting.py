"""Which sources an accounting service takes, and how it publishes them."""

from pydantic import Field

from gputally_core.rules import Section


class AccountingSettings(Section):
    sources: list[str] = Field([], description="The sources that this database takes; all unless given")
    retired: list[str] = Field([], description="Sources that are gone for good: no longer shown, their history kept")
    take_over: list[str] = Field([], description="Sources to take from another database that has stopped for good")
    fingerprints: dict[str, str] = Field(
        {}, description="The fingerprint that a source must have, by name; give it after rebuilding a cluster or pool"
    )
    refresh_seconds: float = Field(10, ge=0.2, description="How often a source's snapshots are repeated when quiet")
