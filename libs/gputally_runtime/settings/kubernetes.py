"""How Kubernetes objects are read."""

from pydantic import Field

from gputally_core.rules import Section


class KubernetesSettings(Section):
    limit_seconds: float = Field(50, gt=0, description="How long a heartbeat keeps the figures valid")
