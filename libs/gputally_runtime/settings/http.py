"""Who may use the HTTP services, and how much."""

from pydantic import Field, SecretStr, field_validator

from gputally.errors import InputError
from gputally.hosts import is_loopback
from gputally_core.rules import Section


class HttpSettings(Section):
    host: str = Field("127.0.0.1", min_length=1, description="The address that the HTTP services listen on")
    token: SecretStr | None = Field(None, description="The bearer token that services require and commands send")
    public: bool = Field(
        False, description="Serve other machines without a token. A token that is set is still required"
    )
    allowed_hosts: list[str] = Field(
        [], description="Allowed `Host` names, such as `*.example.org`. If empty: any, unless on loopback"
    )
    path_prefix: str = Field(
        "", pattern=r"^(/[\w~-][\w.~-]*)*/?$", description="The proxy's path prefix, if the proxy does not strip it"
    )
    session_hours: float = Field(720, gt=0, le=87600, description="How long a sign-in to the dashboard lasts")
    max_request_bytes: int = Field(1_048_576, ge=1024, description="The largest request body")
    max_event_streams: int = Field(1000, ge=0, description="Open `/v1/events` streams, for each query service")

    @field_validator("token")
    @classmethod
    def _fits_in_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        # A token read from a file or a secret store often ends in a newline.
        text = token.get_secret_value().strip() if token else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("must be printable ASCII, as it travels in a header")
        return SecretStr(text) if text else None

    @property
    def token_text(self) -> str | None:
        return self.token.get_secret_value() if self.token else None


def require_protection(http: HttpSettings) -> None:
    if not is_loopback(http.host) and http.token is None and not http.public:
        raise InputError(
            f"http.host is {http.host}, which other machines can reach: set http.token (GPUTALLY_HTTP_TOKEN), "
            "or http.public (GPUTALLY_HTTP_PUBLIC=true) to let anybody read"
        )
