"""What must hold of every count before it is published."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from gputally.availability import Group, NodeSnapshot
from gputally.base import STATES

_counts_of = attrgetter(*STATES)


def broken_in_groups(groups: Iterable[Group]) -> Iterator[str]:
    for group in groups:
        counts = _counts_of(group)
        if min(*counts, group.backfill_available) < 0:
            yield f"a count of {group.label} is negative"
        if sum(counts) != group.total:
            yield f"the states of {group.label} sum to {sum(counts)}, not {group.total}"
        if sum(group.reasons.values()) != group.unavailable:
            yield f"the reasons of {group.label} do not sum to its unavailable units"
        if group.backfill_available > group.free + group.reserved:
            yield f"more {group.label} are offered to backfill than are idle"


def broken_in_node(node: NodeSnapshot) -> Iterator[str]:
    yield from broken_in_groups(node.groups)
    if node.facts is None or node.excluded:
        return
    counted = {device.id: 0 for device in node.facts.devices}
    for units in node.units:
        counted[units.device] += units.count
    for device in node.facts.devices:
        if device.counted and counted[device.id] != device.count:
            yield f"{device.id} has {device.count} units, but {counted[device.id]} were counted"
