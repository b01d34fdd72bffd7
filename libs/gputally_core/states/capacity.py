"""Notices that a node has fewer GPUs than it had, and tells that from a change that somebody meant."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from gputally.base import UNKNOWN_MODEL
from gputally.facts import NodeFacts
from gputally.findings import Finding

_HOW_CARDS_ARE_CUT = re.compile(r"mig\.(config|strategy)|sharing|replicas|partition|max-shared|vgpu")
_BEING_CUT = ("pending", "rebooting")


@dataclass(slots=True)
class Capacity:
    """What a node is expected to have. It is saved while GPUs are missing, so it may only grow."""

    units: dict[str, int]
    """By a partition's profile, else by kind."""
    cards: int | None
    name: str
    setup: dict[str, str]
    """The instance type, and the labels that say how the cards are cut."""
    fell_at: datetime | None = None
    left: int = 0
    """How many units there are since then."""

    def finding(self, node: str) -> Finding:
        had = sum(self.units.values())
        until = f"{self.fell_at:%H:%M UTC on %Y-%m-%d}"
        return Finding(
            code="gpus_missing",
            severity="warning",
            message=f"{node} had {had} {self.name} until {until} and now has {self.left}",
            remedy=(
                "Look on the node for a GPU that has dropped off the bus (nvidia-smi, dmesg), and at the driver. "
                "If GPUs were removed on purpose, this closes after rules.missing_gpus_seconds."
            ),
            evidence={"had": had, "has": self.left, "until": self.fell_at and self.fell_at.isoformat()},
        )


def expected(before: Capacity | None, facts: NodeFacts, at: datetime) -> Capacity | None:
    """The node's capacity now; or, while it is short of GPUs, the one that it had, with `fell_at`."""
    if facts.unreadable or facts.silent_since:
        return before
    if _has_several_daemons(facts):
        return None
    now = _capacity_of(facts)
    if before is None or before == now or _was_reshaped(before, now):
        return now
    left = sum(now.units.values())
    whole_fell = now.units.get("whole", 0) < before.units.get("whole", 0)
    cards_fell = now.cards is not None and now.cards < (before.cards or 0)
    if left < sum(before.units.values()) and (whole_fell or cards_fell or not left):
        return replace(before, fell_at=before.fell_at or at, left=left)
    return now


def _capacity_of(facts: NodeFacts) -> Capacity:
    units: dict[str, int] = {}
    names = set()
    for device in facts.devices:
        if device.counted and device.count:
            key = device.profile or device.kind
            units[key] = units.get(key, 0) + device.count
            model = "GPUs" if device.model == UNKNOWN_MODEL else device.model
            names.add(model if device.kind == "whole" else device.label)
    setup = {key: facts.labels[key] for key in _about_cutting(tuple(facts.labels))}
    if facts.instance_type:
        setup["instance_type"] = facts.instance_type
    return Capacity(units, facts.physical_gpus, names.pop() if len(names) == 1 else "GPUs", setup)


@lru_cache(maxsize=256)
def _about_cutting(labels: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(_HOW_CARDS_ARE_CUT.search, labels))


def _was_reshaped(before: Capacity, now: Capacity) -> bool:
    """A label that has merely gone says nothing: the labeller fails along with the GPU."""
    return any(count > before.units.get(key, 0) for key, count in now.units.items()) or any(
        value != before.setup.get(key) or value in _BEING_CUT for key, value in now.setup.items()
    )


def _has_several_daemons(facts: NodeFacts) -> bool:
    """Pilots, whose slots are named slot@pilot@host, each bring their own GPUs to a host and take them away."""
    names = [slot.name for slot in facts.slots] + [holder.slot for holder in facts.holders if holder.slot]
    return any(name.count("@") > 1 for name in names)
