"""How much of a flavor a Kueue ClusterQueue can still get, from its own quota and by borrowing."""

from collections import Counter
from typing import NamedTuple

from gputally_ingest_kubernetes.objects.policy_schema import FlavorQuota, FlavorQuotas, Queue

_DEEPEST = 50
Key = tuple[str, str]
"""A flavor and a resource."""


class _Member(NamedTuple):
    is_cohort: bool
    name: str


class _Sums(NamedTuple):
    quota: int
    """With what the members below lend."""
    used: int
    kept: int
    """The part of its quota that it does not lend."""


def _entry(flavors: list[FlavorQuotas], key: Key) -> FlavorQuota | None:
    found = (each for flavor in flavors if flavor.name == key[0] for each in flavor.resources or ())
    return next((each for each in found if each.name == key[1]), None)


class QuotaTree:
    def __init__(self, queues: list[Queue], cohorts: list[Queue]) -> None:
        self._objects = {_Member(False, each.metadata.name): each for each in queues}
        self._objects |= {_Member(True, each.metadata.name): each for each in cohorts}
        self._members: dict[_Member, list[_Member]] = {}
        for member, each in self._objects.items():
            if each.spec.parent:
                self._members.setdefault(_Member(True, each.spec.parent), []).append(member)
        self._taken: Counter[tuple[_Member, Key]] = Counter()
        self._known: dict[tuple[_Member, Key, bool], _Sums] = {}

    def has_cycle(self, queue: str) -> bool:
        member: _Member | None = _Member(False, queue)
        for _ in range(_DEEPEST):
            member = member and self._parent(member)
        return member is not None

    def take(self, queue: str, key: Key, amount: int) -> None:
        self._taken[_Member(False, queue), key] += amount
        self._known.clear()

    def available(self, queue: str, key: Key, *, empty: bool = False) -> int:
        """`empty`: were nothing in use anywhere."""
        return max(0, self._available(_Member(False, queue), key, empty))

    def own(self, queue: str, key: Key) -> int:
        """What it can get without borrowing."""
        sums = self._sums(_Member(False, queue), key, False)
        return sums.quota - sums.used

    def _parent(self, member: _Member) -> _Member | None:
        found = self._objects.get(member)
        return _Member(True, found.spec.parent) if found and found.spec.parent else None

    def _quota(self, member: _Member, key: Key) -> FlavorQuota:
        groups = found.spec.resource_groups if (found := self._objects.get(member)) else None
        return _entry([flavor for group in groups or () for flavor in group.flavors], key) or FlavorQuota(key[1])

    def _sums(self, member: _Member, key: Key, empty: bool) -> _Sums:
        if known := self._known.get((member, key, empty)):
            return known
        own = self._quota(member, key)
        quota, used = own.amount(own.nominal_quota), 0
        if not (member.is_cohort or empty):
            reserved = _entry(self._objects[member].status.flavors_reservation or [], key)
            used = self._taken[member, key] + (own.amount(reserved.total) if reserved else 0)
        for below in (self._sums(each, key, empty) for each in self._members.get(member, ())):
            quota, used = quota + below.quota - below.kept, used + max(0, below.used - below.kept)
        kept = 0 if own.lending_limit is None else max(0, quota - own.amount(own.lending_limit))
        self._known[member, key, empty] = _Sums(quota, used, kept)
        return self._known[member, key, empty]

    def _available(self, member: _Member, key: Key, empty: bool) -> int:
        quota, used, kept = self._sums(member, key, empty)
        if (parent := self._parent(member)) is None:
            return quota - used
        shared, own = self._available(parent, key, empty), self._quota(member, key)
        if own.borrowing_limit is not None:
            shared = min(shared, quota - kept - max(0, used - kept) + own.amount(own.borrowing_limit))
        return max(0, kept - used) + shared
