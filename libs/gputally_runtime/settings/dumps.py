"""How saved dumps are read."""

from pydantic import Field

from gputally_core.rules import Section


class DumpSettings(Section):
    stale_seconds: float = Field(
        900, gt=0, description="Under `run`, a dump that has not changed for this long is stale"
    )
    check_seconds: float = Field(1, gt=0, description="Under `run`, how often dumps are checked for a change")
