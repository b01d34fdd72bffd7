"""Who is told about which findings."""

from pydantic import Field, SecretStr, field_serializer, model_validator

from gputally.findings import Severity
from gputally_core.rules import Section


class NotifyTarget(Section):
    url: SecretStr = Field(min_length=1, description="An Apprise URL")
    severity: Severity = Field("warning", description="This severity and worse")
    codes: list[str] = Field([], description="Only findings with these codes")
    sources: list[str] = Field([], description="Only findings about these sources")
    projects: list[str] = Field([], description="Only findings about the jobs of these projects")
    after_seconds: float = Field(60, ge=0, le=7 * 86400, description="How long a finding must last")

    @model_validator(mode="before")
    @classmethod
    def _from_a_url(cls, given: object) -> object:
        return {"url": given} if isinstance(given, str) else given

    @field_serializer("url", when_used="json")
    def _in_full(self, url: SecretStr) -> str:
        """Settings become JSON only to reach a child process."""
        return url.get_secret_value()
