"""One value for each node. Few nodes change between two questions, so only theirs are looked up again."""

from collections.abc import Callable, Hashable
from itertools import compress, count
from operator import is_not
from typing import Any, TypeVar

from gputally_ingest_kubernetes.facts.hosts import Host

Value = TypeVar("Value")
_MOST_KEPT = 64


class Columns:
    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[list[Host], list[Any]]] = {}
        self._compared: tuple[list[Host], list[Host], list[int]] = [], [], []
        """The two lists that were last compared, and where they differ."""

    def of(self, hosts: list[Host], name: Hashable, value: Callable[[Host], Value]) -> list[Value]:
        """`name` stands for the function. Never change the result."""
        old, column = self._kept.pop(name, ([], []))
        if old is not hosts:
            column = column[: len(hosts)]
            column += map(value, hosts[len(old) :])
            if self._compared[0] is not old or self._compared[1] is not hosts:
                self._compared = old, hosts, list(compress(count(), map(is_not, old, hosts)))
            for index in self._compared[2]:
                column[index] = value(hosts[index])
        self._kept[name] = hosts, column
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return column
