"""Puts what accounting publishes into a `Site`, in order, and notices when a node's message has been lost."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gputally.availability import NodeSnapshot, SourceSnapshot
from gputally.demand import DemandSnapshot
from gputally.digests import DigestSet
from gputally.latest import LatestSnapshots
from gputally_core.views.site import Site

Position = tuple[int, int]
_REMEMBERED_GONE = 20_000


@dataclass
class Changes:
    """What has changed since the event streams were last told."""

    availability: bool = False
    demand: bool = False
    findings: bool = False
    all_nodes: bool = False
    nodes: dict[tuple[str, str], NodeSnapshot] = field(default_factory=dict)


class SnapshotCache:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.doubted: set[str] = set()
        """Sources whose nodes do not add up to their snapshot's digest. Those nodes are unknown until they do."""
        self.on_doubt: Callable[[], object] = lambda: None
        self.changed = asyncio.Event()
        self._changes = Changes()
        self._latest = LatestSnapshots()
        self._nodes: dict[str, dict[str, NodeSnapshot]] = {}
        self._positions: dict[tuple[str, str], Position] = {}
        self._gone: OrderedDict[tuple[str, str], Position] = OrderedDict()

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        self.changed.clear()
        return changes

    def put_source(self, snapshot: SourceSnapshot) -> None:
        held = self.site.sources.get(snapshot.source)
        if not self._latest.put(snapshot):
            return
        if held and snapshot.epoch < held.epoch:
            self._forget_order(snapshot.source)
        self._show(self._latest.by_source[snapshot.source])
        self._verify(snapshot.source)

    def put_node(self, node: NodeSnapshot) -> None:
        key = node.source, node.node
        if _position(node) >= (self._positions.get(key) or self._gone.get(key, (0, 0))):
            self._set_node(node)
            if node.source in self.doubted:
                self._verify(node.source)

    def put_demand(self, demand: DemandSnapshot) -> None:
        held = self.site.demands.get(demand.source)
        if held is None or _position(demand) >= _position(held):
            self.site.put_demand(demand)
            self._changes.demand = True
            self.changed.set()

    def adopt(self, source: str, nodes: Iterable[NodeSnapshot]) -> None:
        """Takes these as all the source's nodes, whatever their order, if its snapshot's digest proves them so.

        Only this can remove a node whose deletion message was lost, and is no longer in the stream.
        """
        present = {node.node: node for node in nodes if not node.gone}
        digests = DigestSet()
        for node in present.values():
            digests.put(node.node, node.digest)
        if digests.combined != self.site.sources[source].nodes_digest:
            return
        held = self._nodes.get(source, {})
        for node in [node for name, node in held.items() if name not in present]:
            self._set_node(NodeSnapshot(source=source, node=node.node, as_of=node.as_of, gone=True))
        for node in present.values():
            self._set_node(node)
        self._verify(source)

    def doubt_all(self) -> None:
        """Messages were dropped, and which ones is not known."""
        for source in self.site.sources:
            self._trust(source, False)

    def expire(self) -> float:
        """Makes stale the sources whose time has come, and says how many seconds the next one has left."""
        for snapshot in self._latest.expire():
            self._show(snapshot)
        return self._latest.seconds_left()

    def _show(self, snapshot: SourceSnapshot) -> None:
        held = self.site.sources.get(snapshot.source)
        self.site.put_source(snapshot)
        changes = self._changes
        changes.availability = True
        if held is None or (held.status == "stale", held.retired) != (snapshot.status == "stale", snapshot.retired):
            changes.all_nodes = changes.demand = changes.findings = True
        elif not changes.findings:
            changes.findings = held.finding_counts != snapshot.finding_counts or _own(held) != _own(snapshot)
        self.changed.set()

    def _set_node(self, node: NodeSnapshot) -> None:
        nodes, key = self._nodes.setdefault(node.source, {}), (node.source, node.node)
        held = nodes.get(node.node)
        self._gone.pop(key, None)
        if node.gone:
            self._positions.pop(key, None)
            self._gone[key] = _position(node)
            if len(self._gone) > _REMEMBERED_GONE:
                self._gone.popitem(last=False)
            if nodes.pop(node.node, None) is None:
                return
        else:
            self._positions[key] = _position(node)
            if held and node.digest and held.digest == node.digest:
                return
            nodes[node.node] = node
        self.site.put_node(node)
        self._changes.nodes[key] = node
        self._changes.findings |= node.findings != (held.findings if held else [])
        self.changed.set()

    def _forget_order(self, source: str) -> None:
        """Accounting went back to a lower epoch, so what is held would outrank everything that it sends."""
        self.site.demands.pop(source, None)
        for positions in (self._positions, self._gone):
            for key in [key for key in positions if key[0] == source]:
                del positions[key]

    def _verify(self, source: str) -> None:
        """Accounting sends nodes before the snapshot that covers them, so a difference here is a loss."""
        self._trust(source, self.site.sources[source].nodes_digest in ("", self.site.nodes_digest(source)))

    def _trust(self, source: str, trusted: bool) -> None:
        if trusted == (source not in self.doubted):
            return
        self.site.trust_nodes(source, trusted)
        self.doubted ^= {source}
        self._changes.all_nodes = True
        self.changed.set()
        if not trusted:
            self.on_doubt()


def _position(message: NodeSnapshot | DemandSnapshot) -> Position:
    return message.epoch, message.sequence


def _own(snapshot: SourceSnapshot) -> list[str]:
    return [finding.message for finding in snapshot.findings if finding.node is None]
