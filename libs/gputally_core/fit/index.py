"""A source's nodes, arranged so that a question about thousands of them takes milliseconds."""

from array import array
from itertools import chain

from gputally.availability import NodeSnapshot
from gputally_core.fit.layouts import Layout, Spare, layout_of

CPU, MEMORY, JOBS, DISK = range(4)
_AFTER_EVICTION = 4
_MOST = 2**63 - 1


class Members:
    """The nodes of one layout. Their room is kept in packed columns, since chasing an object for each is slow."""

    def __init__(self, slots: int) -> None:
        self.names: list[str] = []
        self._places: dict[str, int] = {}
        self._columns = [array("q") for _ in range(2 * _AFTER_EVICTION * slots)]

    def add(self, name: str, spares: tuple[Spare, ...]) -> None:
        self._places[name] = len(self.names)
        self.names.append(name)
        for column, spare in zip(self._columns, chain.from_iterable(spares), strict=True):
            column.append(max(-_MOST, min(spare, _MOST)))

    def remove(self, name: str) -> None:
        """The last node takes its place."""
        place, last = self._places[name], self.names[-1]
        self.names[place], self._places[last] = last, place
        del self.names[-1], self._places[name]
        for column in self._columns:
            column[place] = column[-1]
            del column[-1]

    def spare(self, slot: int, resource: int, *, evicted: bool = False) -> "array[int]":
        """What each node has left of CPU, MEMORY, JOBS or DISK in one slot."""
        return self._columns[(2 * slot + evicted) * _AFTER_EVICTION + resource]

    def copies(
        self,
        slot: int,
        most: int,
        cpu: int,
        memory: int,
        nominated: tuple[int, ...],
        *,
        disk: int = 0,
        waived: int = 0,
        evicted: bool = False,
    ) -> list[int]:
        """How many copies of a job, up to `most`, have room in one slot of each node.

        The last copy may go without the `waived` part of its memory.
        """
        counts = [most] * len(self.names)
        for resource, each in ((CPU, cpu), (MEMORY, memory), (JOBS, 1), (DISK, disk)):
            column, kept = self.spare(slot, resource, evicted=evicted), nominated[resource]
            kept -= waived if resource == MEMORY else 0
            for_one, for_all = kept + each, kept + most * each
            # A request of nothing fits even where the node is overcommitted.
            if each and most and min(column) < for_all:
                if max(column) < for_one:
                    return [0] * len(counts)
                counts = [
                    count if spare >= for_all else 0 if spare < for_one else min(count, (spare - kept) // each)
                    for count, spare in zip(counts, column, strict=True)
                ]
        return counts


class FitIndex:
    """One source's nodes, grouped by layout. A change costs nothing until the next question."""

    def __init__(self) -> None:
        self._changed: dict[str, NodeSnapshot | None] = {}
        self._layout_of: dict[str, Layout] = {}
        self._members: dict[Layout, Members] = {}

    def put(self, node: NodeSnapshot) -> None:
        self._changed[node.node] = node

    def remove(self, name: str) -> None:
        if name in self._layout_of:
            self._changed[name] = None
        else:
            self._changed.pop(name, None)

    def layouts(self) -> dict[Layout, Members]:
        while self._changed:
            name, node = self._changed.popitem()
            if (old := self._layout_of.pop(name, None)) is not None:
                members = self._members[old]
                members.remove(name)
                if not members.names:
                    del self._members[old]
            if node and node.facts and node.facts.devices and not node.excluded:
                layout, spares = layout_of(node, node.facts)
                self._layout_of[name] = layout
                (self._members.get(layout) or self._members.setdefault(layout, Members(len(spares)))).add(name, spares)
        return self._members
