"""A job as a packing problem. A node is its index in the list of hosts."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from itertools import compress, count
from operator import add
from typing import Literal, NamedTuple

from gputally_ingest_kubernetes.facts.hosts import PODS, Host
from gputally_ingest_kubernetes.judging.admission import Admitted
from gputally_ingest_kubernetes.judging.columns import Value
from gputally_ingest_kubernetes.judging.context import UNLIMITED, Context
from gputally_ingest_kubernetes.objects.pod_requests import DISK
from gputally_ingest_kubernetes.objects.specs import Amounts

Load = Literal["now", "evicted", "empty"]
"""The nodes as they are, without their backfill pods, or without any pods."""
_REASONS = {"cpu": "cpu", "memory": "memory", DISK: "disk", PODS: "job_slots"}
CLAIMED = "devices of "
"""Is in the name of a resource that stands for the devices of a DRA request."""
VOLUMES = "volumes of "
"""Begins the name of a resource that stands for unbound local volumes."""


def reason_for(resource: str) -> str:
    if resource.startswith("hugepages-"):
        return "memory"
    return "volume" if resource.startswith(VOLUMES) else _REASONS.get(resource, "busy")


class Room:
    """How much of each resource each node has, worked out when it is first asked for."""

    def __init__(self, context: Context, priority: int) -> None:
        self.hosts = context.hosts
        self.pause = context.pause
        self._columns = context.columns
        self._priority = priority
        self._amounts: dict[tuple[str, Load], list[int]] = {}

    def column(self, name: Hashable, value: Callable[[Host], Value]) -> list[Value]:
        return self._columns.of(self.hosts, name, value)

    def having(self, field_name: str) -> list[int]:
        """The nodes for which this field of `Host` is set."""
        flags = self.column(field_name, lambda host: bool(getattr(host, field_name)))
        return list(compress(count(), flags)) if any(flags) else []

    def labels(self, key: str) -> list[str | None]:
        return self.column(("label", key), lambda host: host.labels.get(key))

    def define(self, resource: str, now: list[int], empty: list[int]) -> None:
        self._amounts |= {(resource, "now"): now, (resource, "evicted"): now, (resource, "empty"): empty}

    def of(self, resource: str, load: Load) -> list[int]:
        if (column := self._amounts.get((resource, load))) is not None:
            return column
        if load == "evicted":
            backfill = self.column(("backfill", resource), lambda host: host.backfill.get(resource, 0))
            column = list(map(add, self.of(resource, "now"), backfill))
        elif load == "empty":
            column = self.column(("size", resource), lambda host: host.size.get(resource, 0))
        else:
            column = self.column(("free", resource), lambda host: host.free.get(resource, 0)).copy()
            for index in self.having("promised"):
                kept = (needs for priority, needs in self.hosts[index].promised if priority >= self._priority)
                column[index] -= sum(needs.get(resource, 0) for needs in kept)
        self._amounts[resource, load] = column
        return column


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
        """As if those obstacles were gone. `busy` is lifted by giving the nodes another load."""
        return replace(
            self,
            needs={name: n for name, n in self.needs.items() if reason_for(name) not in {*reasons} - {"busy"}},
            bars={reason: barred for reason, barred in self.bars.items() if reason not in reasons},
            avoids=[tally for tally in self.avoids if tally.reason not in reasons],
            joins=[tally for tally in self.joins if tally.reason not in reasons],
            spreads=[rule for rule in self.spreads if rule.tally.reason not in reasons],
        )

    async def capacities(self, room: Room, load: Load) -> dict[int, int]:
        """How many of these pods each node has the resources for, where that is any."""
        hosts = self.hosts
        for barred in self.bars.values():
            hosts = [index for index in hosts if index not in barred]
        fits = [UNLIMITED] * len(hosts)
        for name, amount in reversed(self.needs.items()):
            await room.pause()
            column = room.of(name, load)
            await room.pause()
            # Most resources limit no node further.
            if hosts and min(map(column.__getitem__, hosts)) < amount * max(fits):
                await room.pause()
                most = [column[index] // amount for index in hosts]
                fits = [(a if a < b else b) if b > 0 else 0 for a, b in zip(fits, most, strict=True)]
                await room.pause()
                hosts, fits = list(compress(hosts, fits)), list(filter(None, fits))
        return dict(zip(hosts, fits, strict=True))
