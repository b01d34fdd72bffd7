"""The state model: from one node's facts to its counts."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

from gputally.availability import Group, GroupKey, NodeSnapshot, Units
from gputally.base import State, Tier
from gputally.facts import NodeFacts, Resources
from gputally.findings import Finding
from gputally_core.rules import Rules
from gputally_core.states import node_findings
from gputally_core.states.invariants import broken_in_node
from gputally_core.states.usage import DeviceUse, device_uses, room, spare_counters, take_counters
from gputally_core.traits import Traits

ORDINARY_PRIORITY = 0
Split = dict[tuple[State, str | None], int]
"""One device's units, by state and reason."""
_Share = tuple[State, str | None, int, int]
"""A state, its reason, how many units are in it, and how many of those are offered to backfill."""


def tally(source: str, traits: Traits, facts: NodeFacts, rules: Rules, now: datetime) -> NodeSnapshot:
    """`epoch`, `sequence`, `digest` and each finding's `since` are left for the caller."""
    matching = [rule for rule in rules.machines if rule.matches(source, facts.name)]
    common: dict[str, Any] = {
        "source": source,
        "node": facts.name,
        "as_of": now,
        "owner_class": next((rule.owner_class for rule in matching if rule.owner_class), None),
        "smallest_job": rules.smallest_job(traits),
    }

    def located(findings: list[Finding]) -> list[Finding]:
        return [finding.model_copy(update={"source": source, "node": facts.name}) for finding in findings]

    if exclusion := next((rule for rule in matching if rule.exclude), None):
        findings = located([node_findings.excluded(facts, exclusion)])
        return NodeSnapshot(**common, facts=facts, excluded=exclusion.reason, findings=findings)

    missing = facts.silent_since is not None and (
        facts.blocked == "absent" or (now - facts.silent_since).total_seconds() >= rules.missing_after_seconds
    )

    def counted(facts: NodeFacts, *raised: Finding) -> NodeSnapshot:
        uses = device_uses(facts)
        if missing:
            for use in uses:
                use.unknown -= use.set_aside("absent" if facts.blocked == "absent" else "missing", use.unknown)
        groups, units = _count(source, facts, uses, common["smallest_job"])
        findings = [*raised, *facts.findings, *node_findings.find(traits, facts, uses, rules)]
        return NodeSnapshot(
            **common,
            facts=facts,
            physical_gpus=facts.physical_gpus,
            groups=groups,
            units=units,
            findings=located(list({finding.key: finding for finding in findings}.values())) if findings else [],
        )

    snapshot = counted(facts)
    if broken := list(broken_in_node(snapshot)):
        distinct = list({device.id: device for device in facts.devices}.values())
        safe = facts.model_copy(update={"unreadable": True, "devices": distinct})
        return counted(safe, node_findings.invariant_broken(facts, broken))
    return snapshot


def _count(source: str, facts: NodeFacts, uses: list[DeviceUse], job: Resources) -> tuple[list[Group], list[Units]]:
    spare = spare_counters(facts, uses) if facts.counters else {}
    idle = _IdleUnits(facts, job)
    backfill_slots = [slot for slot in facts.slots if slot.backfill and not slot.blocked and room(slot, job)[0]]
    shares: dict[GroupKey, list[_Share]] = {}
    all_units = []
    # Shared units get a node's last CPU first, so that `free` is what an ordinary user could start.
    for use in sorted(uses, key=lambda use: use.tier != "shared") if len(uses) > 1 else uses:
        device, tier = use.device, use.tier
        if not device.counted:
            continue
        if device.consumes and any(use.idle.values()) and not take_counters(spare, device.consumes):
            use.set_aside("overlapped", sum(use.idle.values()))
            use.idle = {}
        key: GroupKey = device.vendor, device.model, device.memory_gb, device.kind, device.profile, tier
        offered = 0
        for slot in backfill_slots:
            offered += device.count if slot.offers is None else slot.offers.get(device.id, 0)
        for (state, reason), count in _split(use, idle, key).items():
            if count:
                on_offer = min(offered, count) if offered and state in ("free", "reserved") else 0
                offered -= on_offer
                share = state, reason, count, on_offer
                shares.setdefault(key, []).append(share)
                all_units.append(_units(device.id, tier, share))
    return [_group(source, key, tuple(parts), idle.block(key)) for key, parts in shares.items()], all_units


# A cluster's nodes pass through the same few counts again and again, and messages are frozen, so they are shared.
@lru_cache(maxsize=4096)
def _units(device: str, tier: Tier, share: _Share) -> Units:
    state, reason, count, on_offer = share
    return Units(device=device, tier=tier, state=state, count=count, reason=reason, backfill_available=on_offer)


@lru_cache(maxsize=4096)
def _group(source: str, key: GroupKey, shares: tuple[_Share, ...], block: int) -> Group:
    counts: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    for state, reason, count, on_offer in shares:
        counts.update({"total": count, state: count, "backfill_available": on_offer})
        if state == "unavailable" and reason:
            reasons[reason] += count
    return group_of(source, key, counts, reasons, block)


def _split(use: DeviceUse, idle: "_IdleUnits", key: GroupKey) -> Split:
    split: Split = {("allocated", None): use.allocated, ("backfill", None): use.backfill}
    for fault, count in use.unavailable.items():
        split["unavailable", fault] = count
    for lacking, count in use.exhausted.items():
        split["stranded", lacking] = count
    split["unknown", use.unknown_reason] = use.unknown
    for state, reason, count in idle.share_out(use, key):
        split[state, reason] = split.get((state, reason), 0) + count
    return split


class _IdleUnits:
    """Shares each slot's room among its idle units. Kinds are never added together, so each has the whole room."""

    def __init__(self, facts: NodeFacts, job: Resources) -> None:
        self._slots = facts.slots
        self._job = job
        self._promises = [promise for promise in facts.promises if promise.priority >= ORDINARY_PRIORITY]
        self._started: dict[tuple[int, str], int] = {}
        self._free: dict[GroupKey, dict[int, int]] = {}

    def share_out(self, use: DeviceUse, key: GroupKey) -> Iterator[tuple[State, str | None, int]]:
        promised = sum(promise.units.get(use.device.id, 0) for promise in self._promises) if self._promises else 0
        for index, idle in use.idle.items():
            if not idle:
                continue
            slot, started = self._slots[index], self._started.get((index, use.device.kind), 0)
            jobs, scarcest = room(slot, self._job, self._promises)
            kept = min(idle, promised, room(slot, self._job)[0]) if promised else 0
            usable = min(max(0, idle - promised), jobs - started)
            promised = max(0, promised - idle)
            self._started[index, use.device.kind] = started + usable
            if use.tier == "shared":
                free = self._free.setdefault(key, {})
                free[index] = free.get(index, 0) + min(usable, use.device.most_per_job or usable)
                yield "free", None, usable
            else:
                yield "reserved", "prioritized", usable
            yield "reserved", "promised", kept
            yield "stranded", scarcest, idle - kept - usable

    def block(self, key: GroupKey) -> int:
        return max(self._free.get(key, {0: 0}).values())


def group_of(source: str, key: GroupKey, counts: dict[str, int], reasons: dict[str, int], block: int) -> Group:
    names = ("vendor", "model", "memory_gb", "kind", "profile", "tier")
    fields = dict(zip(names, key, strict=True))
    return Group.model_validate({**fields, **counts, "source": source, "reasons": reasons, "largest_free_block": block})
