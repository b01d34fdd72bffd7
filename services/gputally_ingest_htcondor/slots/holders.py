"""Who is in a claimed slot."""

import math
from operator import attrgetter
from typing import Any

from gputally_ingest_htcondor.classads.attributes import Attributes, moment, number, seconds, text
from gputally_ingest_htcondor.settings import HtcondorSettings
from gputally_ingest_htcondor.slots.ads import Ad

MIB = 2**20
_MOST_OTHER_JOBS = 3
_UTILISATION_STEPS = 20
"""Every change of a machine's facts is an event, so utilisation is rounded to 5%: down, so that 9% is idle."""


def holder_of(slot: Ad, units: dict[str, int], backfill: bool, settings: HtcondorSettings) -> dict[str, Any]:
    """The fields of a `Holder`."""
    ad = slot.raw
    activity = (text(ad.get("activity")) or "").title()
    since = seconds(ad.get("jobstart")) or seconds(ad.get("enteredcurrentstate"))
    job = text(ad.get("globaljobid"))
    workload = _workload(ad)
    conflicted = activity == "Retiring" and bool(ad.get("resourceconflict"))
    return {
        "id": f"{slot.name} {job or workload or int(since)}",
        "workload": workload or slot.name,
        "user": first_text(ad, settings.user_attributes),
        "project": first_text(ad, settings.project_attributes) or accounting_group(ad),
        "units": units,
        "backfill": backfill,
        "slot": slot.name,
        "phase": f"{slot.state.title()}/{activity}" if activity else slot.state.title(),
        "evicting": slot.state == "preempting" or conflicted,
        "since": moment(since),
        "utilisation": None if activity == "Idle" else _utilisation(ad, sum(units.values())),
        **_resources(slot),
    }


def other_jobs(slots: list[Ad], parents: list[Ad]) -> list[dict[str, Any]]:
    """Of these slots without GPUs, the few that took the most of what may leave GPUs stranded."""
    largest: dict[str, Ad] = {}
    for amount in map(attrgetter, ("cpus", "memory_mb")) if slots else ():
        left = sum(amount(parent) or 0 for parent in parents)
        if parents and left < sum(amount(slot) or 0 for slot in slots):
            ordered = sorted(slots, key=lambda slot: (-(amount(slot) or 0), slot.name))
            largest |= {slot.name: slot for slot in ordered[:_MOST_OTHER_JOBS]}
    return [{"workload": _workload(slot.raw) or name, **_resources(slot)} for name, slot in sorted(largest.items())]


def _workload(ad: Attributes) -> str | None:
    job = text(ad.get("globaljobid"))
    return (job.rpartition("#")[0] or job) if job else text(ad.get("jobid"))


def _resources(slot: Ad) -> dict[str, int]:
    return {"cpu_milli": int((slot.cpus or 0) * 1000), "memory_bytes": int((slot.memory_mb or 0) * MIB)}


def first_text(ad: Attributes, names: list[str]) -> str | None:
    for name in names:
        if found := text(ad.get(name.lower())):
            return found
    return None


def accounting_group(ad: Attributes) -> str | None:
    """`AccountingGroup` is group.user@domain, or only user@domain."""
    named = text(ad.get("accountinggroup"))
    if not named:
        return None
    named = named.partition("@")[0]
    user = (first_text(ad, ["RemoteOwner", "Owner"]) or "").partition("@")[0]
    if user and (named == user or named.endswith(f".{user}")):
        return named.removesuffix(user).removesuffix(".") or None
    return named.rpartition(".")[0] or None


def _utilisation(ad: Attributes, units: int) -> float | None:
    """A sum over the slot's GPUs. `DeviceGPUsAverageUsage` would not do: it covers earlier jobs too."""
    used = number(ad.get("gpusaverageusage"))
    return None if used is None or used < 0 else rounded_use(used, units)


def rounded_use(used: float, units: int) -> float:
    return math.floor(min(1.0, used / units) * _UTILISATION_STEPS + 1e-9) / _UTILISATION_STEPS
