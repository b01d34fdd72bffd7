"""Where measurements of GPUs come from, and when a job counts as idle."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_serializer, field_validator, model_validator

from gputally_core.rules import Section

LabelName = Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]
MetricName = Annotated[str, Field(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$")]
FullScale = Annotated[float, Field(gt=0)]


class PrometheusAddress(Section):
    url: str = Field(repr=False, description="What comes before /api/v1. It may hold a user and a password")
    selector: dict[LabelName, str] = Field({}, description="Labels that pick this source's series in a shared store")
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], SecretStr] = Field(
        {}, description="Such as X-Scope-OrgID"
    )
    token_file: str | None = Field(None, description="Holds a bearer token, and is read at every poll")
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_url(cls, given: object) -> object:
        return {"url": given} if isinstance(given, str) else given

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("must look like http://HOST:PORT or https://HOST/PATH")
        return url

    @field_serializer("headers", when_used="json")
    def _in_full(self, headers: dict[str, SecretStr]) -> dict[str, str]:
        """Settings become JSON only to reach a child process."""
        return {name: value.get_secret_value() for name, value in headers.items()}


class TelemetrySettings(Section):
    idle_below: float = Field(0.05, gt=0, le=1, description="A GPU that is used less than this, 0 to 1, is not in use")
    idle_seconds: float = Field(
        1800, ge=1, le=86400, description="A job is [idle](idle.md) when none of its GPUs was in use for this long"
    )
    poll_seconds: float = Field(60, ge=0.1, le=900, description="How often Prometheus is asked")
    timeout_seconds: float = Field(30, gt=0, le=600, description="How long one poll may take")
    gap_seconds: float | None = Field(
        None,
        ge=0.1,
        le=3600,
        description="A longer time without a sample is a gap; a quarter of `idle_seconds`, from 2 to 150, unless given",
    )
    token: SecretStr | None = Field(None, description="A bearer token for each Prometheus that has no `token_file`")
    card_metrics: dict[MetricName, FullScale] = Field(
        {
            "DCGM_FI_DEV_GPU_UTIL": 100,
            "DCGM_FI_DEV_GPU_UTIL_RATIO": 1,
            "gpu_gfx_activity": 100,
            "amd_gpu_gfx_activity": 100,
        },
        description="Metrics of a whole card's use, each with its value at full use",
    )
    engine_metrics: dict[MetricName, FullScale] = Field(
        {
            "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1,
            "gpu_gfx_busy_instantaneous": 100,
            "amd_gpu_gfx_busy_instantaneous": 100,
        },
        min_length=1,
        description="The same, for metrics that hold for a partition too",
    )
    xid_metrics: list[MetricName] = Field(
        ["DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_XID_ERROR"], description="Metrics that give a card's last XID"
    )
    broken_xids: list[int] = Field(
        [46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 140, 143], description="XIDs that mean a card is broken"
    )
    remap_metrics: list[MetricName] = Field(
        ["DCGM_FI_DEV_ROW_REMAP_FAILURE", "DCGM_FI_DEV_ROW_REMAP_FAILED"],
        description="Metrics that are 1 when a card could not remap bad memory",
    )
    health_metrics: list[MetricName] = Field(
        ["gpu_health", "amd_gpu_health"], description="Metrics that are 0 when a card is unhealthy"
    )
    node_labels: list[LabelName] = Field(
        ["Hostname", "hostname", "exported_node", "node", "kubernetes_node", "nodename", "instance"],
        min_length=1,
        description="Labels that may name a card's node; the first match is used",
    )

    @property
    def longest_gap(self) -> float:
        return self.gap_seconds or min(150, max(2, self.idle_seconds / 4))
