"""What only `gputally run` reads."""

from pydantic import Field

from gputally_core.rules import Section


class RunSettings(Section):
    nats_host: str = Field(
        "127.0.0.1",
        min_length=1,
        description="The address of the NATS that `run` starts; off loopback, subscribers need their password",
    )
