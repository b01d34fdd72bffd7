"""Whether all of a job's pods get a node.

The scheduler places one pod at a time, in no fixed order, and never moves one. So a job is sure to start only if it
does in every order. Most jobs have one sort of pod, and then the order does not matter.
"""

from collections import Counter
from dataclasses import replace
from heapq import nlargest
from typing import NamedTuple

from gputally_ingest_kubernetes.judging.context import Context
from gputally_ingest_kubernetes.judging.nodes.parts import Load, Part, Room, Tally
from gputally_ingest_kubernetes.objects.selectors import NODE_NAME

_PER_NODE = (NODE_NAME, "kubernetes.io/hostname")
_MOST_STATES = 3000
_MOST_SEARCHED = 400
"""Pods times nodes, up to which every order is tried."""


class Packing(NamedTuple):
    fits: bool | None
    """None if it depends on the order."""
    placed: int
    """The most pods that got a node."""
    copies: int
    on_nodes: dict[int, int]


class _Attempt:
    def __init__(self, room: Room, load: Load, parts: list[Part]) -> None:
        self.parts = parts
        self.left = [part.count for part in parts]
        self.placed: Counter[tuple[int, int]] = Counter()
        self._needs = [[(name, room.of(name, load), amount) for name, amount in part.needs.items()] for part in parts]
        self._used: Counter[tuple[str, int]] = Counter()
        tallies = {t for part in parts for t in (*part.feeds, *part.avoids, *part.joins, *(s[0] for s in part.spreads))}
        self._counts = {tally: dict(tally.counts) for tally in tallies}
        self._levels = {tally: Counter(tally.counts.values()) for tally in tallies}
        """How many domains have each count."""

    def has_room(self, number: int, host: int) -> bool:
        """Once false, it stays so."""
        if any(column[host] - self._used[name, host] < amount for name, column, amount in self._needs[number]):
            return False
        return not any(self._count(tally, host) for tally in self.parts[number].avoids)

    def allows(self, number: int, host: int) -> bool:
        part = self.parts[number]
        for tally, max_skew, min_domains in part.spreads:
            lowest = min(self._levels[tally], default=0) if len(tally.counts) >= min_domains else 0
            if self._count(tally, host) + (tally in part.feeds) - lowest > max_skew:
                return False
        return all(self._count(t, host) or (t in part.feeds and not any(self._levels[t])) for t in part.joins)

    def place(self, number: int, host: int, step: int = 1) -> None:
        """A step of -1 takes the pod back."""
        self.left[number] -= step
        self.placed[number, host] += step
        for name, _, amount in self._needs[number]:
            self._used[name, host] += step * amount
        for tally in self.parts[number].feeds:
            if (domain := tally.domains[host]) is None:
                continue
            counts, levels = self._counts[tally], self._levels[tally]
            if domain in counts:
                levels[counts[domain]] -= 1
                if not levels[counts[domain]]:
                    del levels[counts[domain]]
            counts[domain] = counts.get(domain, 0) + step
            levels[counts[domain]] += 1

    def _count(self, tally: Tally, host: int) -> int:
        return 0 if (domain := tally.domains[host]) is None else self._counts[tally].get(domain, 0)


