"""How history is kept and asked."""

from typing import Literal

from pydantic import Field, SecretStr, field_validator

from gputally.periods import zone_named
from gputally_core.rules import Section


class SmtpSettings(Section):
    host: str | None = Field(None, description="The SMTP server through which `report --email` sends")
    port: int | None = Field(None, ge=1, le=65535, description="Its port; 25, or 587 with starttls, or 465 with tls")
    security: Literal["none", "starttls", "tls"] | None = Field(
        None, description="`starttls` unless the server is on loopback; certificates are always verified"
    )
    user: str | None = Field(None, description="The name to sign in with, if the server wants one")
    password: SecretStr | None = Field(None, description="Its password")
    sender: str | None = Field(None, description="The From address; gputally@ this host unless given")


class HistorySettings(Section):
    timezone: str = Field("UTC", description="The zone that days and months follow unless a question names one")
    keep_detail_days: int | None = Field(
        None,
        ge=2,
        le=36500,
        description="Intervals older than this are deleted and their rollups kept; never unless given",
    )
    deadline_seconds: float = Field(20, gt=0, le=3600, description="A history question is stopped after this long")
    readers: int = Field(1, ge=1, le=64, description="How many history questions one database works on at once")
    threads: int | None = Field(
        None, ge=1, le=256, description="DuckDB's threads; half of the cores, up to 8, unless given"
    )
    memory_mb: int = Field(512, ge=128, description="DuckDB's memory limit; larger work spills to the data directory")
    smtp: SmtpSettings = Field(default_factory=SmtpSettings)

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        zone_named(name)
        return name
