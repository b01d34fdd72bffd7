"""Traces each count on a node back to the labels, pods, slots and GPU ids behind it."""

from collections.abc import Iterator

from gputally import quantities
from gputally.availability import NodeSnapshot, TraceStep, Units
from gputally.base import STATES, State
from gputally.facts import ABOVE_EVERY_JOB, Device, Holder, NodeFacts, OtherJob, Resources, Slot
from gputally_core.wording import counted, listed, size

_BECAUSE: dict[str | None, str] = {
    "unhealthy": "the device plugin or driver reports them unhealthy, as when allocatable is below capacity",
    "gpu_fault": "the GPU exporter shows that the card is broken",
    "cordoned": "the node is cordoned",
    "not_ready": "the node is not Ready",
    "tainted": "a taint blocks every job",
    "offline": "listed in OfflineGPUs, or the machine is hibernating",
    "in_no_slot": "assigned to no slot",
    "backfill_only": "assigned to a backfill slot, but to no primary one",
    "broken": "the startd marks their slot broken",
    "resource_conflict": "the slot starts no job while another slot uses its resources",
    "draining": "the machine is draining",
    "absent": "the collector marks the machine absent",
    "owner": "the slot is in the Owner state",
    "start_false": "the slot refuses new jobs, because its START or Requirements is never true",
    "no_negotiator": "the pool has no negotiator, so no job is matched",
    "missing": "the machine has stopped reporting",
    "mig_mode": "the device plugin offers them whole, but they are in MIG mode",
    "passthrough_only": "the DRA driver lists them only for passthrough to virtual machines",
    "overlapped": "a device that shares the hardware is in use",
    "down": "the node is down",
    "not_responding": "the node does not answer the controller",
    "invalid_registration": "the node has fewer GPUs, CPUs or memory than it is configured with",
    "maintenance": "maintenance has begun, or begins before the smallest job would end",
    "powered_down": "the node is powered down, so a job would wait for it to boot",
    "booting": "the node is booting",
    "completing": "the node is cleaning up after a job, and starts no other until that is done",
    "partition_down": "none of the node's partitions is up",
    "partition_closed": "the node's partitions take only root's jobs, or only jobs with a reservation",
    "no_partition": "the node is in no partition",
    "silent": "the machine's ads are overdue",
    "stale_source": "the source is stale",
    "malformed_object": "one of the node's objects could not be read, or its facts failed a check",
    "usage_unknown": "there is no complete list of what could hold them",
    "not_offered": "nothing holds them, but no idle slot offers them either",
    "prioritized": "idle, and kept for their owners",
    "promised": "idle, and promised to a waiting job, a reservation or one user",
    "cpu": "idle, but too little CPU is left for one job each",
    "memory": "idle, but too little memory is left for one job each",
    "job_slots": "idle, but no further job can start there",
    "disk": "idle, but too little disk is left for one job each",
    "slot_policy": "idle, but the slot's START or consumption policy allows no further job",
    "qos_limit": "idle, but the limit that a QOS sets for all users together is reached",
    "gpu_memory": "idle, but other shares have all of their card's memory",
    "gpu_cores": "idle, but other shares have all of their card's cores",
}
_WITHOUT_REASON: dict[State, str] = {
    "free": "idle, with room for the smallest job on each",
    "allocated": "held by ordinary work",
    "backfill": "held by work that will be evicted on demand",
}


def trace(node: NodeSnapshot) -> list[TraceStep]:
    facts = node.facts
    if facts is None:
        return []
    steps = [*_about_node(node, facts), *_about_devices(facts), *(_about_slot(slot, facts) for slot in facts.slots)]
    devices = {device.id: device for device in facts.devices}
    alike: dict[tuple[State, str | None, str], list[Units]] = {}
    for units in sorted(node.units, key=lambda units: STATES.index(units.state)):
        alike.setdefault((units.state, units.reason, devices[units.device].label), []).append(units)
    for (state, reason, label), all_units in alike.items():
        because = _BECAUSE.get(reason) or (reason or _WITHOUT_REASON.get(state, state)).replace("_", " ")
        evidence = list(_evidence(node, facts, state, reason, [devices[units.device] for units in all_units]))
        text = f"{sum(units.count for units in all_units)} {label}: {because}"
        steps.append(TraceStep(topic=state, text=text, evidence=evidence))
    if offered := [units for units in node.units if units.backfill_available]:
        text = (
            f"{sum(units.backfill_available for units in offered)} of the idle GPUs are also offered to backfill jobs"
        )
        steps.append(TraceStep(topic="backfill_available", text=text, evidence=[units.device for units in offered]))
    return steps


def _about_node(node: NodeSnapshot, facts: NodeFacts) -> Iterator[TraceStep]:
    cards = (
        "cards that cannot be counted" if facts.physical_gpus is None else counted(facts.physical_gpus, "physical card")
    )
    parts = [cards, facts.instance_type, node.owner_class and f"owner class {node.owner_class}"]
    evidence = [f"{key}={value}" for key, value in sorted(facts.labels.items())]
    evidence += [f"taint {taint.label}:{taint.effect} ({taint.sort})" for taint in facts.taints]
    yield TraceStep(topic="node", text=", ".join(filter(None, parts)), evidence=evidence)
    if node.excluded:
        yield TraceStep(topic="node", text=f"Left out of every count: {node.excluded}")