class Packer:
    def __init__(self, context: Context, room: Room, parts: list[Part], load: Load = "now") -> None:
        self._context = context
        self._room = room
        self._load = load
        self._parts: list[Part] = []
        for part in parts:
            if twin := next((each for each in self._parts if _are_alike(each, part)), None):
                twin.count += part.count
            else:
                self._parts.append(replace(part))
        self._capacities: list[dict[int, int]] = []

    async def pack(self, *, at_best: bool = False) -> Packing:
        """`at_best` asks only whether some order works."""
        parts, total = self._parts, sum(part.count for part in self._parts)
        for part in parts:
            await self._context.pause()
            self._capacities.append(await part.capacities(self._room, self._load))
        rooms = [sum(each.values()) for each in self._capacities]
        if len(parts) == 1 and not parts[0].has_rules:
            return Packing(rooms[0] >= total, min(rooms[0], total), rooms[0] // total, self._capacities[0])
        best = await self._attempt(0)
        short = any(room < part.count for room, part in zip(rooms, parts, strict=True))
        if short or self._is_order_free() or (best.fits and (at_best or await self._has_margin(rooms))):
            return best
        attempts = [best, *[await self._attempt(order) for order in range(1, 6)]]
        best, outcomes = max(attempts, key=lambda each: each.placed), {bool(each.fits) for each in attempts}
        if len(outcomes) == 1 and not await self._search(outcomes) and best.fits:
            if not any(part.has_rules for part in parts):
                return best._replace(fits=None)
            self._context.caveat("Its pods' rules about each other were tried in several orders, but not in all")
        return best._replace(fits=(at_best or None) if len(outcomes) > 1 else best.fits)

    def _is_order_free(self) -> bool:
        part, *others = self._parts
        wide = {tally.topology for tally in part.avoids if tally.topology not in _PER_NODE}
        return not others and (part.count == 1 or (not part.joins and len(wide) + len(part.spreads) <= 1))

    async def _has_margin(self, rooms: list[int]) -> bool:
        """Whether each part has room even after the other pods have taken the places that cost it most."""
        if any(part.has_rules for part in self._parts):
            return False
        pairs = list(zip(self._parts, self._capacities, strict=True))
        for (part, capacities), room in zip(pairs, rooms, strict=True):
            others = [(other, theirs) for other, theirs in pairs if other is not part]
            each_costs = [max(-(-o.needs.get(name, 0) // n) for name, n in part.needs.items()) for o, _ in others]
            if room - sum(o.count * cost for (o, _), cost in zip(others, each_costs, strict=True)) >= part.count:
                continue
            losses = []
            for host, capacity in capacities.items():
                there = [(other.needs, min(other.count, theirs.get(host, 0))) for other, theirs in others]
                left = (
                    (self._room.of(name, self._load)[host] - sum(needs.get(name, 0) * n for needs, n in there))
                    // amount
                    for name, amount in part.needs.items()
                )
                losses.append(capacity - max(0, min(left)))
                await self._context.pause()
            if room - sum(nlargest(sum(other.count for other, _ in others), losses)) < part.count:
                return False
        return True

    async def _attempt(self, order: int) -> Packing:
        """Even orders place the scarcest pods first, and odd ones last. Each pair visits the nodes differently."""
        attempt, capacities = _Attempt(self._room, self._load, self._parts), self._capacities
        numbers = sorted(range(len(capacities)), key=lambda n: sum(capacities[n].values()), reverse=bool(order % 2))
        open_hosts = {}
        for number in numbers:
            await self._context.pause()
            open_hosts[number] = await self._visiting_order(number, order)
        before = None
        while any(attempt.left) and attempt.left != before:
            before = list(attempt.left)
            for number in numbers:
                still_open = []
                for host in open_hosts[number]:
                    if not attempt.left[number]:
                        break
                    while attempt.left[number] and attempt.has_room(number, host) and attempt.allows(number, host):
                        attempt.place(number, host)
                        await self._context.pause()
                        if order in (1, 2, 5):
                            break
                    still_open += [host] if attempt.has_room(number, host) else []
                    await self._context.pause()
                open_hosts[number] = still_open
        on_nodes: Counter[int] = Counter()
        for (_, host), count in attempt.placed.items():
            on_nodes[host] += count
        return Packing(not any(attempt.left), on_nodes.total(), int(not any(attempt.left)), on_nodes)

    async def _visiting_order(self, number: int, order: int) -> list[int]:
        part, capacities = self._parts[number], self._capacities[number]
        hosts = sorted(capacities, key=capacities.__getitem__, reverse=order in (1, 2, 3))
        await self._context.pause()
        joined = (tally for each in self._parts for tally in each.joins if tally in part.feeds)
        if tally := next(joined, None):
            # The first pod decides for the rest: begin in the roomiest domain, or in the tightest.
            rooms: Counter[str | None] = Counter()
            for each in self._capacities:
                for host, capacity in each.items():
                    rooms[tally.domains[host]] += capacity
            hosts.sort(key=lambda host: rooms[tally.domains[host]], reverse=order < 3)
        elif part.spreads and order < 4:
            # Each domain in turn, so that one pass places many pods.
            domains, turns, seen = part.spreads[0].tally.domains, {}, Counter[str | None]()
            for host in hosts:
                turns[host] = seen[domains[host]] = seen[domains[host]] + 1
                await self._context.pause()
            hosts.sort(key=turns.__getitem__)
        return hosts

    async def _search(self, outcomes: set[bool]) -> bool:
        """Adds how each order ends. False if there are too many to try."""
        attempt, seen = _Attempt(self._room, self._load, self._parts), set[frozenset[tuple[tuple[int, int], int]]]()
        moves = [(number, host) for number, hosts in enumerate(self._capacities) for host in hosts]

        async def visit() -> None:
            state = frozenset((+attempt.placed).items())
            if state in seen or len(seen) > _MOST_STATES or len(outcomes) > 1:
                return
            seen.add(state)
            await self._context.pause()
            possible = [
                move for move in moves if attempt.left[move[0]] and attempt.has_room(*move) and attempt.allows(*move)
            ]
            if not possible:
                outcomes.add(not any(attempt.left))
            for move in possible:
                attempt.place(*move)
                await visit()
                attempt.place(*move, step=-1)

        if sum(attempt.left) * max(2, len(moves)) > _MOST_SEARCHED:
            return False
        await visit()
        return len(seen) <= _MOST_STATES


def _are_alike(one: Part, other: Part) -> bool:
    rules = all(
        set(getattr(one, name)) == set(getattr(other, name)) for name in ("avoids", "joins", "spreads", "feeds")
    )
    return rules and (one.needs, one.hosts, one.bars) == (other.needs, other.hosts, other.bars)
