"""What a reader holds of every source, and the answers that follow. Each answer applies `valid_until` itself."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from gputally.availability import Availability, Group, NodeDetail, NodePage, NodeSnapshot, SourceSnapshot
from gputally.base import Kind, State, Tier
from gputally.demand import Demand, DemandSnapshot
from gputally.digests import DigestSet
from gputally.errors import InputError, NotFoundError
from gputally.findings import Finding, FindingPage, Severity, position_of
from gputally.fit import FitAnswer, JobShape
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.answer import Candidates, fit, why_never
from gputally_core.fit.index import FitIndex
from gputally_core.fit.matching import Wanted
from gputally_core.traits import Traits
from gputally_core.views.explain import trace
from gputally_core.wording import listed

Item = TypeVar("Item")
Position = tuple[str, ...]


@dataclass
class _Nodes:
    by_name: dict[str, NodeSnapshot] = field(default_factory=dict)
    index: FitIndex = field(default_factory=FitIndex)
    digests: DigestSet = field(default_factory=DigestSet)
    trusted: bool = True


class Site:
    """The caller puts messages in order; the last one put stands."""

    def __init__(self, catalogue: Catalogue, traits_of: Callable[[str], Traits]) -> None:
        self._traits_of = traits_of
        self.catalogue = catalogue
        self.sources: dict[str, SourceSnapshot] = {}
        self.demands: dict[str, DemandSnapshot] = {}
        self._nodes: dict[str, _Nodes] = {}

    def put_source(self, snapshot: SourceSnapshot) -> None:
        self.sources[snapshot.source] = snapshot

    def put_node(self, node: NodeSnapshot) -> None:
        nodes = self._nodes_of(node.source)
        if node.gone:
            nodes.by_name.pop(node.node, None)
            nodes.index.remove(node.node)
            nodes.digests.discard(node.node)
        else:
            nodes.by_name[node.node] = node
            nodes.index.put(node)
            nodes.digests.put(node.node, node.digest)

    def put_demand(self, demand: DemandSnapshot) -> None:
        self.demands[demand.source] = demand

    def nodes_digest(self, source: str) -> str:
        """Equals the source snapshot's `nodes_digest` unless a node's message was lost or is still on its way."""
        return self._nodes_of(source).digests.combined

    def trust_nodes(self, source: str, trusted: bool) -> None:
        """While they are not trusted, the source's nodes are unknown in every answer that is built from them."""
        self._nodes_of(source).trusted = trusted

    def settle(self) -> None:
        """Indexes the nodes that have changed, which the next `fit` would otherwise wait for."""
        for nodes in self._nodes.values():
            nodes.index.layouts()

    def availability(
        self,
        now: datetime,
        *,
        source: str | None = None,
        model: str | None = None,
        kind: Kind | None = None,
        tier: Tier | None = None,
    ) -> Availability:
        answer = Availability.of(self.chosen(source), now)
        if not (model or kind or tier):
            return answer
        return answer.model_copy(
            update={"groups": list(filter(group_filter(self.catalogue, model, kind, tier), answer.groups))}
        )

    def nodes(
        self,
        now: datetime,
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
    ) -> NodePage:
        """Without `detail`, nodes come without `facts` and `units`."""
        chosen = self.chosen(source)
        known = {snapshot.source: self._known(snapshot, now) for snapshot in chosen}
        wanted, text = group_filter(self.catalogue, model, kind, tier), (search or "").lower()

        def passes(node: NodeSnapshot) -> bool:
            if text not in node.node.lower():
                return False
            if not (model or kind or tier or state):
                return True
            groups = filter(wanted, node.groups)
            if not known[node.source]:
                return state in (None, "unknown") and any(True for _ in groups)
            return any(getattr(group, state or "total") for group in groups)

        found = [
            node for snapshot in chosen for node in self._nodes_of(snapshot.source).by_name.values() if passes(node)
        ]
        page, following = _page(found, lambda node: (node.source, node.node), limit, after)
        page = [node if known[node.source] else node.expired() for node in page]
        return NodePage(
            as_of=now,
            sources=[snapshot.at(now).summary() for snapshot in chosen],
            nodes=page if detail else [node.model_copy(update={"facts": None, "units": []}) for node in page],
            total=len(found),
            next=following,
        )

    def node(self, now: datetime, source: str, name: str) -> NodeDetail:
        [snapshot] = self.chosen(source)
        if (node := self._nodes_of(source).by_name.get(name)) is None:
            raise NotFoundError(f"{source} has no GPU node named {name!r}")
        known = self._known(snapshot, now)
        node = node if known else node.expired()
        status = snapshot.status if known else "stale"
        return NodeDetail(**dict(node), status=status, valid_until=snapshot.valid_until, trace=trace(node))

    def findings(
        self,
        now: datetime,
        *,
        source: str | None = None,
        severity: Severity | None = None,
        code: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> FindingPage:
        found = [f for f in self.all_findings(now, source) if severity in (None, f.severity) and code in (None, f.code)]
        page, following = _page(found, position_of, limit, after)
        return FindingPage(as_of=now, findings=page, total=len(found), next=following)

    def all_findings(self, now: datetime, source: str | None = None) -> Iterator[Finding]:
        for snapshot in self.chosen(source):
            nodes = self._nodes_of(snapshot.source).by_name
            yield from (finding for finding in snapshot.at(now).findings if finding.node not in nodes)
            for node in nodes.values():
                yield from node.findings

    def demand(self, now: datetime, *, source: str | None = None) -> Demand:
        chosen = self.chosen(source)
        current = {s.source: self.demands[s.source] for s in chosen if s.holds_at(now) and s.source in self.demands}
        return Demand(
            as_of=now,
            jobs=sum(demand.jobs for demand in current.values()),
            gpus=sum(demand.gpus for demand in current.values()),
            groups=sorted((g for demand in current.values() for g in demand.groups), key=lambda group: -group.gpus),
            unknown_sources=[s.source for s in chosen if s.source not in current or not current[s.source].known],
        )

    def fit(self, now: datetime, shape: JobShape, *, source: str | None = None, limit: int = 100) -> FitAnswer:
        shape.check_units()
        chosen = self.chosen(source)
        candidates = [
            Candidates(
                s.source,
                self._traits_of(s.type),
                self._known(s, now),
                self._nodes_of(s.source).index,
                s.status == "degraded",
            )
            for s in chosen
        ]
        return fit(Wanted.of(shape, self.catalogue), candidates, limit).model_copy(update=self.validity(now, chosen))

    def could_ever_run(self, shape: JobShape, source: SourceSnapshot) -> bool:
        """Whether one of its nodes could take the job if it were empty."""
        candidates = Candidates(source.source, self._traits_of(source.type), True, self._nodes_of(source.source).index)
        return why_never(Wanted.of(shape, self.catalogue), candidates) is None

    def validity(self, now: datetime, sources: list[SourceSnapshot]) -> dict[str, object]:
        """The fields that say for how long an answer from these sources holds."""
        return {
            "as_of": now,
            "valid_until": min((s.valid_until for s in sources if s.holds_at(now)), default=None),
            "simulated": any(snapshot.simulated for snapshot in sources),
        }

    def jobs_ahead(self, now: datetime, shape: JobShape, sources: list[SourceSnapshot]) -> int | None:
        """How many jobs wait for units that this shape would take. None if a queue that matters is not known."""
        wanted, ahead = Wanted.of(shape, self.catalogue), 0
        for source in sources:
            demand = self.demands.get(source.source) if source.holds_at(now) else None
            if demand and demand.known and not demand.jobs:
                continue
            types = {group.type for layout in self._nodes_of(source.source).index.layouts() for group in layout.groups}
            same = {(t.model, t.memory_gb, t.kind, t.profile) for t in types if wanted.matches(t)}
            if same and not (demand and demand.known):
                return None
            for group in demand.groups if demand else ():
                if any((t.model, t.memory_gb, t.kind, t.profile) in same for t in group.accepts or ()):
                    ahead += group.jobs
        return ahead

    def known_nodes(self, now: datetime, source: str) -> Iterable[NodeSnapshot] | None:
        """None while the source is stale."""
        return self._nodes_of(source).by_name.values() if self._known(self.sources[source], now) else None

    def _nodes_of(self, source: str) -> _Nodes:
        return self._nodes.get(source) or self._nodes.setdefault(source, _Nodes())

    def _known(self, snapshot: SourceSnapshot, now: datetime) -> bool:
        return snapshot.holds_at(now) and self._nodes_of(snapshot.source).trusted

    def chosen(self, source: str | None) -> list[SourceSnapshot]:
        if source is None:
            return [self.sources[name] for name in sorted(self.sources) if not self.sources[name].retired]
        if source not in self.sources:
            raise NotFoundError(
                f"no source is named {source!r}; there are {listed(sorted(self.sources), 10) or 'none'}"
            )
        return [self.sources[source]]


def group_filter(
    catalogue: Catalogue, model: str | None, kind: Kind | None, tier: Tier | None
) -> Callable[[Group], bool]:
    names = catalogue.split(model) if model else []
    models = {(catalogue.identify(name).model, catalogue.named_memory(name)) for name in names}
    return lambda group: (
        (not models or not models.isdisjoint(((group.model, None), (group.model, group.memory_gb))))
        and kind in (None, group.kind)
        and tier in (None, group.tier)
    )


def _page(
    items: Sequence[Item], position: Callable[[Item], Position], limit: int, after: str | None
) -> tuple[list[Item], str | None]:
    """Pages by position rather than by offset, so that a change between pages skips and repeats nothing."""
    ordered = sorted(items, key=position)
    start = bisect_right(ordered, position_in(after), key=position) if after else 0
    page = ordered[start : start + limit]
    more = page and start + limit < len(ordered)
    return page, cursor_at(position(page[-1])) if more else None


def cursor_at(position: Position) -> str:
    return urlsafe_b64encode(json.dumps(position).encode()).decode()


def position_in(cursor: str) -> Position:
    try:
        parts = json.loads(urlsafe_b64decode(cursor))
    except (ValueError, RecursionError):
        parts = None
    if not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
        raise InputError("`after` must be the `next` of the page before")
    return tuple(parts)
