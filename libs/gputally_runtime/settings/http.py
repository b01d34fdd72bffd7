"""Who may use the HTTP services, and how much."""

from pydantic import Field, SecretStr

from gputally_core.rules import Section


class HttpSettings(Section):
    host: str = Field("127.0.0.1", description="The address that the HTTP services listen on")
    token: SecretStr | None = Field(None, description="The bearer token that services demand and commands send")
    public: bool = Field(False, description="Serve off loopback without a token")
