"""How history is kept and asked."""

from pydantic import Field

from gputally_core.rules import Section


class HistorySettings(Section):
    timezone: str = Field("UTC", description="The zone that days and months follow unless a question names one")
