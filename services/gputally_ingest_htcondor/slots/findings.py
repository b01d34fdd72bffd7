"""What only the reader of the ads can see. No finding quotes a value that could not be read: it might be a secret."""

from gputally.findings import Finding
from gputally_core.wording import counted, listed
from gputally_ingest_htcondor.slots.ads import Ad

_MOST_NAMES = 20


def malformed(machine: str, ads: list[Ad]) -> Finding:
    first = ads[0]
    return Finding(
        code="malformed_object",
        severity="warning",
        message=f"The ad {first.name} cannot be read ({listed(first.malformed)}), so {machine}'s GPUs are unknown",
        remedy="Look at it with `condor_status -long`, and at what the startd's configuration adds to its ads.",
        evidence={"ads": {ad.name: [*ad.malformed] for ad in ads[:_MOST_NAMES]}},
    )


def nameless(count: int) -> Finding:
    return Finding(
        code="malformed_object",
        severity="warning",
        message=f"{counted(count, 'ad')} could not be read, or had no Name and no Machine. No count includes them",
        remedy="Save whole ads, with `condor_status -json`.",
        evidence={"ads": count},
    )


def no_slots() -> Finding:
    return Finding(
        code="usage_unknown",
        severity="warning",
        message="The dump has no slot ads, so nothing is known of the pool's GPUs. Save it with: condor_status -json",
        remedy="Or give a second file with --from. A collector that has just restarted also answers with no ads.",
    )


def orphans(machine: str, ads: list[Ad]) -> Finding:
    return Finding(
        code="orphan_slots",
        severity="warning",
        message=(
            f"The collector still lists {counted(len(ads), 'slot')} that {machine} no longer has, "
            f"left out of the counts: {listed([ad.name for ad in ads])}"
        ),
        remedy="They expire by themselves. If this recurs, look in the machine's StartLog for why its startd died.",
        evidence={
            "slots": [ad.name for ad in ads[:_MOST_NAMES]],
            "gpu_ids": [*sorted({gpu for ad in ads for gpu in ad.assigned})[:_MOST_NAMES]],
        },
    )


def missing_slots(machine: str, gpu_ids: list[str]) -> Finding:
    return Finding(
        code="missing_slots",
        severity="info",
        message=f"Some of {machine}'s slot ads are missing, so nothing is known of {listed(gpu_ids)}",
        remedy="Save dumps without a constraint. A restarted collector has every ad again within an update interval.",
        evidence={"gpu_ids": [*gpu_ids[:_MOST_NAMES]]},
    )


def undetected(machine: str, gpu_ids: list[str]) -> Finding:
    return Finding(
        code="undetected_gpus",
        severity="warning",
        message=f"Slots of {machine} are assigned {listed(gpu_ids)}, which DetectedGPUs lacks and no count includes",
        remedy="Compare `condor_gpu_discovery` with the machine's GPU configuration, then restart its startd.",
        evidence={"gpu_ids": [*gpu_ids[:_MOST_NAMES]]},
    )


def prevented(machine: str, attribute: str, reason: str) -> Finding:
    return Finding(
        code="jobs_prevented",
        severity="info",
        message=f"{machine} is closed to new jobs: {reason}",
        remedy=f"To open it, remove {attribute} from its configuration.",
        evidence={"attribute": attribute, "reason": reason},
    )


def not_evaluated(slot: Ad) -> Finding:
    return Finding(
        code="requirements_unknown",
        severity="warning",
        message=f"The idle GPUs of {slot.name} are unknown: its Requirements expression {slot.policy.cause}",
        remedy="See it with `condor_status -af:r Requirements START`. Have the startd advertise the result instead.",
        evidence={"slot": slot.name},
    )


def missing_attributes(slot: Ad) -> Finding:
    names = slot.policy.missing[:_MOST_NAMES]
    return Finding(
        code="start_attribute_missing",
        severity="info",
        message=f"{slot.name} refuses ordinary jobs. Its START uses what the machine does not set: {listed(names)}",
        remedy="If a health check sets it, see why that has not run. If all jobs set it, add it to "
        "htcondor.ordinary_job.",
        evidence={"slot": slot.name, "attributes": [*names]},
    )


def no_negotiator() -> Finding:
    return Finding(
        code="no_negotiator",
        severity="error",
        message="The collector lists no negotiator, so no new job is matched and no GPU is free",
        remedy="Run `condor_on -negotiator` on the central manager. If this pool's jobs are matched elsewhere, set "
        "htcondor.require_negotiator to false.",
    )


def unread_queues(faults: dict[str, str]) -> Finding:
    names = sorted(faults)
    return Finding(
        code="queue_unreadable",
        severity="warning",
        message=f"Waiting jobs are not known in full: {faults[names[0]]}. The GPU counts are not affected.",
        remedy="Try `condor_q -global` as this user, or set htcondor.read_queues to false.",
        evidence={"schedds": [*names[:_MOST_NAMES]], "count": len(names)},
    )


def collector_restarted(missing: int | None) -> Finding:
    machines = "some GPU machines may have" if missing is None else f"{missing:,} of the GPU machines have"
    return Finding(
        code="collector_restarted",
        severity="warning",
        message=f"The collector has restarted, and {machines} not reported to it yet",
        remedy="Wait for one update interval, or run `condor_reconfig -all` to have them report now.",
        evidence={"machines": missing},
    )
