"""The questions that both a query service and a one-off reading of the sources answer."""

from collections.abc import Iterator
from typing import Protocol

from gputally.availability import Availability, NodeDetail, NodePage, NodeSnapshot
from gputally.base import Kind, State, Tier
from gputally.demand import Demand
from gputally.findings import FindingPage, Severity
from gputally.fit import FitAnswer, JobShape
from gputally.jobs import JobPage, JobState

LARGEST_PAGE = 1000


class Reader(Protocol):
    """A source or node that does not exist raises `NotFoundError`."""

    def availability(
        self, *, source: str | None = None, model: str | None = None, kind: Kind | None = None, tier: Tier | None = None
    ) -> Availability: ...

    def nodes(
        self,
        *,
        source: str | None = None,
        model: str | None = None,
        kind: Kind | None = None,
        tier: Tier | None = None,
        state: State | None = None,
        search: str | None = None,
        detail: bool = False,
        limit: int = 100,
        after: str | None = None,
    ) -> NodePage: ...

    def node(self, source: str, node: str) -> NodeDetail: ...

    def findings(
        self,
        *,
        source: str | None = None,
        severity: Severity | None = None,
        code: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> FindingPage: ...

    def demand(self, *, source: str | None = None) -> Demand: ...

    def fit(
        self,
        shape: JobShape,
        *,
        source: str | None = None,
        limit: int = 100,
        copies: int = 1,
        namespace: str | None = None,
    ) -> FitAnswer:
        """With `copies`, `yes` means that all of them start at once. With `namespace`, its quota is checked too."""

    def fit_file(
        self,
        text: str,
        *,
        namespace: str | None = None,
        user: str | None = None,
        source: str | None = None,
        limit: int = 100,
    ) -> FitAnswer:
        """Judges a manifest, submit file or batch script as it is written."""

    def why(self, job: str, *, source: str | None = None, limit: int = 100) -> FitAnswer:
        """Why a waiting job waits."""

    def jobs(
        self,
        *,
        source: str | None = None,
        state: JobState | None = None,
        user: str | None = None,
        project: str | None = None,
        model: str | None = None,
        search: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> JobPage: ...


def all_nodes(reader: Reader, source: str | None = None) -> Iterator[NodeSnapshot]:
    """Every node with its facts, page by page."""
    after = None
    while True:
        page = reader.nodes(source=source, detail=True, limit=LARGEST_PAGE, after=after)
        yield from page.nodes
        if (after := page.next) is None:
            return
