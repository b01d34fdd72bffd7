"""A user's own job file, and the list of who holds GPUs and who waits."""

from typing import Annotated, Literal

from pydantic import Field

from gputally.base import MayGrow, Message, Time
from gputally.fit import Name

LARGEST_JOB_FILE = 131_072
"""In characters."""
LARGEST_JOB_PAGE = 500
ANY_SOURCE = "-"
"""In `/v1/jobs/{source}/{job}`: whichever source has the job."""

JobState = Literal["waiting", "running", "idle"]


class JobFile(Message):
    """The body of `POST /v1/fit`. It is never stored or logged."""

    text: str = Field(
        min_length=1, max_length=LARGEST_JOB_FILE, repr=False, description="A manifest, submit file or batch script"
    )
    namespace: Name | None = Field(None, description="For objects that name none")
    user: Name | None = Field(None, description="Who would submit it")
    source: Name | None = Field(None, description="Only this source")
    limit: int = Field(100, ge=0, le=1000, description="The most nodes to list")


class JobFilter(Message):
    source: Name | None = Field(None, description="Only this source")
    state: JobState | None = Field(None, description="`idle` is the running jobs that do not use their GPUs")
    user: Name | None = Field(None, description="Only this user's")
    project: Name | None = Field(None, description="Only this project's")
    model: Name | None = Field(None, description="Jobs that hold this model, or wait and would take it")
    search: Name | None = Field(None, description="Words in the job's name, user, project, model or nodes")
    limit: int = Field(100, ge=1, le=LARGEST_JOB_PAGE, description="The size of a page")
    after: str | None = Field(None, description="The `next` of the page before")


class Job(Message):
    source: str
    job: str = Field(description="The name that `why` takes")
    state: Annotated[Literal["waiting", "running"], MayGrow()]
    user: str | None = None
    project: str | None = None
    gpus: int = Field(description="Units held, or wanted by all its copies")
    copies: int = Field(1, description="How many waiting pods or processes this row stands for")
    model: str | None = Field(None, description="Null for a waiting job that takes any")
    nodes: list[str] = Field(default_factory=list)
    since: Time | None = Field(None, description="When it started, or began to wait")
    backfill: bool = False
    reason: str | None = Field(None, description="Why it waits, in the scheduler's own words")
    utilisation: float | None = Field(None, description="Mean use of its GPUs, 0 to 1; null where nothing measured it")
    idle_since: Time | None = Field(None, description="Set while it holds GPUs and does not use them")


class JobPage(Message):
    """`/v1/jobs`: waiting jobs first, then by source and name."""

    as_of: Time
    jobs: list[Job]
    total: int
    next: str | None = Field(None, description="Pass as `after` for the next page")
    unknown_sources: list[str] = Field(default_factory=list, description="Sources whose jobs are not all listed")
    unmeasured_sources: list[str] = Field(
        default_factory=list, description="With `state=idle`: sources in which nothing measures the use of GPUs now"
    )
