"""How much of what is idle each size of job can use, and how many nodes are whole."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gputally.availability import Group, GroupKey, NodeSnapshot


def is_whole(node: NodeSnapshot) -> bool:
    """Every unit is idle, and a job could start. One large job may use units that small ones would strand."""
    idle = sum(group.free + group.reserved + group.stranded for group in node.groups)
    return (
        idle == sum(group.total for group in node.groups)
        and any(group.free or group.reserved for group in node.groups)
        and not any(units.reason == "promised" for units in node.units)
    )


@dataclass
class Fragments:
    """The units of one type and tier, node by node."""

    groups: list[Group] = field(default_factory=list)
    whole_nodes: int = 0

    def count(self, state: str) -> int:
        return sum(getattr(group, state) for group in self.groups)

    @property
    def job_sizes(self) -> list[int]:
        """The powers of two up to the largest node, and that node's own size."""
        largest = max(group.total for group in self.groups)
        return sorted({largest, *(2**power for power in range(largest.bit_length()))})

    def jobs(self, size: int) -> int:
        return sum(_jobs(group, size) for group in self.groups)

    def unusable(self, size: int) -> int:
        """Free and reserved units that are left over once every such job has started."""
        return sum(max(0, group.free + group.reserved - _jobs(group, size) * size) for group in self.groups)


def _jobs(group: Group, size: int) -> int:
    room = group.free + group.reserved
    return min(room, (room + group.stranded) // size)


def fragments(nodes: Iterable[NodeSnapshot]) -> dict[GroupKey, Fragments]:
    found: dict[GroupKey, Fragments] = defaultdict(Fragments)
    for node in nodes:
        whole = is_whole(node)
        for group in node.groups:
            found[group.key].groups.append(group)
            found[group.key].whole_nodes += whole
    return dict(found)
