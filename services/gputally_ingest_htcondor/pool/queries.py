"""What is asked of the collector and the schedds. No claim id ever leaves them."""

from collections.abc import Iterable
from typing import Any

from gputally_ingest_htcondor.settings import HtcondorSettings
from gputally_ingest_htcondor.slots.ads import Ad

Query = dict[str, Any]

# GPUs is 0 on a full slot. Absent ads come only if the constraint mentions Absent.
_HAS_GPUS = (
    "(isString(DetectedGPUs) || isList(DetectedGPUs) || TotalGPUs > 0 || isString(AssignedGPUs)) =?= true"
    " && (Absent =?= true || Absent =!= true)"
)
_OF_ANY_AD = "MyType Name Machine DaemonStartTime LastHeardFrom Absent DetectedGPUs OfflineGPUs"
_OF_ANY_SLOT = """SlotType PartitionableSlot State Activity AssignedGPUs AvailableGPUs Cpus Memory ResourceConflict
    SlotBrokenReason CUDADeviceName CUDAGlobalMemoryMb CUDACapability"""
_OF_A_MACHINE = """Offline Draining DrainReason GPUs ChildGPUs NumDynamicSlots TotalSlots TotalGPUs TotalSlotGPUs
    TotalCpus TotalMemory GPUs_DeviceName GPUs_GlobalMemoryMb GPUs_Capability GPUs_DeviceMemoryMb"""
_OF_A_HOLDER = "GlobalJobId JobStart EnteredCurrentState AccountingGroup GPUsAverageUsage"
_OF_A_PARENT = """Name DaemonStartTime LastHeardFrom MyCurrentTime CondorVersion SlotID TotalSlotCpus Requirements Start
    ConsumptionCpus ConsumptionMemory ConsumptionDisk ConsumptionGPUs GPUs_DeviceUuid GPUs_DevicePciBusId
    MyAddress Disk"""
_OF_GPUS = ("gpus_", "gpu_", "mig_", "cuda", "ocl", "hip")
_OF_A_JOB = """JobStatus ClusterId RequestGPUs RequireGPUs GPUsMinMemory GPUsMinCapability RequestCpus RequestMemory
    QDate EnteredCurrentStatus LastRejMatchReason User Owner AccountingGroup Requirements RequestDisk"""


def slots(settings: HtcondorSettings) -> Query:
    """One query, so that the collector answers for parents and children at one moment."""
    site = [settings.owners_attribute, settings.prevent_jobs_attribute, settings.backfill_attribute]
    site += [*settings.user_attributes, *settings.project_attributes]
    names = [*f"{_OF_ANY_AD} {_OF_ANY_SLOT} {_OF_A_MACHINE} {_OF_A_HOLDER}".split(), *site]
    return {"type": "Startd", "constraint": _HAS_GPUS, "projection": list(dict.fromkeys(names))}


def kept_names(settings: HtcondorSettings) -> frozenset[str]:
    """What is kept of a whole ad from a dump, in lower case."""
    return frozenset(name.lower() for name in (*slots(settings)["projection"], *_OF_A_PARENT.split(), "JobId"))


def trim(ad: Ad, kept: frozenset[str]) -> None:
    """A whole ad is ten times the size of what is needed of it."""
    used = ad.policy.names
    ad.raw = {
        name: value for name, value in ad.raw.items() if name in kept or name in used or name.startswith(_OF_GPUS)
    }


def parents(since: float) -> list[Query]:
    """More about the partitionable and static slots that have reported since then. It would double every ad.

    A projection brings what its expressions refer to. Where GPUs differ or have no nested ads, the names of their
    properties depend on their ids, so the whole ad is needed.
    """
    wanted = f'(LastHeardFrom < {since:f}) =!= true && SlotType =!= "Dynamic" && {_HAS_GPUS}'
    return [
        {"type": "Startd", "constraint": f"{wanted} && isString(GPUs_DeviceName)", "projection": _OF_A_PARENT.split()},
        {"type": "Startd", "constraint": f"{wanted} && !isString(GPUs_DeviceName)", "projection": []},
    ]


def slot_attributes(names: Iterable[str]) -> Query:
    """What a job asks about, of every partitionable and static slot."""
    projection = sorted({"name", "daemonstarttime", *names})
    return {"type": "Startd", "constraint": f'SlotType =!= "Dynamic" && {_HAS_GPUS}', "projection": projection}


def daemons() -> Query:
    """These have the nested ad of every GPU, offline ones too."""
    return {"type": "StartDaemon", "constraint": _HAS_GPUS, "projection": _OF_ANY_AD.split()}


def overdue(settings: HtcondorSettings) -> Query:
    """Judged by the collector's own clock, so that a skewed one here changes nothing."""
    constraint = f"time() - LastHeardFrom > {2 * settings.update_interval_seconds:f} && {_HAS_GPUS}"
    return {"type": "Startd", "constraint": constraint, "projection": ["LastHeardFrom"]}


def negotiators(settings: HtcondorSettings) -> Query:
    """One that was killed stays listed, so it must have reported lately."""
    constraint = f"(time() - LastHeardFrom > {negotiator_silence(settings):f}) =!= true"
    return {"type": "Negotiator", "constraint": constraint, "projection": ["Name"]}


def negotiator_silence(settings: HtcondorSettings) -> float:
    """Two of its update intervals, which are 300 s unless the site has changed them."""
    return 2 * max(300, settings.update_interval_seconds)


def collector() -> Query:
    """Its ad has no DaemonStartTime, but its statistics tell its clock and its age."""
    projection = ["Name", "CondorVersion", "StatsLastUpdateTime", "StatsLifetime"]
    return {"type": "Collector", "constraint": "true", "projection": projection}


def schedds() -> Query:
    return {"type": "Schedd", "constraint": "true", "projection": ["Name", "MyAddress", "CondorVersion"]}


def idle_jobs(schedd: dict[str, Any], settings: HtcondorSettings) -> Query:
    return {
        "schedd": schedd,
        "constraint": "JobStatus == 1 && RequestGPUs >= 1",
        "projection": [*_OF_A_JOB.split(), settings.backfill_job_attribute, settings.job_project_attribute],
        "limit": settings.most_waiting_jobs + 1,
    }


def one_job(schedd: dict[str, Any], cluster: int, process: int | None) -> list[Query]:
    """Its whole ad, since a slot may ask about any attribute. Of a cluster, an idle job is wanted before any other."""
    job = f"ClusterId == {cluster}" + ("" if process is None else f" && ProcId == {process}")
    constraints = [f"{job} && JobStatus == 1", f"{job} && JobStatus == 5", job] if process is None else [job]
    return [{"schedd": schedd, "constraint": constraint, "projection": [], "limit": 1} for constraint in constraints]
