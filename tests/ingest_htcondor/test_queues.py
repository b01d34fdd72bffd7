"""Idle GPU jobs are summed by cluster and shape."""

import pytest

from gputally.fit import JobShape
from tests.ingest_htcondor.builders import NOW, expr, observed


def idle(proc=0, **attributes):
    ad = {"MyType": "Job", "GlobalJobId": f"ap#7.{proc}#1", "ClusterId": 7, "JobStatus": 1, "RequestGPUs": 1}
    return ad | {"QDate": NOW} | attributes


def test_jobs_of_one_shape_in_a_cluster_are_one_entry_with_the_schedulers_reason():
    ads = [idle(0), idle(1, QDate=NOW - 9, LastRejMatchReason="no match found "), idle(2, RequestGPUs=2), idle(0)]
    small, large = observed(ads).waiting
    assert (small.jobs, small.since.timestamp(), small.reason, small.workload) == (2, NOW - 9, "no match found", "ap#7")
    assert (large.jobs, large.shape.gpus) == (1, 2)
    assert small.id != large.id


@pytest.mark.parametrize("change", [{"JobStatus": 2}, {"JobStatus": 5}, {"RequestGPUs": 0}, {"RequestGPUs": "x"}])
def test_only_idle_gpu_jobs_wait(change):
    assert observed([idle(**change)]).waiting == []


@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ({"RequestCpus": 4, "RequestMemory": 2048}, {"cpu": "4", "memory": "2048Mi"}),
        (
            {"RequestMemory": expr("ifthenelse(MemoryUsage isnt undefined,MemoryUsage,Size / 2)"), "Size": 600},
            {"memory": "300Mi"},
        ),
        ({"RequestGPUs": expr("TARGET.GPUs"), "RequestCpus": 1}, None),
        ({"GPUsMinMemory": 40960, "GPUsMinCapability": 8.0}, {"min_gpu_memory": 40, "min_capability": 8}),
        (
            {"RequireGPUs": expr('(Capability >= 7.5) && GlobalMemoryMb > 80000 && DeviceName == "NVIDIA L40"')},
            {"min_gpu_memory": 78.1, "min_capability": 7.5, "model": "NVIDIA L40"},
        ),
        ({"RequireGPUs": expr('Capability >= 9 || DeviceName == "NVIDIA L40"')}, {}),
        ({"WantBackfill": True, "ProjectName": "p"}, {"backfill": True, "project": "p"}),
    ],
)
def test_the_shape_holds_what_the_job_certainly_needs(attributes, shape):
    assert [job.shape for job in observed([idle(**attributes)]).waiting] == (
        [] if shape is None else [JobShape(**shape)]
    )
