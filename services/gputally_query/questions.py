"""The parameters of the routes for current availability."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gputally.base import Kind, State, Tier
from gputally.findings import Severity
from gputally.fit import LONGEST_WAIT_SECONDS, MOST_COPIES, JobShape, Name
from gputally.jobs import JobFile, JobFilter
from gputally.reader import LARGEST_PAGE

LARGEST_PLAIN_PAGE = 5000
"""Nodes without their facts are small enough for a large cluster to come in one page."""
_AFTER = "The `next` of the page before"
Wait = Annotated[
    float, Field(ge=0, le=LONGEST_WAIT_SECONDS, description="Answer at the first `yes`, or after this many seconds")
]


class Question(BaseModel):
    source: Name | None = Field(None, description="Only this source")

    @model_validator(mode="before")
    @classmethod
    def _blank_is_not_given(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {
            name: [item for item in value if item] if isinstance(value, list) else value
            for name, value in given.items()
            if value != ""
        }


class GroupsQuestion(Question):
    model: Name | None = Field(None, description="Any spelling; A100-80GB also fixes the memory; A100,H100 is either")
    kind: Kind | None = Field(None, description="Only this kind of unit")
    tier: Tier | None = Field(None, description="Only this tier")


class NodesQuestion(GroupsQuestion):
    state: State | None = Field(None, description="Only nodes with a unit in this state")
    search: Name | None = Field(None, description="Part of the node's name")
    detail: bool = Field(False, description="Adds each node's `units` and `facts`")
    limit: int = Field(500, ge=1, le=LARGEST_PLAIN_PAGE, description=f"At most {LARGEST_PAGE} with `detail`")
    after: str | None = Field(None, description=_AFTER)

    @model_validator(mode="after")
    def _detail_comes_in_smaller_pages(self) -> Self:
        if self.detail and self.limit > LARGEST_PAGE:
            raise ValueError(f"with detail, limit is at most {LARGEST_PAGE}")
        return self


class FindingsQuestion(Question):
    severity: Severity | None = Field(None, description="Only this severity")
    code: Name | None = Field(None, description="Only this code, such as overcommitted")
    limit: int = Field(500, ge=1, le=LARGEST_PAGE, description="The size of a page")
    after: str | None = Field(None, description=_AFTER)


class FitQuestion(Question, JobShape):
    model_config = ConfigDict(defer_build=False)

    limit: int = Field(100, ge=0, le=LARGEST_PLAIN_PAGE, description="The most nodes to list; the counts cover all")
    copies: int = Field(1, ge=1, le=MOST_COPIES, description="`yes` means that this many start at once, in one source")
    namespace: Name | None = Field(None, description="Also checks this namespace's quota and limits")
    wait: Wait = 0


class JobsQuestion(Question, JobFilter):
    model_config = ConfigDict(defer_build=False)


class FileQuestion(JobFile):
    model_config = ConfigDict(defer_build=False)
