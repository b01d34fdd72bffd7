"""How to reach NATS."""

from pydantic import Field, SecretStr

from gputally_core.rules import Section


class NatsSettings(Section):
    url: str | None = Field(None, description="An outside NATS, or several with commas; else `run` starts its own")
    port: int = Field(4222, ge=1, le=65535, description="The port of the NATS that `run` starts")
    user: str | None = Field(None, description="The NATS user of this process")
    password: SecretStr | None = Field(None, description="Its password")
