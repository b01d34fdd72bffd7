"""Remembers how many GPUs each node had, so that a loss is still known after a restart."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from gputally.facts import NodeFacts
from gputally_accounting.sources.saved_state import Key, SavedState
from gputally_core.rules import Rules
from gputally_core.states.capacity import Capacity, expected

_PART = "capacity"


class MissingGpus:
    """Only a loss is saved. Any other node's capacity follows from its saved facts."""

    def __init__(self, saved: SavedState, rules: Rules) -> None:
        self._saved, self._rules = saved, rules
        self._expected: dict[str, Capacity] = {}
        self._short: dict[str, tuple[NodeFacts, datetime]] = {}
        """The last facts of each node that is short of GPUs, and since when it is."""

    def restore(self, entries: Mapping[Key, Any]) -> None:
        read = TypeAdapter(Capacity).validate_python
        self._expected = {name: read(value) for (part, name), value in entries.items() if part == _PART}

    def check(self, facts: NodeFacts, at: datetime) -> NodeFacts:
        """The facts, with a finding if GPUs have gone. It takes the place of the reader's own of that code."""
        name = facts.name
        capacity = expected(self._expected.get(name), facts, at)
        if capacity is None or capacity.fell_at is None:
            self.forget(name)
            if capacity:
                self._expected[name] = capacity
            return facts
        if capacity != self._expected.get(name):
            self._saved.put((_PART, name), to_json(capacity))
        self._expected[name], self._short[name] = capacity, (facts, capacity.fell_at)
        return facts.model_copy(update={"findings": [*facts.findings, capacity.finding(name)]})

    def accept_old(self, at: datetime) -> list[NodeFacts]:
        """Forgets the losses that have lasted long enough to be meant, and gives those nodes' facts."""
        limit = self._rules.missing_gpus_seconds
        old = [facts for facts, since in self._short.values() if (at - since).total_seconds() >= limit]
        for facts in old:
            self.forget(facts.name)
        return old

    def forget(self, name: str) -> None:
        self._short.pop(name, None)
        if (capacity := self._expected.pop(name, None)) and capacity.fell_at:
            self._saved.put((_PART, name), None)
