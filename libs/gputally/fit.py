"""A job's shape, and the answer to "can it start now, and why not?"."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from gputally import quantities
from gputally.base import Kind, MayGrow, Message, Time
from gputally.errors import InputError

MOST_COPIES = 10_000
"""The most pods, processes or nodes in one job that is judged."""
LONGEST_WAIT_SECONDS = 300
"""How long one request may wait for a `yes`."""


def _checked(quantity: str) -> str:
    quantities.whole(quantity)
    return quantity.strip()


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _checked_size(size: str) -> str:
    return _checked(quantities.size(size))


Quantity = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_checked)]
Size = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_checked_size)]
Name = Annotated[str, Field(min_length=1, max_length=400)]


class JobShape(Message):
    """What one job needs, within one node or slot. The fields are named as the flags of `gputally fit`."""

    gpus: int = Field(1, ge=1, le=1_000_000, description="Units on one node")
    model: Name | None = Field(None, description="Any spelling; A100-80GB also fixes the memory; A100,H100 is either")
    min_gpu_memory: float | None = Field(None, ge=0, le=1_000_000, description="Marketed GB of each unit")
    kind: Kind = "whole"
    profile: Name | None = Field(None, description="A partition's profile, such as 1g.10gb")
    vendor: Name | None = None
    resource: Name | None = Field(None, description="One Kubernetes extended resource, such as nvidia.com/gpu")
    machine_type: Name | None = Field(None, description="The node's cloud instance type")
    min_capability: float | None = Field(None, ge=0, le=1000, description="CUDA compute capability")
    cpu: Quantity | None = Field(None, description="The smallest job's unless given")
    memory: Size | None = Field(None, description="Such as 64Gi or 64GB; the smallest job's unless given")
    disk: Size | None = Field(None, description="Scratch space, such as 100Gi")
    toleration: list[Name] = Field(
        default_factory=list, max_length=100, description="KEY=VALUE, or KEY for any value and effect"
    )
    project: Name | None = Field(None, description="May use the HTCondor machines that prioritize this project")
    priority: int = Field(0, ge=-(2**31), lt=2**31, description="The pod's priority")
    backfill: bool = Field(False, description="Submitted as backfill")

    def check_units(self) -> None:
        """Refuses a size that is surely a slip: `64` is 64 bytes, and `64m` less than one."""
        for name, size, least in (("memory", self.memory, 2**24), ("disk", self.disk, 2**30)):
            if not size or not 0 < quantities.whole(size) < least:
                continue
            if size[-1] in "mun":
                raise InputError(f"`{name}={size}` is a fraction of a byte. Did you mean {size[:-1]}Mi?")
            if not size[-1].isalpha():
                raise InputError(f"`{name}={size}` has no unit. Did you mean {size}Gi or {size}Mi?")


class NodeFit(Message):
    source: str
    node: str
    placements: int
    placements_by_eviction: int = 0
    models: list[str] = Field(default_factory=list, description="The unit types that the job would get")
    idle: int = Field(0, description="Matching idle units on the node; the best fit leaves the fewest")


class WhyNot(Message):
    reason: str
    nodes: int
    message: str
    examples: list[str] = Field(default_factory=list, description="A few of those nodes")


class Suggestion(Message):
    """A job near to the one that was asked about, which would start now."""

    message: str
    source: str
    shape: JobShape | None = Field(None, description="That job as flags, where flags can say it")
    copies: int = 1


class WaitEstimate(Message):
    """The recorded waits of similar jobs, from submission until they left the queue."""

    p50_seconds: float
    p90_seconds: float = Field(description="About 9 in 10 such jobs wait no longer")
    samples: int
    message: str = ""


class FitAnswer(Message):
    placements: int = Field(description="Copies that could start at once without evicting anything")
    placements_by_eviction: int = Field(description="Copies that could start if backfill work made way")
    unknown_nodes: int = Field(description="Nodes that might take the job, but whose state is not known")
    caveats: list[str] = Field(description="What was not checked")
    nodes: list[NodeFit] = Field(description="Where, best fit first; cut at the request's limit")
    why_not: list[WhyNot] = Field(description="Why the other nodes cannot, nearest miss first")
    verdict: Annotated[Literal["yes", "no", "unknown"], MayGrow("unknown")] = "unknown"
    total_nodes: int = Field(0, description="How many nodes have placements, with or without eviction")
    as_of: Time | None = None
    valid_until: Time | None = Field(None, description="When the first of the sources behind the answer expires")
    simulated: bool = False
    job: str = Field("", description="The job that this answer is about, in words")
    suggestions: list[Suggestion] = Field(default_factory=list, description="After a no: what would start now")
    ahead: int | None = Field(None, description="Other jobs that wait for the same GPUs; null if that is not known")
    wait: WaitEstimate | None = Field(None, description="After a no that waiting can end; null with too few samples")
