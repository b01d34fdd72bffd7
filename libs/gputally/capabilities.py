"""What the scheduler-config service can write for each source, so that a client needs no list of schedulers."""

from pydantic import Field

from gputally.base import Message


class JobFormat(Message):
    """A kind of job file that `POST /v1/placement` writes."""

    name: str = Field(description="The request's `format`")
    title: str
    fields: list[str] = Field(description="The request's fields that it takes, besides what the job needs")


class SourceCapabilities(Message):
    source: str
    formats: list[JobFormat] = Field(default_factory=list, description="The usual one first")
    packing: bool = Field(False, description="Whether `/v1/scheduler/{source}/…` answers for it")


class Capabilities(Message):
    """`/v1/scheduler/capabilities`."""

    sources: list[SourceCapabilities]
