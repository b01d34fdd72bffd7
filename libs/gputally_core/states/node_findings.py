"""Findings that follow from one node's facts. Where the facts contradict each other, these keep the raw figures."""

import re
from collections.abc import Iterator

from pydantic import JsonValue

from gputally.base import UNKNOWN_MODEL
from gputally.digests import digest_of
from gputally.facts import Holder, NodeFacts
from gputally.findings import Finding
from gputally_core.label_schemes import ANY_VENDOR, usual_scheme
from gputally_core.rules import MachineRule, Rules
from gputally_core.states.usage import DeviceUse
from gputally_core.traits import Traits
from gputally_core.wording import counted, listed

_MOST_NAMES = 20
_NOT_READY = re.compile(r"node\.kubernetes\.io/(not-ready|unreachable)")
_COMING_OR_GOING = re.compile(
    r"ToBeDeletedByClusterAutoscaler|karpenter\.sh/.*|.*/(uninitialized|impending-node-termination)"
    r"|aws-node-termination-handler/.*"
)


def find(traits: Traits, facts: NodeFacts, uses: list[DeviceUse], rules: Rules) -> Iterator[Finding]:
    yield from _unknown_model(traits, facts)
    yield from _node_down(facts, uses)
    if facts.silent_since:
        yield Finding(
            code="machine_missing",
            severity="warning",
            message=f"{facts.name} has not been heard from since {facts.silent_since:%Y-%m-%d %H:%M} UTC",
            remedy="Check that the machine and its condor_startd are up, and that they can reach the collector.",
            evidence={"silent_since": facts.silent_since.isoformat()},
        )
    elif not facts.unreadable:
        if odd := [use for use in uses if use.device.faults or use.held > use.device.count]:
            yield from _unhealthy(facts, odd)
            yield from _overcommitted(facts, [use for use in odd if use.device.resource])
            yield from _double_booked(facts, [use for use in odd if not use.device.resource])
        yield from _backfill_offers(facts, uses, rules)
        for holder in facts.holders:
            if holder.idle_since:
                yield _held_but_idle(facts, holder)


def excluded(facts: NodeFacts, rule: MachineRule) -> Finding:
    units = sum(device.count for device in facts.devices if device.counted)
    return Finding(
        code="excluded",
        severity="info",
        message=f"{facts.name} and its {counted(units, 'GPU')} are left out of every count: {rule.reason}",
        remedy="To count it again, remove the pattern from the setting rules.machines.",
        evidence={"pattern": rule.pattern, "reason": rule.reason, "units": units},
    )


def invariant_broken(facts: NodeFacts, broken: list[str]) -> Finding:
    return Finding(
        code="invariant_broken",
        severity="error",
        message=f"The counts of {facts.name} failed validation, so its GPUs are unknown: {broken[0]}",
        remedy="This is a bug in gputally. Please report it with the output of `gputally explain --json`.",
        evidence={"broken": [*broken[:_MOST_NAMES]]},
    )


def _jobs(holders: list[Holder]) -> dict[str, JsonValue]:
    """The notifier routes by `projects`."""
    return {
        "workloads": [holder.workload or holder.id for holder in holders[:_MOST_NAMES]],
        "projects": [*sorted({holder.project for holder in holders if holder.project})],
    }


def _unknown_model(traits: Traits, facts: NodeFacts) -> Iterator[Finding]:
    # A label cannot name a second model, and the reader has reported such a node already.
    devices = (device for device in facts.devices if device.counted and device.count and not device.mixed)
    nameless = [device for device in devices if device.model == UNKNOWN_MODEL]
    if not nameless:
        return
    label = (usual_scheme(nameless[0].vendor) or ANY_VENDOR).model
    yield Finding(
        code="unknown_model",
        severity="warning",
        message=f"{facts.name} has {counted(sum(device.count for device in nameless), 'GPU')} of unknown model",
        remedy=traits.unknown_model_remedy.format(node=facts.name, label=label),
        evidence={"devices": [device.id for device in nameless[:_MOST_NAMES]], "instance_type": facts.instance_type},
    )


def _node_down(facts: NodeFacts, uses: list[DeviceUse]) -> Iterator[Finding]:
    if not (facts.blocked or facts.silent_since):
        return
    taints = [taint.key for taint in facts.taints if taint.sort == "blocking"]
    if any("missing" in use.unavailable or "absent" in use.unavailable for use in uses):
        state = "has stopped reporting"
    elif facts.blocked == "not_ready" or any(map(_NOT_READY.fullmatch, taints)):
        state = "is not Ready"
    else:
        return
    units = sum(device.count for device in facts.devices if device.counted)
    # A node that an autoscaler is adding has no GPUs yet, and one that it is removing says so by a taint.
    if units and not any(map(_COMING_OR_GOING.fullmatch, taints)):
        yield Finding(
            code="node_down",
            severity="warning",
            message=f"{facts.name} {state}, so no new job can use its {counted(units, 'GPU')}",
            remedy="Check that the machine is up, that its scheduler's agent is running, and its network.",
            evidence={"units": units},
        )


