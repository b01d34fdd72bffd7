"""GPU jobs that are waiting to start."""

from pydantic import Field

from gputally.base import Count, Message, Time, UnitType
from gputally.fit import JobShape


class WaitingJob(Message):
    """An unbound pod, a pending Slurm job or array, or the idle jobs of one shape in an HTCondor cluster."""

    id: str
    shape: JobShape
    jobs: Count = 1
    since: Time | None = None
    reason: str | None = Field(None, description="The scheduler's own words")
    workload: str = ""
    user: str | None = None
    project: str | None = None
    together: Count = Field(1, description="This many of `jobs` are the nodes of one job, and start only together")
    never: str | None = Field(None, description="Why it can never start, where its shape alone does not show that")


class DemandGroup(Message):
    source: str
    shape: JobShape
    description: str = Field(description="The shape in words")
    jobs: int
    gpus: int = Field(description="Units that all these jobs want together")
    oldest: Time | None = None
    ages: dict[str, int] = Field(default_factory=dict, description="Jobs by wait: under_10m, under_1h, under_1d, older")
    reasons: dict[str, int] = Field(default_factory=dict, description="Jobs by the scheduler's commonest reasons")
    accepts: list[UnitType] | None = Field(None, description="The source's types of unit that these jobs would take")


class DemandSnapshot(Message):
    """On `gputally.v1.demand.<source>`. `jobs` and `gpus` cover every shape, even where `groups` is cut."""

    source: str
    epoch: int = 0
    sequence: int = 0
    as_of: Time
    valid_until: Time
    known: bool = Field(True, description="False if the source is stale or its queue could not be read in full")
    jobs: int = 0
    gpus: int = 0
    groups: list[DemandGroup] = Field(default_factory=list)


class Demand(Message):
    """`/v1/demand`."""

    as_of: Time
    jobs: int
    gpus: int
    groups: list[DemandGroup]
    unknown_sources: list[str] = Field(default_factory=list, description="Sources whose queue is not known in full")
