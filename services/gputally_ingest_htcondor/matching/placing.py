"""Places all the jobs of a submission on the pool."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gputally_ingest_htcondor.classads.attributes import number
from gputally_ingest_htcondor.matching.matcher import Matcher, Miss, Room
from gputally_ingest_htcondor.matching.places import Place
from gputally_schedulers.judging import Pace


class Part(NamedTuple):
    matcher: Matcher
    copies: int


@dataclass
class Placing:
    started: Counter[str] = field(default_factory=Counter)
    """Jobs, by machine."""
    places: dict[Place, set[str]] = field(default_factory=dict)
    """The slots that took a job, with the types of GPU that they gave."""
    stuck: Part | None = None
    """The first part that did not all start."""
    misses: list[tuple[Place, Miss]] = field(default_factory=list)
    """Why each slot took no more of that part."""


async def place(parts: list[Part], places: list[Place], *, evicting: bool = False, fill: bool = False) -> Placing:
    """Each part fills one slot after another. With `fill`, the only part is repeated until the pool is full."""
    placing, pace = Placing(), Pace()
    rooms: dict[str, Room] = defaultdict(lambda: Room(evicting))
    for part in parts:
        left, misses = part.copies, []
        for each in places:
            while left > 0 or fill:
                await pace.pause()
                if isinstance(result := part.matcher.start(each, rooms[each.machine]), Miss):
                    misses.append((each, result))
                    break
                left -= 1
                placing.started[each.machine] += 1
                placing.places.setdefault(each, set()).update(unit.label for unit in result)
                if not result and left <= 0:
                    break  # It takes no GPU, so there may be no end to it.
            else:
                break
        if not placing.stuck:
            placing.stuck, placing.misses = part if left > 0 else None, misses
    return placing


async def in_several_orders(parts: list[Part], places: list[Place]) -> list[Placing]:
    """Unlike jobs can take each other's room, and the negotiator chooses. Its usual choice comes first."""
    fullest = sorted(places, key=lambda p: (p.backfill, number(p.ad.get("cpus")) or 0, number(p.ad.get("memory")) or 0))
    emptiest = sorted(fullest, key=lambda each: not each.backfill)[::-1]
    return [await place(order, slots) for order in (parts, parts[::-1]) for slots in (fullest, emptiest)]
