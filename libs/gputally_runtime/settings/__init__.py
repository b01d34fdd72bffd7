"""Every setting. Flags outrank `GPUTALLY_…` variables, which outrank the config file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from gputally_core.rules import Rules, Section
from gputally_runtime.settings.accounting import AccountingSettings
from gputally_runtime.settings.dumps import DumpSettings
from gputally_runtime.settings.history import HistorySettings
from gputally_runtime.settings.http import HttpSettings
from gputally_runtime.settings.nats import NatsSettings
from gputally_runtime.settings.notify import NotifyTarget
from gputally_runtime.settings.prices import PriceSettings
from gputally_runtime.settings.run import RunSettings
from gputally_runtime.settings.sources import SourceSpec
from gputally_runtime.settings.telemetry import TelemetrySettings
from gputally_schedulers.table import SCHEDULERS

__all__ = ["Settings", "SourceSpec"]

if TYPE_CHECKING:

    class _SchedulerSections(Section):
        def __getattr__(self, scheduler: str) -> Any: ...

else:
    _SchedulerSections = create_model(
        "SchedulerSections",
        __base__=Section,
        **{name: (each.settings, Field(default_factory=each.settings)) for name, each in SCHEDULERS.items()},
    )


class Settings(_SchedulerSections):
    """Beside these, each scheduler has a section under its own name."""

    sources: list[SourceSpec] = Field(
        [], description=f"Each has some of these fields: `{', '.join(reversed(SourceSpec.model_fields))}`"
    )
    demo: bool = Field(False, description="Watch a simulated site instead of real sources")
    data_dir: Path | None = Field(None, description="Holds the database; `gputally` under `XDG_DATA_HOME` unless given")
    port: int = Field(8080, ge=1, le=65535, description="The query service's port")
    scheduler_port: int = Field(8081, ge=1, le=65535, description="The scheduler-config service's port")
    health_port: int | None = Field(
        None, ge=1, le=65535, description="Where a service without an API has `/healthz`, `/readyz` and `/metrics`"
    )
    url: str | None = Field(None, description="The query service that commands and scheduler-config ask")
    scheduler_url: str | None = Field(None, description="The scheduler-config service that the dashboard relays to")
    catalogue: Path | None = Field(None, description="A TOML file of GPU models, added to the built-in catalogue")
    hide_names: bool = Field(False, description="Hide the names of users and workloads in all output")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The lowest level that is logged"
    )
    log_format: Literal["text", "json"] = Field("text", description="How logs are written to standard error")
    notify: list[NotifyTarget] = Field(
        [], description="Who is told about findings: see [notifications](notifications.md)"
    )
    rules: Rules = Field(default_factory=Rules)
    dumps: DumpSettings = Field(default_factory=DumpSettings)
    nats: NatsSettings = Field(default_factory=NatsSettings)
    http: HttpSettings = Field(default_factory=HttpSettings)
    accounting: AccountingSettings = Field(default_factory=AccountingSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    telemetry: TelemetrySettings = Field(default_factory=TelemetrySettings)
    prices: PriceSettings = Field(default_factory=PriceSettings)
    run: RunSettings = Field(default_factory=RunSettings)

    @model_validator(mode="after")
    def _sources_are_distinct(self) -> Self:
        names = [source.name for source in self.sources]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two sources are named {twice!r}; give each its own name, as in NAME=FILE")
        if self.demo and self.sources:
            raise ValueError("the demo cannot run beside real sources")
        return self

    @property
    def data_path(self) -> Path:
        """The data directory. The demo has its own, so that simulated hours never mix with real ones."""
        home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
        return self.data_dir or home / ("gputally-demo" if self.demo else "gputally")

    @property
    def nats_url(self) -> str:
        return self.nats.url or f"nats://127.0.0.1:{self.nats.port}"

    @property
    def query_url(self) -> str:
        return self.url or f"http://127.0.0.1:{self.port}"
