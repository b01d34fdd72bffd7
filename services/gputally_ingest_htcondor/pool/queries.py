"""What is asked of the collector and the schedds. Only these attributes leave them, so no claim id ever does."""

from typing import Any

from gputally_ingest_htcondor.settings import HtcondorSettings

Query = dict[str, Any]

# GPUs is 0 on a full slot. Absent ads come only if the constraint mentions Absent.
_HAS_GPUS = (
    "(isString(DetectedGPUs) || isList(DetectedGPUs) || TotalGPUs > 0 || isString(AssignedGPUs)) =?= true"
    " && (Absent =?= true || Absent =!= true)"
)
_OF_ANY_AD = "MyType Name Machine DaemonStartTime LastHeardFrom Absent DetectedGPUs OfflineGPUs"
_OF_ANY_SLOT = """SlotType PartitionableSlot State Activity AssignedGPUs AvailableGPUs Cpus Memory ResourceConflict
    SlotBrokenReason CUDADeviceName CUDAGlobalMemoryMb CUDACapability"""
_OF_A_MACHINE = """MyAddress Offline Draining DrainReason Start GPUs Disk ChildGPUs NumDynamicSlots
    TotalSlots TotalGPUs TotalSlotGPUs TotalCpus TotalMemory GPUs_DeviceName GPUs_GlobalMemoryMb GPUs_Capability
    GPUs_DeviceMemoryMb"""
_OF_A_HOLDER = "GlobalJobId JobStart EnteredCurrentState AccountingGroup GPUsAverageUsage DeviceGPUsAverageUsage"
_OF_A_JOB = """JobStatus ClusterId RequestGPUs RequireGPUs GPUsMinMemory GPUsMinCapability RequestCpus RequestMemory
    QDate EnteredCurrentStatus LastRejMatchReason User Owner AccountingGroup"""


def slots(settings: HtcondorSettings) -> Query:
    """One query, so that the collector answers for parents and children at one moment."""
    site = [settings.owners_attribute, settings.prevent_jobs_attribute, settings.backfill_attribute]
    site += [*settings.user_attributes, *settings.project_attributes]
    names = [*f"{_OF_ANY_AD} {_OF_ANY_SLOT} {_OF_A_MACHINE} {_OF_A_HOLDER}".split(), *site]
    return {"type": "Startd", "constraint": _HAS_GPUS, "projection": list(dict.fromkeys(names))}


def kept_names(settings: HtcondorSettings) -> frozenset[str]:
    """What is kept of a whole ad from a dump, in lower case."""
    for_trimmed_ads = ("SlotID", "JobId", "MyCurrentTime", "TotalSlotCpus", "CondorVersion")
    return frozenset(name.lower() for name in (*slots(settings)["projection"], *for_trimmed_ads))


def daemons() -> Query:
    """These have the nested ad of every GPU, offline ones too."""
    return {"type": "StartDaemon", "constraint": _HAS_GPUS, "projection": _OF_ANY_AD.split()}


def overdue(settings: HtcondorSettings) -> Query:
    """Judged by the collector's own clock, so that a skewed one here changes nothing."""
    constraint = f"time() - LastHeardFrom > {2 * settings.update_interval_seconds:f} && {_HAS_GPUS}"
    return {"type": "Startd", "constraint": constraint, "projection": ["LastHeardFrom"]}


def refusing() -> Query:
    """Slots whose Requirements the startd has set to false. Projecting that attribute would double every ad."""
    constraint = f'SlotType =!= "Dynamic" && unparse(Requirements) == "false" && {_HAS_GPUS}'
    return {"type": "Startd", "constraint": constraint, "projection": ["Name"]}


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
