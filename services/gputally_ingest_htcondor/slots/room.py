"""Whether a slot starts jobs, and how much room it has for them."""

import math
from typing import Any

from gputally_ingest_htcondor.classads.attributes import number, text
from gputally_ingest_htcondor.settings import HtcondorSettings
from gputally_ingest_htcondor.slots.ads import Ad
from gputally_ingest_htcondor.slots.holders import MIB


def why_blocked(slot: Ad) -> str | None:
    if slot.absent or slot.closed:
        return "absent" if slot.absent else slot.closed
    conflict = text(slot.raw.get("resourceconflict"))
    if slot.policy.takes == "none" or (conflict and "start" not in slot.raw):
        return "resource_conflict" if conflict else "start_false"
    return None


def slot_fields(slot: Ad, blocked: str | None, offers: dict[str, int], settings: HtcondorSettings) -> dict[str, Any]:
    """The fields of a `Slot`."""
    policy, disk = slot.policy, number(slot.raw.get("disk"))
    fields: dict[str, Any] = {
        "name": slot.name,
        "backfill": bool(slot.backfill),
        "blocked": blocked,
        "offers": offers,
        "cpu_milli": None if slot.cpus is None else int(slot.cpus * 1000),
        "memory_bytes": None if slot.memory_mb is None else int(slot.memory_mb * MIB),
        "disk_bytes": None if disk is None else _two_digits(int(max(0, disk))) * 1024,
        "start": policy.condition,
        "restricted": policy.takes == "some",
    }
    units = sum(offers.values())
    limits = [] if policy.jobs is None else [(policy.jobs, "slot_policy")]
    if disk is not None and policy.cost.disk:
        limits.append((max(0, int(disk // policy.cost.disk)), "disk"))
    if policy.cost.gpus > 1:
        limits.append((units // math.ceil(policy.cost.gpus), "slot_policy"))
    # A limit that does not bind is left out, since each change of it would be an event.
    limits = [limit for limit in limits if limit[0] < units]
    if slot.role != "partitionable":
        limits.append((1, "job_slots"))
    elif policy.consumes:
        fields["step"] = {"cpu_milli": int(policy.cost.cpus * 1000), "memory_bytes": int(policy.cost.memory * MIB)}
    else:
        fields["step"] = {"cpu_milli": 1000, "memory_bytes": settings.memory_quantum_mb * MIB}
        fields["gives_last_memory"] = True
    if limits:
        fields["jobs"], fields["jobs_limited_by"] = min(limits)
    return fields


def _two_digits(kib: int) -> int:
    """Rounded down, because free disk changes with every update."""
    step: int = 10 ** max(0, len(str(kib)) - 2)
    return kib // step * step