def _about_devices(facts: NodeFacts) -> Iterator[TraceStep]:
    alike: dict[tuple[str, str | None, bool], list[Device]] = {}
    for device in facts.devices:
        alike.setdefault((device.label, device.product, device.counted), []).append(device)
    for (label, product, is_counted), devices in alike.items():
        text = f"{sum(device.count for device in devices)} {label}" + (f', reported as "{product}"' if product else "")
        if not is_counted:
            text += "; other ways to cut hardware that is counted already"
        yield TraceStep(topic="device", text=text, evidence=[_device_line(device) for device in devices])


def _device_line(device: Device) -> str:
    faults = "".join(f", {count} {reason.replace('_', ' ')}" for reason, count in device.faults.items())
    taints = "".join(f", taint {taint.label} ({taint.sort})" for taint in device.taints)
    return (
        (f"{device.id}: capacity {device.count}" if device.resource or device.count != 1 else device.id)
        + faults
        + taints
    )


def _about_slot(slot: Slot, facts: NodeFacts) -> TraceStep:
    spare = [
        None if slot.cpu_milli is None else f"{slot.cpu_milli / 1000:g} CPU",
        None if slot.memory_bytes is None else f"{slot.memory_bytes / 2**30:.4g} GiB of memory",
        None if slot.disk_bytes is None else f"{size(slot.disk_bytes)} of disk",
        None if slot.jobs is None else f"room for {counted(slot.jobs, 'job')}",
    ]
    name = f"{slot.name} (backfill)" if slot.backfill else slot.name
    tainted = any(taint.sort == "blocking" for taint in facts.taints)
    blocked = facts.blocked or slot.blocked or ("tainted" if tainted else None)
    if blocked:
        state = f"starts no job ({_BECAUSE.get(blocked) or blocked.replace('_', ' ')})"
    else:
        state = "may take jobs" if facts.silent_since or facts.unreadable else "takes jobs"
    left = listed(filter(None, spare))
    evidence = [] if slot.offers is None else [f"offers {', '.join(slot.offers) or 'no GPU'}"]
    if slot.start:
        evidence.append(f"Start = {slot.start}")
    return TraceStep(topic="slot", text=f"{name} {state}" + (f", with {left} left" if left else ""), evidence=evidence)


def _evidence(
    node: NodeSnapshot, facts: NodeFacts, state: State, reason: str | None, devices: list[Device]
) -> Iterator[str]:
    ids = dict.fromkeys(device.id for device in devices)
    if state in ("allocated", "backfill"):
        # A backfill job on a unit that ordinary work has taken is listed with it.
        holders = [holder for holder in facts.holders if state == "allocated" or holder.backfill]
        for holder in holders:
            held = [device_id for device_id in holder.units if device_id in ids]
            if held and not (state == "allocated" and holder.backfill and _is_a_pool(devices[0], holder)):
                yield _holder_line(holder, held)
        return
    yield ", ".join(ids)
    taints = [*facts.taints, *(taint for device in devices for taint in device.taints)]
    if state in ("free", "stranded") and not any(reason in device.exhausted for device in devices):
        yield f"the smallest job takes {_resources(node.smallest_job)}"
        if reason in ("cpu", "memory"):
            jobs: list[Holder | OtherJob] = [*facts.holders, *facts.other_jobs]
            jobs.sort(key=lambda job: job.cpu_milli if reason == "cpu" else job.memory_bytes, reverse=True)
            yield from (f"{job.workload} takes {_resources(job)}" for job in jobs[:3])
    elif reason == "promised":
        for promise in facts.promises:
            priority = f" (priority {promise.priority})" if promise.priority < ABOVE_EVERY_JOB else ""
            yield f"{promise.workload}{priority} is promised {sum(promise.units.values())}"
    elif reason in ("prioritized", "tainted"):
        sort = "blocking" if reason == "tainted" else "dedicating"
        yield from dict.fromkeys(f"taint {taint.label}:{taint.effect}" for taint in taints if taint.sort == sort)
        yield from dict.fromkeys(f"prioritized for {', '.join(device.owners)}" for device in devices if device.owners)


def _is_a_pool(device: Device, holder: Holder) -> bool:
    """Its units are only counted, so two jobs that name it do not hold the same one."""
    return bool(device.resource) or (device.count > 1 and not holder.slot)


def _resources(job: Resources) -> str:
    return f"{quantities.cpu_text(job.cpu_milli)} CPU and {quantities.memory_text(job.memory_bytes)} of memory"


def _holder_line(holder: Holder, held: list[str]) -> str:
    units = ", ".join(name if holder.units[name] == 1 else f"{holder.units[name]} of {name}" for name in held)
    details = [
        holder.phase,
        holder.slot and f"in {holder.slot}",
        holder.user and f"user {holder.user}",
        holder.project and f"project {holder.project}",
        "backfill" if holder.backfill else None,
        "being evicted" if holder.evicting else None,
        None if holder.utilisation is None else f"{holder.utilisation:.0%} used",
        f"idle since {holder.idle_since:%Y-%m-%d %H:%M} UTC" if holder.idle_since else None,
    ]
    about = ", ".join(filter(None, details))
    name = holder.workload or holder.id
    return f"{'job ' * name[:1].isdigit()}{name} holds {units}" + (f" ({about})" if about else "")
