"""The site's choices that bear on the counts."""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gputally import quantities
from gputally.base import Tier
from gputally.facts import Resources
from gputally.fit import Quantity
from gputally_core.traits import Traits


class Section(BaseModel):
    """Settings. A mistyped name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


class MachineRule(Section):
    pattern: str = Field(min_length=1, description="A shell pattern for node names, such as gpu-test*")
    source: str = Field("*", description="A shell pattern for source names")
    reason: str = Field(min_length=1)
    exclude: bool = False
    owner_class: str | None = None

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if not self.exclude and not self.owner_class:
            raise ValueError("give `exclude: true` or an `owner_class`")
        return self

    def matches(self, source: str, node: str) -> bool:
        return fnmatchcase(node.lower(), self.pattern.lower()) and fnmatchcase(source, self.source)


class Rules(Section):
    smallest_cpu: Quantity = Field(
        "100m", description="CPU of the smallest job, by which `free` is measured, where jobs may take part of a core"
    )
    smallest_memory: Quantity = Field("128Mi", description="Memory of the smallest job")
    smallest_cores: int = Field(1, ge=1, description="Cores of the smallest job, where jobs take whole cores")
    backfill_tiers: list[Tier] = Field(
        ["prioritized", "shared"], description="Tiers on which backfill may run; an offer elsewhere is a finding"
    )
    missing_after_seconds: float = Field(
        1800, gt=0, description="A silent machine turns from `unknown` to `unavailable` after this long"
    )
    retire_after_seconds: float = Field(86400, gt=0, description="A silent machine is dropped after this long")
    missing_gpus_seconds: float = Field(
        7 * 86400, gt=0, description="A node that has had fewer GPUs for this long no longer raises `gpus_missing`"
    )
    long_wait_seconds: float = Field(
        900, gt=0, description="A job that has waited this long beside free matching GPUs raises `waiting_beside_free`"
    )
    machines: list[MachineRule] = Field(
        [], description="Nodes to exclude or give an owner class: `{pattern, source, reason, exclude, owner_class}`"
    )

    def smallest_job(self, traits: Traits) -> Resources:
        cpu = self.smallest_cores * 1000 if traits.whole_cores else quantities.milli(self.smallest_cpu)
        return _resources(cpu, quantities.whole(self.smallest_memory))


@lru_cache(maxsize=16)
def _resources(cpu_milli: int, memory_bytes: int) -> Resources:
    return Resources(cpu_milli=cpu_milli, memory_bytes=memory_bytes)
