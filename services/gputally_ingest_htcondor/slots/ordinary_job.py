"""The ordinary job, by which `free` is measured: the smallest one, from a user and a project that no machine names."""

import math

from gputally import quantities
from gputally_ingest_htcondor.classads.attributes import Attributes, lowered, text
from gputally_runtime.settings import Settings

_DEFAULT_MEMORY_MB = 128
# What condor_submit gives a job whose file does not say.
_SUBMITTED = {
    "MyType": "Job",
    "TargetType": "Machine",
    "Owner": "some-user",
    "User": "some-user@some-domain",
    "Cmd": "/some/program",
    "Iwd": "/some",
    "ClusterId": 1,
    "ProcId": 0,
    "JobUniverse": 5,
    "JobStatus": 1,
    "JobPrio": 0,
    "QDate": "/Expr(time())/",
    "EnteredCurrentStatus": "/Expr(time())/",
    "RequestGPUs": 1,
    "RequestDisk": 2**20,
    "DiskUsage": 1,
    "ImageSize": 1,
    "ExecutableSize": 1,
    "TransferInputSizeMB": 0,
    "ShouldTransferFiles": "IF_NEEDED",
    "WhenToTransferOutput": "ON_EXIT",
    "JobLeaseDuration": 2400,
    "MinHosts": 1,
    "MaxHosts": 1,
    "NumJobStarts": 0,
    "NumRestarts": 0,
    "NumSystemHolds": 0,
    "RemoteWallClockTime": 0.0,
    "Rank": 0.0,
}


def submitted_job(user: str | None) -> Attributes:
    """What a submit file's job has before its commands are read."""
    job = lowered(_SUBMITTED) | {"requestcpus": 1, "requestmemory": _DEFAULT_MEMORY_MB}
    del job["requestgpus"], job["user"]
    if user := text(user):
        job |= {"owner": user.partition("@")[0]} | ({"user": user} if "@" in user else {})
    return job


def ordinary_job(settings: Settings) -> Attributes:
    smallest = {
        "RequestCpus": settings.rules.smallest_cores,
        "RequestMemory": math.ceil(quantities.whole(settings.rules.smallest_memory) / 2**20),
        settings.htcondor.job_project_attribute: "some-project",
    }
    return lowered(_SUBMITTED) | lowered(smallest) | lowered(settings.htcondor.ordinary_job)