def _held_but_idle(facts: NodeFacts, holder: Holder) -> Finding:
    """With `hide_names`, the facts have lost their names already."""
    held = [(device, holder.units[device.id]) for device in facts.devices if device.id in holder.units]
    gpus, job = sum(holder.units.values()), holder.workload or holder.id
    types = listed(dict.fromkeys(device.label for device, _ in held))
    return Finding(
        code="held_but_idle",
        severity="warning",
        about=digest_of(holder.id),
        message=(
            f"Job {job}{f' of user {holder.user}' if holder.user else ''} holds {gpus} {types} on {facts.name}, "
            f"and has not used {'it' if gpus == 1 else 'them'} since {holder.idle_since:%Y-%m-%d %H:%M} UTC"
        ),
        remedy="Ask the job's user whether it is stuck or forgotten. gputally stops no job.",
        evidence={
            **_jobs([holder]),
            "users": [holder.user] if holder.user else [],
            "gpus": gpus,
            "model": held[0][0].model if held else UNKNOWN_MODEL,
            "kind": held[0][0].kind if held else "whole",
        },
    )


def _unhealthy(facts: NodeFacts, uses: list[DeviceUse]) -> Iterator[Finding]:
    for use in uses:
        if unhealthy := use.device.faults.get("unhealthy"):
            yield Finding(
                code="unhealthy_devices",
                severity="warning",
                about=use.device.id,
                message=f"{facts.name} has {unhealthy} of {use.device.count} {use.device.label} unhealthy",
                remedy="Read the device plugin's log and the node's Xid errors; then reset or replace the GPUs.",
                evidence={"device": use.device.id, "capacity": use.device.count, "allocatable": use.in_service},
            )


def _overcommitted(facts: NodeFacts, uses: list[DeviceUse]) -> Iterator[Finding]:
    for use in uses:
        device, requested = use.device, use.held
        if requested > use.in_service:
            yield Finding(
                code="overcommitted",
                severity="error",
                about=device.id,
                message=(
                    f"Pods on {facts.name} hold {requested} {device.label}, but only {use.in_service} "
                    f"of its {device.count} are allocatable"
                ),
                remedy="Fix the unhealthy GPUs or move the pods. If none is unhealthy, two schedulers may be racing.",
                evidence={
                    "device": device.id,
                    "capacity": device.count,
                    "allocatable": use.in_service,
                    "requested": requested,
                    **_jobs([holder for holder in facts.holders if device.id in holder.units]),
                },
            )


def _double_booked(facts: NodeFacts, uses: list[DeviceUse]) -> Iterator[Finding]:
    # An overlap with a job that is being evicted is how backfill is meant to work.
    staying = [holder for holder in facts.holders if not holder.evicting]
    booked = [
        use.device.id
        for use in uses
        if use.held > use.device.count
        and sum(holder.units.get(use.device.id, 0) for holder in staying) > use.device.count
    ]
    if booked:
        holders = [holder for holder in staying if not holder.units.keys().isdisjoint(booked)]
        yield Finding(
            code="double_booked",
            severity="error",
            message=f"On {facts.name}, several jobs hold {listed(booked)} at once",
            remedy=(
                'Evict backfill jobs on conflict: PREEMPT = size(ResourceConflict ?: "") > 0 on the backfill slots.'
                if any(holder.backfill and holder.slot for holder in holders)
                else "End one of the jobs, and check that no GPU is assigned to two slots or claims."
            ),
            evidence={
                "gpu_ids": [*booked],
                "slots": [holder.slot for holder in holders[:_MOST_NAMES] if holder.slot],
                **_jobs(holders),
            },
        )


def _backfill_offers(facts: NodeFacts, uses: list[DeviceUse], rules: Rules) -> Iterator[Finding]:
    offering = [slot for slot in facts.slots if slot.backfill and not slot.blocked and slot.offers]
    if not offering or facts.blocked:
        return
    offered = {use.device.id: sum((slot.offers or {}).get(use.device.id, 0) for slot in offering) for use in uses}
    idle = {use.device.id: max(0, use.in_service - use.allocated - use.backfill) for use in uses}
    slots: JsonValue = [slot.name for slot in offering[:_MOST_NAMES]]
    if phantom := [device_id for device_id, count in offered.items() if count > idle[device_id]]:
        yield Finding(
            code="phantom_backfill",
            severity="warning",
            about="not_idle",
            message=(
                f"{facts.name} offers {counted(sum(offered.values()), 'GPU')} to backfill, but {listed(phantom)} "
                f"{'is' if len(phantom) == 1 else 'are'} not idle"
            ),
            remedy="If it lasts over an update interval, check that the slot type has SLOT_TYPE_<N>_BACKFILL = true.",
            evidence={
                "gpu_ids": [*phantom],
                "slots": slots,
                "offered": sum(offered.values()),
                "idle": sum(idle.values()),
            },
        )
    if barred := [use for use in uses if offered[use.device.id] and use.tier not in rules.backfill_tiers]:
        ids = [use.device.id for use in barred]
        yield Finding(
            code="backfill_policy",
            severity="warning",
            about=barred[0].tier,
            message=f"{facts.name} offers {listed(ids)} to backfill, which the site forbids on {barred[0].tier} GPUs",
            remedy="Remove the machine's backfill slot, or add the tier to the setting rules.backfill_tiers.",
            evidence={"gpu_ids": [*ids], "slots": slots, "tier": barred[0].tier},
        )
