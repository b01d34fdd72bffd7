"""What the stages of one judgement share: the cluster, the file's own objects, and what was left unchecked."""

import time
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gputally_core.views.privacy import HIDDEN
from gputally_core.wording import listed
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.facts.hosts import Host
from gputally_ingest_kubernetes.judging.columns import Columns
from gputally_ingest_kubernetes.judging.wording import did_you_mean
from gputally_ingest_kubernetes.objects.policy_schema import Named
from gputally_ingest_kubernetes.records.kinds import Kinds, plural
from gputally_ingest_kubernetes.records.optional_kinds import OPTIONAL
from gputally_ingest_kubernetes.records.types import PolicyRecord
from gputally_ingest_kubernetes.workloads.types import Submission
from gputally_schedulers.judging import Pace

Found = TypeVar("Found", bound=Named)
MOST_SECONDS = 5
UNLIMITED = 10**9


class StoppedError(Exception):
    """A stage stops the job."""

    def __init__(self, reason: str, message: str, nodes: int = 0, *, passing: bool = False) -> None:
        """`passing`: the end of other jobs would help."""
        super().__init__(message)
        self.reason, self.message, self.nodes, self.passing = reason, message, nodes, passing


class OutOfTimeError(Exception):
    pass


@dataclass
class Context:
    cluster: Cluster
    kinds: Kinds
    hosts: list[Host]
    columns: Columns
    file: Submission
    pace: Pace
    hides_names: bool
    doubts: dict[str, None] = field(default_factory=dict)
    """What may well stop this job and was not seen. Each turns a yes into unknown."""
    caveats: dict[str, None] = field(default_factory=dict)
    unchecked: dict[str, None] = field(default_factory=dict)
    """Kinds that were not seen, although the job names none of them."""
    deadline: float = field(default_factory=lambda: time.monotonic() + MOST_SECONDS)

    def afresh(self) -> "Context":
        """For trying a changed job."""
        return replace(self, doubts=dict.fromkeys(self.file.doubts), caveats={}, unchecked={})

    async def pause(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTimeError
        await self.pace.pause()

    def doubt(self, message: str) -> None:
        self.doubts[message] = None

    def caveat(self, message: str) -> None:
        self.caveats[message] = None

    def shown(self, name: str) -> str:
        """A name that the job's user chose. Whoever sends a file knows the names in it."""
        return HIDDEN if self.hides_names and self.file.is_submitted else name[:253]

    def knows(self, kind: str) -> bool:
        return kind not in self.cluster.policies.unseen

    def every(self, kind: str, sort: type[Found], namespace: str = "") -> list[Found]:
        if not self.knows(kind):
            self.unchecked[kind] = None
        names = {*self.cluster.policies.within(kind, namespace), *self.file.objects.get(kind, {}).get(namespace, {})}
        return [found for name in sorted(names) if (found := self.find(kind, sort, name, namespace))]

    def find(self, kind: str, sort: type[Found], name: str, namespace: str = "") -> Found | None:
        """The cluster's object, or else the one that the file would create."""
        record = self.cluster.policies.within(kind, namespace).get(name)
        if record and record.fault:
            self.doubt(f"A {kind} that may affect this job is malformed: {record.fault}")
        own = self.file.objects.get(kind, {}).get(namespace, {})
        found = record.value if isinstance(record, PolicyRecord) else own.get(name)
        return found if isinstance(found, sort) else None

    def require(self, kind: str, sort: type[Found], name: str, namespace: str = "", *, reason: str) -> Found | None:
        """Stops the job if the object is missing. None, with a doubt, if that cannot be told."""
        found, there = self.find(kind, sort, name, namespace), self.cluster.policies.within(kind, namespace)
        if found or name in there:
            return found
        private = self.hides_names and OPTIONAL[kind].namespaced
        what = f"{kind} {self.shown(name) if private else name[:253]}"
        if not self.knows(kind):
            self.doubt(f"The {what} was not checked ({plural(kind)}: {self.cluster.policies.unseen[kind]})")
            return None
        where = f"The namespace {namespace} has" if namespace else "There is"
        raise StoppedError(reason, f"{where} no {what}" + ("" if private else did_you_mean(name, there)))

    def all_caveats(self) -> list[str]:
        unseen, by_cause = self.cluster.policies.unseen, dict[str, list[str]]()
        for kind in self.unchecked:
            by_cause.setdefault(unseen.get(kind, "not read"), []).append(plural(kind))
        lacking = (f"Not checked: {listed(kinds, 10)} ({cause})" for cause, kinds in by_cause.items())
        return [*lacking, *self.caveats]
