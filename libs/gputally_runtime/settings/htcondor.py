"""How HTCondor pools are read."""

from pydantic import Field

from gputally_core.rules import Section


class HtcondorSettings(Section):
    poll_seconds: float = Field(10, gt=0, description="How often the collector is asked")
