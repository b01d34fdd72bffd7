"""Puts questions to the judge of a pool that is made of given ads."""

import asyncio

from gputally_ingest_htcondor.reading import open_objects
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion
from tests.ingest_htcondor.builders import NOW, expr, slot

PLATFORM = {"Arch": "X86_64", "OpSys": "LINUX", "HasFileTransfer": True, "FileSystemDomain": "example.org"}
PLATFORM |= {"Disk": 10 * 2**20, "TotalSlotDisk": 10 * 2**20, "TotalSlotMemory": 16384, "TotalSlotCpus": 16}


def machine(*arguments, **attributes):
    return slot(*arguments, **(PLATFORM | attributes))


def waiting_job(cluster=7, requirements="true", **attributes):
    usual = {"MyType": "Job", "GlobalJobId": f"ap#{cluster}.0#{NOW}", "ClusterId": cluster, "ProcId": 0, "QDate": NOW}
    usual |= {"JobStatus": 1, "Owner": "carol", "RequestGPUs": 1, "RequestCpus": 1, "RequestMemory": 128}
    return usual | {"RequestDisk": 1024, "Requirements": expr(requirements)} | attributes


def file(*lines, queue="queue"):
    return "\n".join(["executable = run.sh", "request_gpus = 1", *lines, queue, ""])


def judged(ads=None, settings=None, **question):
    source = open_objects("pool", ads or [machine()], Settings.model_validate(settings or {}))
    return asyncio.run(source.judge.judge(JobQuestion(**question)))


def outcome(text, ads=None, **options):
    """ "yes", "unknown", or the reason that leads."""
    answer = judged(ads, text=text, **options).answer
    return answer.why_not[0].reason if answer.verdict == "no" else answer.verdict
