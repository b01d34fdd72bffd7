"""The simulated HTCondor pool, as the ads that `condor_status -json` and `condor_q -json` would print."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gputally.digests import digest_of
from gputally_demo.workload import HOUR, Job, Waiter, during, job_id, jobs_on, waiting_in

Ad = dict[str, Any]
POOL = "demo-pool"
_DISK_KIB = 1800 * 2**20
_CORES, _MEMORY_MB = 64, 512 * 1024
_REQUIREMENTS = "TARGET.GPUs >= RequestGPUs && TARGET.Cpus >= RequestCpus && TARGET.Memory >= RequestMemory"
_BACKFILL_ONLY = "TARGET.WantBackfill is true"
_OWNERS_ONLY = 'stringListMember(TARGET.ProjectName ?: "", PrioritizedProjects)'
_JOB_CORES, _JOB_MEMORY_MB = 4, 32 * 1024


class Machine(NamedTuple):
    name: str
    gpus: int
    product: str
    memory_mb: int
    owners: str = ""
    load: float = 0.6
    quick: bool = False
    fault: str | None = None


_A100, _L40, _RTX = ("NVIDIA A100-SXM4-40GB", 40441), ("NVIDIA L40", 45468), ("NVIDIA GeForce RTX 2080 Ti", 10822)
MACHINES = (
    *(Machine(f"gpu{n:02}.demo.example", 4, *_A100, quick=n == 1) for n in (1, 2, 3)),
    Machine("gpu04.demo.example", 4, *_A100, fault="draining"),
    Machine("gpu05.demo.example", 8, *_L40, owners="climate", load=0.4, quick=True),
    Machine("gpu06.demo.example", 8, *_L40, owners="materials,robotics", load=0.3),
    Machine("gpu07.demo.example", 8, *_RTX, load=0.45),
    Machine("gpu08.demo.example", 8, *_RTX, load=0.45, fault="offline"),
)


class MachineState(NamedTuple):
    node: Machine
    jobs: tuple[Job, ...]
    draining: bool


def states(source: str, now: float, quick_seconds: float) -> Iterator[MachineState]:
    for machine in MACHINES:
        usable = machine.gpus - (machine.fault == "offline")
        lasts = quick_seconds if machine.quick else 14 * HOUR
        jobs = jobs_on(machine.name, usable, now, load=machine.load, lasts=lasts, backfill=0.5)
        if owner := machine.owners.partition(",")[0]:
            jobs = tuple(job if job.backfill else job._replace(project=owner, user=f"{owner}-user1") for job in jobs)
        draining = machine.fault == "draining" and during(machine.name, now, 6, 30)
        yield MachineState(machine, jobs[:1] if draining else jobs, draining)


def waiters(source: str, now: float) -> tuple[Waiter, ...]:
    return tuple(waiting_in(source, (4, 8), now))


def room(machines: Iterable[MachineState]) -> int:
    """The most GPUs that a waiting job could have on one machine."""
    usual = (state for state in machines if not (state.node.quick or state.node.owners or state.draining))
    return max(state.node.gpus - sum(job.gpus for job in state.jobs if not job.backfill) for state in usual)


def objects(machines: list[MachineState], waiting: tuple[Waiter, ...], now: float) -> Iterator[Ad]:
    for state in machines:
        yield from _slots(state, int(now))
    for waiter in waiting:
        cluster = job_id(waiter)
        yield {
            "MyType": "Job",
            "GlobalJobId": f"submit.demo.example#{cluster}.0#{waiter.since}",
            "ClusterId": cluster,
            "ProcId": 0,
            "JobStatus": 1,
            "QDate": waiter.since,
            "Owner": waiter.user,
            "ProjectName": waiter.project,
            "RequestGPUs": waiter.gpus,
            "RequestCpus": _JOB_CORES,
            "RequestMemory": _JOB_MEMORY_MB,
            "Requirements": f"/Expr({_REQUIREMENTS})/",
            "LastRejMatchReason": "no match found",
        }


def _slots(state: MachineState, now: int) -> Iterator[Ad]:
    machine = state.node
    ids = [f"GPU-{digest_of(f'{machine.name}{number}')[:8]}" for number in range(machine.gpus)]
    usable = ids[:-1] if machine.fault == "offline" else ids
    common: Ad = {
        "MyType": "Machine",
        "Machine": machine.name,
        "CondorVersion": "$CondorVersion: 25.0.0 $",
        "Arch": "X86_64",
        "OpSys": "LINUX",
        "HasFileTransfer": True,
        "HasContainer": True,
        "HasDockerURL": True,
        "DaemonStartTime": 1,
        "LastHeardFrom": now,
        "DetectedGPUs": ", ".join(ids),
        "OfflineGPUs": ",".join(ids[len(usable) :]),
        "PrioritizedProjects": machine.owners,
        "TotalCpus": _CORES,
        "TotalMemory": _MEMORY_MB,
        "TotalSlots": 2 + len(state.jobs),
        "GPUs_DeviceName": machine.product,
        "GPUs_GlobalMemoryMb": machine.memory_mb,
        **{
            _ad_name(gpu): {"Id": gpu, "DeviceName": machine.product, "GlobalMemoryMb": machine.memory_mb}
            for gpu in ids
        },
        **({"Draining": True} if state.draining else {"Start": True}),
    }
    for number, parent, backfill in ((1, "slot1", False), (2, "backfill2", True)):
        slot = {**common, "SlotID": number, "BackfillSlot": backfill}
        if not state.draining and (backfill or machine.owners):
            slot["Start"] = f"/Expr({_BACKFILL_ONLY if backfill else _OWNERS_ONLY})/"
        # A primary slot takes no notice of backfill jobs; a backfill slot gives way to all.
        rivals = [job for job in state.jobs if backfill or not job.backfill]
        held = {gpu for job in rivals for gpu in ids[job.first_gpu : job.first_gpu + job.gpus]}
        yield {
            **slot,
            **_gpus(usable, [gpu for gpu in usable if gpu not in held]),
            "Name": f"{parent}@{machine.name}",
            "SlotType": "Partitionable",
            "PartitionableSlot": True,
            "State": "Drained" if state.draining else "Unclaimed",
            "Activity": "Retiring" if state.draining else "Idle",
            "Cpus": _CORES - _JOB_CORES * len(rivals),
            "Memory": _MEMORY_MB - _JOB_MEMORY_MB * len(rivals),
            "Disk": _DISK_KIB,
        }
        for job in (job for job in state.jobs if job.backfill == backfill):
            own = ids[job.first_gpu : job.first_gpu + job.gpus]
            yield {
                **slot,
                **_gpus(own, own),
                "Name": f"{parent}_{job.first_gpu + 1}@{machine.name}",
                "SlotType": "Dynamic",
                "DynamicSlot": True,
                "State": "Claimed",
                "Activity": "Busy",
                "Cpus": _JOB_CORES,
                "Memory": _JOB_MEMORY_MB,
                "GlobalJobId": f"submit.demo.example#{job_id(job)}.0#{job.started}",
                "JobStart": job.started,
                "RemoteOwner": f"{job.user}@demo.example",
                "RemoteProject": job.project,
                "GPUsAverageUsage": job.utilisation * job.gpus,
            }


def _ad_name(gpu: str) -> str:
    return f"GPUs_{gpu.replace('-', '_')}"


def _gpus(assigned: list[str], available: list[str]) -> Ad:
    references = [f"/Expr({_ad_name(gpu)})/" for gpu in available]
    return {"AssignedGPUs": ",".join(assigned), "AvailableGPUs": references, "GPUs": len(available)}
