"""How to reach NATS, and how its streams are kept."""

from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, model_validator

from gputally_core.rules import Section


class NatsSettings(Section):
    url: str | None = Field(None, description="An outside NATS, or several with commas; else `run` starts its own")
    port: int = Field(4222, ge=1, le=65535, description="The port of the NATS that `run` starts")
    user: str | None = Field(None, description="The NATS user of this process")
    password: SecretStr | None = Field(None, description="Its password")
    password_file: Path | None = Field(None, description="A file that holds the password, instead")
    token: SecretStr | None = Field(None, description="A NATS token, instead of a user and password")
    credentials_file: Path | None = Field(None, description="A `.creds` file with a user JWT and its seed")
    nkey_file: Path | None = Field(None, description="A file with an NKey seed")
    tls_ca_file: Path | None = Field(None, description="The CA of the NATS server; with it, TLS is required")
    tls_cert_file: Path | None = Field(None, description="A client certificate, if NATS requires one")
    tls_key_file: Path | None = Field(None, description="The key of that certificate")
    tls_hostname: str | None = Field(None, description="The name on the server's certificate, if not that in the URL")
    replicas: int = Field(1, ge=1, le=5, description="Copies of each stream; 3 on a NATS cluster")
    retention_seconds: float = Field(
        7 * 86400, ge=60, description="How long inventory events are kept, and so how long accounting may be down"
    )
    max_inventory_bytes: int = Field(
        2**30, ge=2**20, description="The size at which the inventory stream drops its oldest events"
    )
    compress_events: bool = Field(
        True, description="Ingest compresses nodes and waiting jobs; turn it off to read the inventory as plain JSON"
    )
    buffer_bytes: int = Field(
        64 * 2**20, ge=2**16, description="Events that ingest holds for each source while NATS is out of reach"
    )

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.tls_key_file and not self.tls_cert_file:
            raise ValueError("tls_key_file needs tls_cert_file")
        return self
