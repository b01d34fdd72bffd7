"""Findings: what is wrong, the evidence, since when, and what to do."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from gputally.base import MayGrow, Message, Time

Severity = Literal["error", "warning", "info"]
AnySeverity = Annotated[Severity, MayGrow("warning")]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
MOST_FINDINGS = 200
"""How many findings a snapshot or an availability answer carries; `/v1/findings` pages through all."""


class Finding(Message):
    """The evidence keys `users` and `workloads` name the jobs that it is about, unless `hide_names` is set."""

    code: str
    severity: AnySeverity
    source: str = ""
    node: str | None = None
    about: str = Field("", description="Tells apart findings of one code on one node: a resource, a job shape")
    message: str
    remedy: str = ""
    evidence: dict[str, JsonValue] = Field(default_factory=dict, description="The raw figures")
    since: Time | None = Field(None, description="When it was first seen")

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Stays the same while the finding is open, even if its figures change."""
        return self.source, self.node or "", self.code, self.about


class FindingChanged(Finding):
    """On `gputally.v1.findings.<source>`."""

    change: Annotated[Literal["opened", "closed"], MayGrow()]
    at: Time


class FindingPage(Message):
    as_of: Time
    findings: list[Finding]
    total: int
    next: str | None = Field(None, description="Pass as `after` for the next page")


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=position_of)


def position_of(finding: Finding) -> tuple[str, ...]:
    """By severity; within one, findings about a whole source come before those about a node.

    Idle jobs come last, since a large site has enough of them to fill any list.
    """
    about = 2 if finding.code == "held_but_idle" else int(finding.node is not None)
    return f"{SEVERITIES.index(finding.severity)}{about}", *finding.key
