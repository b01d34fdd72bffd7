"""The simulated site's jobs, as a pure function of time, so that separate processes and restarts agree on them."""

import math
from collections.abc import Iterator
from hashlib import blake2b
from typing import NamedTuple

HOUR = 3600
DAY = 24 * HOUR
PROJECTS = ("language", "language", "vision", "genomics", "climate", "robotics", "materials")
_USERS_IN_A_PROJECT = 3


class Job(NamedTuple):
    name: str
    project: str
    user: str
    first_gpu: int
    gpus: int
    backfill: bool
    started: int
    utilisation: float


class Waiter(NamedTuple):
    name: str
    project: str
    user: str
    gpus: int
    since: int


def job_id(job: Job | Waiter) -> int:
    """Its number in a batch system."""
    return int(job.name.rpartition("-")[2])


def chance(*key: object) -> float:
    """A number from 0 up to 1 that depends on the key alone."""
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=6).digest()) / 2**48


def during(name: str, now: float, every_days: float, hours: float) -> bool:
    """Whether a recurring spell, such as maintenance, is on."""
    return (now + chance(name) * every_days * DAY) % (every_days * DAY) < hours * HOUR


def jobs_on(node: str, gpus: int, now: float, *, load: float, lasts: float, backfill: float = 0) -> tuple[Job, ...]:
    """Ordinary work holds the share `load` of the GPUs on average, and backfill that share of the rest."""

    def within(first: int, size: int, period: float) -> Iterator[Job]:
        # One job takes the block, or it is halved and each half goes its own way for a shorter time.
        offset = chance(node, first, size) * period
        turn = math.floor((now + offset) / period)
        began, key = turn * period - offset, (node, first, size, turn)
        if size > 1 and chance(*key, "split") < 0.6:
            yield from within(first, size // 2, period * 0.8)
            yield from within(first + size // 2, size - size // 2, period * 0.8)
            return
        ordinary = chance(*key, "busy") < load + _rush(began + period / 2)
        if ordinary or chance(*key, "backfill") < backfill:
            project, user = _owner(key)
            name = f"{'train' if size > 1 else 'run'}-{int(chance(*key) * 900_000) + 100_000}"
            used = 0.0 if chance(*key, "idle") < 0.08 else round(0.45 + 0.5 * chance(*key, "use"), 2)
            yield Job(name, project, user, first, size, not ordinary, int(began), used)

    return tuple(within(0, gpus, lasts))


def waiting_in(source: str, sizes: tuple[int, ...], now: float) -> Iterator[Waiter]:
    for place, gpus in enumerate(sizes):
        period = (1 + 3 * chance(source, place)) * HOUR
        turn = math.floor(now / period)
        key = (source, place, turn)
        if chance(*key, "waits") < 0.45 + 2 * _rush(now):
            yield Waiter(f"train-{int(chance(*key) * 900_000) + 100_000}", *_owner(key), gpus, int(turn * period))


def _owner(key: tuple[object, ...]) -> tuple[str, str]:
    project = PROJECTS[int(chance(*key, "project") * len(PROJECTS))]
    return project, f"{project}-user{1 + int(chance(*key, 'user') ** 2 * _USERS_IN_A_PROJECT)}"


def _rush(time: float) -> float:
    """Afternoons are busier, and weekends quieter."""
    weekend = (time // DAY + 3) % 7 >= 5
    return 0.2 * math.cos((time % DAY - 15 * HOUR) / DAY * math.tau) - (0.2 if weekend else 0)
