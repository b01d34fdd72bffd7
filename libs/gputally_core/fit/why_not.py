"""Puts the reasons why nodes cannot take a job into plain words."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from gputally.fit import WhyNot
from gputally_core.fit.candidates import Miss
from gputally_core.fit.matching import Wanted
from gputally_core.wording import counted, listed, size, unavailable_because

_EXAMPLES = 3
_MOST_REASONS = 20
# The nearest miss first.
_ORDER = (
    *("held_by_backfill", "tainted", "prioritized", "cpu", "memory", "disk", "job_slots", "fragmented", "share_limit"),
    *("promised", "unknown", "busy", "no_backfill_slot", "unavailable", "too_small", "other_type"),
)


@dataclass(slots=True)
class Missed:
    """The nodes that share one reason."""

    nodes: int = 0
    examples: list[str] = field(default_factory=list)
    idle: int = 0
    most: int = 0
    """The most that any of them has of what is lacking."""
    labels: set[str] = field(default_factory=set)

    def add(self, names: Collection[str], idle_each: int, most: int) -> None:
        self.nodes += len(names)
        self.examples += islice(names, _EXAMPLES - len(self.examples))
        self.idle += idle_each * len(names)
        self.most = max(self.most, most)


def why_not(misses: dict[Miss, Missed], wanted: Wanted, largest: int, *, fits: bool = False) -> list[WhyNot]:
    """`largest` is the most matching units that any node has, busy or not. `fits`: another node can take the job."""
    ordered = sorted(misses.items(), key=lambda item: (_ORDER.index(item[0].reason), -item[1].nodes, item[0].detail))
    reasons = [
        WhyNot(reason=miss.reason, nodes=m.nodes, message=_message(miss, m, wanted, largest, fits), examples=m.examples)
        for miss, m in ordered[:_MOST_REASONS]
    ]
    if not misses and not largest:
        return [WhyNot(reason="no_nodes", nodes=0, message="No GPU node is known")]
    if 0 < largest < wanted.shape.gpus:
        message = f"No node has more than {wanted.units(largest)}. For several nodes, ask for several copies"
        if any(miss.reason == "share_limit" for miss in misses):
            message = f"No node gives one job more than {wanted.units(largest)}"
        nodes = sum(missed.nodes for miss, missed in misses.items() if miss.reason != "other_type")
        return [WhyNot(reason="too_large", nodes=nodes, message=message), *reasons]
    return reasons


def _message(miss: Miss, missed: Missed, wanted: Wanted, largest: int, fits_elsewhere: bool) -> str:
    nodes, need = counted(missed.nodes, "node"), wanted.units(wanted.shape.gpus)
    has, are = ("has", "is") if missed.nodes == 1 else ("have", "are")
    match miss.reason:
        case "held_by_backfill":
            return f"{nodes} would have {need} if backfill work were evicted"
        case "tainted":
            taints = miss.detail.split()
            fields = " ".join(f"`toleration={taint}`" for taint in taints)
            these = "this toleration" if len(taints) == 1 else "these tolerations"
            return f"{nodes} {are} tainted {listed(taints)}: add {these} ({fields}) if meant for you"
        case "prioritized":
            return f"{nodes} {are} kept for {miss.detail}: name the project (`project`), or submit as backfill"
        case "cpu":
            left = f"at most {missed.most / 1000:g}" if missed.most else "no"
            return f"{nodes} {has} {need} idle, but {left} CPU is left"
        case "memory" | "disk":
            left = f"at most {size(missed.most)} of" if missed.most else "no"
            return f"{nodes} {has} {need} idle, but {left} {miss.reason} is left"
        case "job_slots":
            return f"{nodes} {has} {need} idle, but no room for another job"
        case "fragmented":
            if fits_elsewhere:
                return f"{nodes} {has} at most {wanted.units(missed.most)} free"
            free = "is free" if missed.idle == 1 else "are free"
            if missed.idle < wanted.shape.gpus:
                return f"Only {wanted.units(missed.idle)} {free}, on {nodes}"
            return f"{wanted.units(missed.idle)} {free}, but at most {missed.most} on one node"
        case "share_limit":
            return f"{nodes} {has} {need} idle, but one job can get at most {missed.most} of the shares there"
        case "promised":
            return f"On {nodes} the idle {wanted.noun} are promised to a job that is ahead, or reserved"
        case "unknown" if miss.detail:
            return f"{nodes} might have {need}, but the {miss.detail} of the GPUs there is not known"
        case "unknown":
            return f"{nodes} might have {need}, but there is no current evidence of what is idle there"
        case "busy":
            return f"{nodes} {are} busy, without {need} idle"
        case "no_backfill_slot":
            return f"{nodes} {has} no backfill slot"
        case "unavailable":
            return f"{nodes} {has} GPUs unavailable: {unavailable_because(miss.detail)}"
        case "too_small":
            return f"{nodes} {has} fewer than {need} in all"
    others = listed(sorted(missed.labels), 8) or "none that is usable"
    return f"{nodes} {has} other GPUs: {others}" if largest else f"No node has {wanted.noun}; there are {others}"
