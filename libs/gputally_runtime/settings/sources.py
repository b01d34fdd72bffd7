"""Where a source is."""

from typing import Self

from pydantic import Field, model_validator

from gputally.base import SourceType
from gputally_core.rules import Section


class SourceSpec(Section):
    name: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")
    type: SourceType
    kubeconfig: str | None = Field(None, description="A kubeconfig file; the usual one unless given")
    context: str | None = Field(None, description="A context in it; the current one unless given")
    in_cluster: bool = Field(False, description="Use the pod's own service account")
    collector: str | None = Field(None, description="HOST[:PORT]; the HTCondor configuration's unless given")
    files: list[str] = Field([], description="Saved dumps, instead of a live scheduler; - is standard input")

    @model_validator(mode="before")
    @classmethod
    def _infer_type(cls, given: object) -> object:
        if isinstance(given, dict) and "type" not in given:
            if given.get("collector"):
                return {**given, "type": "htcondor"}
            if given.keys() & {"kubeconfig", "context", "in_cluster"}:
                return {**given, "type": "kubernetes"}
        return given

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        cluster = bool(self.kubeconfig or self.context or self.in_cluster)
        if cluster + bool(self.collector) + bool(self.files) > 1:
            raise ValueError("give a cluster, a collector or files, not several of them")
        if (cluster and self.type != "kubernetes") or (self.collector and self.type != "htcondor"):
            raise ValueError(f"these fields do not belong to a source of type {self.type}")
        return self
