"""The state model: from one node's facts to its counts."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from gputally.availability import Group, GroupKey, NodeSnapshot, Units
from gputally.base import SourceType, State
from gputally.facts import NodeFacts, Resources
from gputally.findings import Finding
from gputally_core import node_findings
from gputally_core.invariants import broken_in_node
from gputally_core.rules import Rules
from gputally_core.usage import DeviceUse, device_uses, room, spare_counters, take_counters

ORDINARY_PRIORITY = 0
Split = dict[tuple[State, str | None], int]
"""One device's units, by state and reason."""


def tally(source: str, source_type: SourceType, facts: NodeFacts, rules: Rules, now: datetime) -> NodeSnapshot:
    """`epoch`, `sequence`, `digest` and each finding's `since` are left for the caller."""
    matching = [rule for rule in rules.machines if rule.matches(source, facts.name)]
    common: dict[str, Any] = {
        "source": source,
        "node": facts.name,
        "as_of": now,
        "owner_class": next((rule.owner_class for rule in matching if rule.owner_class), None),
        "smallest_job": rules.smallest_job(source_type),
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
        findings = [*raised, *facts.findings, *node_findings.find(source_type, facts, uses, rules)]
        return NodeSnapshot(
            **common,
            facts=facts,
            physical_gpus=facts.physical_gpus,
            groups=groups,
            units=units,
            findings=located(list({finding.key: finding for finding in findings}.values())),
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
    doors = [slot for slot in facts.slots if slot.backfill and not slot.blocked and room(slot, job)[0]]
    sums: dict[GroupKey, Counter[str]] = {}
    reasons: dict[GroupKey, Counter[str]] = {}
    all_units = []
    # Shared units get a node's last CPU first, so that `free` is what an ordinary user could start.
    for use in sorted((use for use in uses if use.device.counted), key=lambda use: use.tier != "shared"):
        device, tier = use.device, use.tier
        if device.consumes and any(use.idle.values()) and not take_counters(spare, device.consumes):
            use.set_aside("overlapped", sum(use.idle.values()))
            use.idle = {}
        key: GroupKey = device.vendor, device.model, device.memory_gb, device.kind, device.profile, tier
        offered = sum(device.count if door.offers is None else door.offers.get(device.id, 0) for door in doors)
        for (state, reason), count in _split(use, idle, key).items():
            if not count:
                continue
            on_offer = min(offered, count) if state in ("free", "reserved") else 0
            offered -= on_offer
            all_units.append(
                Units(device=device.id, tier=tier, state=state, count=count, reason=reason, backfill_available=on_offer)
            )
            sums.setdefault(key, Counter()).update({"total": count, state: count, "backfill_available": on_offer})
            if state == "unavailable" and reason:
                reasons.setdefault(key, Counter())[reason] += count
    groups = [group_of(source, key, counts, reasons.get(key, {}), idle.block(key)) for key, counts in sums.items()]
    return groups, all_units


def _split(use: DeviceUse, idle: "_IdleUnits", key: GroupKey) -> Split:
    split: Split = {("allocated", None): use.allocated, ("backfill", None): use.backfill}
    for fault, count in use.unavailable.items():
        split["unavailable", fault] = count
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
        self._started: Counter[tuple[int, str]] = Counter()
        self._free: dict[GroupKey, Counter[int]] = {}

    def share_out(self, use: DeviceUse, key: GroupKey) -> Iterator[tuple[State, str | None, int]]:
        promised = sum(promise.units.get(use.device.id, 0) for promise in self._promises)
        for index, idle in use.idle.items():
            if not idle:
                continue
            slot, started = self._slots[index], self._started[index, use.device.kind]
            jobs, scarcest = room(slot, self._job, self._promises)
            kept = min(idle, promised, room(slot, self._job)[0]) if promised else 0
            usable = min(max(0, idle - promised), jobs - started)
            promised = max(0, promised - idle)
            self._started[index, use.device.kind] += usable
            if use.tier == "shared":
                self._free.setdefault(key, Counter())[index] += usable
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
