"""Kinds of unit are never compared, so each has its own part of a list."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from gputally.base import KINDS, Kind

Item = TypeVar("Item")


def top_of_each_kind(items: Sequence[Item], kind_of: Callable[[Item], Kind], top: int) -> list[Item]:
    """The first `top` items of the first kind, and a quarter as many of each other kind."""
    lists = [own for kind in KINDS if (own := [item for item in items if kind_of(item) == kind])]
    return [item for place, own in enumerate(lists) for item in own[: math.ceil(top / 4) if place else top]]
