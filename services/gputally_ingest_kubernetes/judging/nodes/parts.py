"""A job as a packing problem. A node is its index in the list of hosts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gputally_ingest_kubernetes.facts.hosts import PODS, Host
from gputally_ingest_kubernetes.judging.admission import Admitted
from gputally_ingest_kubernetes.objects.pod_requests import DISK
from gputally_ingest_kubernetes.objects.specs import Amounts

Load = Literal["now", "evicted", "empty"]
"""The nodes as they are, without their backfill pods, or without any pods."""
_REASONS = {"cpu": "cpu", "memory": "memory", DISK: "disk", PODS: "job_slots"}
VOLUMES = "volumes of "
"""Begins the name of a resource that stands for unbound local volumes."""


def reason_for(resource: str) -> str:
    if resource.startswith("hugepages-"):
        return "memory"
    return "volume" if resource.startswith(VOLUMES) else _REASONS.get(resource, "busy")


class Room:
    """How much of each resource each node has, worked out when it is first asked for."""

    def __init__(self, hosts: list[Host], priority: int) -> None:
        self.hosts = hosts
        self._priority = priority
        self._promised = [index for index, host in enumerate(hosts) if host.promised]
        self._columns: dict[tuple[str, Load], list[int]] = {}
        self._domains: dict[str, list[str | None]] = {}

    def define(self, resource: str, now: list[int], empty: list[int]) -> None:
        self._columns |= {(resource, "now"): now, (resource, "evicted"): now, (resource, "empty"): empty}

    def of(self, resource: str, load: Load) -> list[int]:
        if (column := self._columns.get((resource, load))) is not None:
            return column
        if load == "evicted":
            now = self.of(resource, "now")
            column = [left + host.backfill.get(resource, 0) for left, host in zip(now, self.hosts, strict=True)]
        elif load == "empty":
            column = [host.size.get(resource, 0) for host in self.hosts]
        else:
            column = [host.free.get(resource, 0) for host in self.hosts]
            for index in self._promised:
                kept = (needs for priority, needs in self.hosts[index].promised if priority >= self._priority)
                column[index] -= sum(needs.get(resource, 0) for needs in kept)
        self._columns[resource, load] = column
        return column

    def labels(self, key: str) -> list[str | None]:
        if key not in self._domains:
            self._domains[key] = [host.labels.get(key) for host in self.hosts]
        return self._domains[key]


@dataclass(eq=False)
class Tally:
    """Certain pods, counted in each domain of a topology. The job's own pods add to it as they are placed."""

    reason: str
    topology: str
    domains: list[str | None]
    """Each node's. Pods on a node without one are not counted."""
    counts: dict[str, int] = field(default_factory=dict)


class SpreadRule(NamedTuple):
    tally: Tally
    max_skew: int
    min_domains: int


@dataclass
class Part:
    """Pods that are alike, and the nodes that their selectors allow."""

    pods: Admitted = field(compare=False)
    count: int = field(compare=False)
    hosts: list[int]
    needs: Amounts
    bars: dict[str, set[int]] = field(default_factory=dict)
    """By reason, the nodes that refuse them whatever the job's other pods do."""
    avoids: list[Tally] = field(default_factory=list)
    joins: list[Tally] = field(default_factory=list)
    spreads: list[SpreadRule] = field(default_factory=list)
    feeds: list[Tally] = field(default_factory=list)
    causes: dict[str, list[str]] = field(default_factory=dict, compare=False)
    """By reason, each rule in words."""

    def bar(self, reason: str, barred: Callable[[int], object], cause: str) -> None:
        if found := set(filter(barred, self.hosts)):
            self.bars[reason] = self.bars.get(reason, set()) | found
            self.explain(reason, cause)

    def explain(self, reason: str, cause: str) -> None:
        if cause not in self.causes.setdefault(reason, []):
            self.causes[reason].append(cause)

    @property
    def has_rules(self) -> bool:
        return bool(self.avoids or self.joins or self.spreads)

    @property
    def reasons(self) -> set[str]:
        tallies = (*self.avoids, *self.joins, *(rule.tally for rule in self.spreads))
        return {*self.bars, *map(reason_for, self.needs), *(tally.reason for tally in tallies)}

    def without(self, reasons: Collection[str]) -> "Part":
        """As if those obstacles were gone. `busy` is not the part's to lift."""
        return replace(
            self,
            needs={name: n for name, n in self.needs.items() if reason_for(name) not in {*reasons} - {"busy"}},
            bars={reason: barred for reason, barred in self.bars.items() if reason not in reasons},
            avoids=[tally for tally in self.avoids if tally.reason not in reasons],
            joins=[tally for tally in self.joins if tally.reason not in reasons],
            spreads=[rule for rule in self.spreads if rule.tally.reason not in reasons],
        )

    def capacities(self, room: Room, load: Load) -> dict[int, int]:
        """How many of these pods each node has the resources for, where that is any."""
        hosts = self.hosts
        for barred in self.bars.values():
            hosts = [index for index in hosts if index not in barred]
        columns = [(room.of(name, load), amount) for name, amount in self.needs.items()]
        for column, amount in reversed(columns):
            hosts = [index for index in hosts if column[index] >= amount]
        each = [[column[index] // amount for index in hosts] for column, amount in columns]
        return dict(zip(hosts, map(min, zip(*each, strict=True)) if each else [self.count] * len(hosts), strict=True))
