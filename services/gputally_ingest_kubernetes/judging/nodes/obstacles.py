"""Names what to change in a job whose pods do not all get a node, by lifting each obstacle and trying again."""

from collections.abc import Collection

from gputally.fit import WhyNot
from gputally_core.wording import counted, listed
from gputally_ingest_kubernetes.judging.context import Context
from gputally_ingest_kubernetes.judging.nodes.candidates import taints_in_words
from gputally_ingest_kubernetes.judging.nodes.packing import Packer, Packing
from gputally_ingest_kubernetes.judging.nodes.parts import Load, Part, Room, reason_for
from gputally_ingest_kubernetes.judging.wording import amount_of, figure

# What the user can change comes first.
_ORDER = (
    *("unknown", "held_by_backfill", "affinity", "ports", "volume", "selector", "tainted", "share_limit"),
    *("cpu", "memory", "disk", "job_slots", "busy", "unavailable"),
)
_EXAMPLES = 3


class Obstacles:
    def __init__(self, context: Context, room: Room, parts: list[Part], packing: Packing) -> None:
        self._context = context
        self._room = room
        self._parts = parts
        self._packing = packing
        self._total = sum(part.count for part in parts)

    async def find(self) -> list[WhyNot]:
        present = {"busy"}.union(*(part.reasons for part in self._parts))
        if self._room.having("backfill"):
            present.add("held_by_backfill")
        reasons = [reason for reason in _ORDER if reason in present]
        if alone := [reason for reason in reasons if (await self._without({reason})).fits]:
            # An empty node has CPU and ports too, but to wait for one is not what would help soonest.
            needless = {"busy"} if {"held_by_backfill", "cpu", "memory", "disk", "job_slots"} & {*alone} else set()
            return [await self._in_words(reason, {reason}) for reason in alone if reason not in needless]
        lifted = [reason for reason in reasons if reason != "held_by_backfill"]
        if not (at_most := await self._without(lifted)).fits:
            hold = f"even when empty, the nodes that it can use would hold only {at_most.placed:,}"
            nodes = len({index for part in self._parts for index in part.hosts})
            return [WhyNot(reason="too_small", nodes=nodes, message=f"It has {self._total:,} pods, but {hold}")]
        for reason in reversed(lifted.copy()):
            if (await self._without({*lifted} - {reason})).fits:
                lifted.remove(reason)
        return [await self._in_words(reason, lifted) for reason in lifted if reason != "unknown"]

    async def is_hopeless(self) -> bool:
        """Whether it would not start even after the other pods had ended."""
        return not (await self._without({"busy", "unknown", "unavailable", "affinity", "ports"})).fits

    async def _without(self, reasons: Collection[str]) -> Packing:
        parts = [part.without(reasons) for part in self._parts]
        return await Packer(self._context, self._room, parts, _load(reasons)).pack(at_best=True)

    async def _in_words(self, reason: str, lifted: Collection[str]) -> WhyNot:
        """It speaks of the part that gains most from lifting this, and of the nodes on which it gains."""
        rest, gains = {*lifted} - {reason}, []
        for part in self._parts:
            await self._context.pause()
            before = await part.without(rest).capacities(self._room, _load(rest))
            await self._context.pause()
            after = await part.without(lifted).capacities(self._room, _load(lifted))
            hosts = [index for index, pods in after.items() if pods > before.get(index, 0)]
            gains.append((reason in part.reasons, sum(before.values()) < part.count, hosts, part))
        *_, hosts, part = max(gains, key=lambda gain: (*gain[:2], len(gain[2])))
        await self._context.pause()
        message = self._message(reason, part, hosts, _load(rest))
        if self._packing.placed and reason not in ("unknown", "unavailable"):
            message += f". Only {self._packing.placed:,} of its {self._total:,} pods would get a node"
        if len(self._parts) > 1 and part.pods.pods.name:
            message = f"{self._context.shown(part.pods.pods.name)}: {message}"
        examples = [self._room.hosts[index].name for index in hosts[:_EXAMPLES]]
        return WhyNot(reason=reason, nodes=len(hosts) or len(part.hosts), message=message, examples=examples)

    def _message(self, reason: str, part: Part, hosts: list[int], load: Load) -> str:
        nodes = counted(len(hosts), "node")
        match reason:
            case "unknown":
                return f"{nodes} might take it, but there is no current evidence of what is idle there"
            case "held_by_backfill":
                return f"It would fit if backfill pods were evicted from {nodes}"
            case "tainted":
                return taints_in_words(self._room, part, hosts)
            case "unavailable":
                return f"{nodes} that could take it {'is' if len(hosts) == 1 else 'are'} {listed(part.causes[reason])}"
            case "job_slots":
                return f"It needs room for more pods on {nodes}"
        if causes := part.causes.get(reason):
            return ". ".join(causes[:3])
        hosts = hosts or part.hosts
        lacking = [name for name in part.needs if reason_for(name) == reason] or list(part.needs)
        left = {name: [max(0, self._room.of(name, load)[index]) for index in hosts] for name in lacking}
        name = min(lacking, key=lambda name: sum(amount // part.needs[name] for amount in left[name]))
        need, most = f"A pod needs {amount_of(name, part.needs[name])}", max(left[name])
        largest = max(map(self._room.of(name, "empty").__getitem__, part.hosts))
        if largest < part.needs[name]:
            return f"{need}, but the largest node that it can use has {figure(name, largest)} in all"
        where = "the other nodes" if self._packing.placed else "the nodes"
        where += " that it can use" if reason == "busy" else " that have its GPUs idle"
        if most >= part.needs[name]:
            return f"{need}, and the nodes that it can use have too little left for all"
        spread = f" on one node ({sum(left[name]):,} in all)" if reason == "busy" and sum(left[name]) > most else ""
        return f"{need}, but {where} have {f'at most {figure(name, most)}' if most else 'none'} left{spread}"


def _load(lifted: Collection[str]) -> Load:
    return "empty" if "busy" in lifted else "evicted" if "held_by_backfill" in lifted else "now"
