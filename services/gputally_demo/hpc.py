"""The simulated Slurm cluster, as the documents that `scontrol --json` and `squeue --json` would print."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gputally_demo.workload import DAY, HOUR, Job, Waiter, during, job_id, jobs_on, waiting_in

Document = dict[str, Any]
CLUSTER = "demo-hpc"
_CPUS, _MEMORY_MB = 64, 512 * 1024
_JOB_CPUS, _JOB_MEMORY_MB = 4, 32 * 1024
_OWNERS = "genomics"


class Node(NamedTuple):
    name: str
    gpus: int
    type: str
    owned: bool = False
    load: float = 0.65
    quick: bool = False
    fault: str | None = None


NODES = (
    Node("hpc01", 4, "h200"),
    Node("hpc02", 4, "h200", load=0.5, quick=True),
    Node("hpc03", 4, "h200", fault="draining"),
    Node("hpc04", 4, "a40", load=0.35),
    Node("hpc05", 4, "a40", owned=True, load=0.35),
)


class NodeState(NamedTuple):
    node: Node
    jobs: tuple[Job, ...]
    draining: bool


def states(source: str, now: float, quick_seconds: float) -> Iterator[NodeState]:
    for node in NODES:
        lasts = quick_seconds if node.quick else 16 * HOUR
        jobs = jobs_on(node.name, node.gpus, now, load=node.load, lasts=lasts, backfill=0.5 * node.owned)
        if node.owned:
            jobs = tuple(
                job if job.backfill else job._replace(project=_OWNERS, user=f"{_OWNERS}-user1") for job in jobs
            )
        draining = node.fault == "draining" and during(node.name, now, 9, 20)
        yield NodeState(node, jobs[:1] if draining else jobs, draining)


def waiters(source: str, now: float) -> tuple[Waiter, ...]:
    return tuple(waiting_in(source, (4, 4), now))


def room(nodes: Iterable[NodeState]) -> int:
    """The most GPUs that a waiting job could have on one node."""
    usual = (state for state in nodes if not (state.node.quick or state.node.owned or state.draining))
    return max(state.node.gpus - sum(job.gpus for job in state.jobs) for state in usual)


def objects(nodes: list[NodeState], waiting: tuple[Waiter, ...], now: float) -> Iterator[Document]:
    running = [_running(state.node, job) for state in nodes for job in state.jobs]
    yield {"nodes": list(map(_node, nodes)), "last_update": int(now)}
    yield {"jobs": [*running, *map(_waiting, waiting)]}
    yield {"partitions": [_partition("gpu", 5, flags=["DEFAULT"]), _partition(_OWNERS, 10), _partition("scavenge", 1)]}
    yield {"reservations": []}
    yield {"slurm_conf": {"PreemptType": "preempt/partition_prio", "DefMemPerCPU": 4096}}


def _partition(name: str, tier: int, flags: Iterable[str] = ()) -> Document:
    return {
        "name": name,
        "partition": {"state": ["UP"]},
        "flags": list(flags),
        "preempt_mode": ["REQUEUE" if name == "scavenge" else "DISABLED"],
        "priority": {"tier": tier},
        "accounts": {"allowed": _OWNERS if name == _OWNERS else ""},
        "maximums": {"time": 2 * DAY // 60},
    }


def _node(state: NodeState) -> Document:
    node, jobs = state.node, state.jobs
    return {
        "name": node.name,
        "state": ["MIXED" if jobs else "IDLE", *(["DRAIN"] if state.draining else [])],
        "reason": "firmware update" if state.draining else "",
        "gres": f"gpu:{node.type}:{node.gpus}",
        "gres_used": f"gpu:{node.type}:{sum(job.gpus for job in jobs)}",
        "partitions": [_OWNERS, "scavenge"] if node.owned else ["gpu"],
        "features": [node.type, "ib"],
        "cpus": _CPUS,
        "alloc_cpus": _JOB_CPUS * len(jobs),
        "real_memory": _MEMORY_MB,
        "alloc_memory": _JOB_MEMORY_MB * len(jobs),
    }


def _job(job: Job | Waiter) -> Document:
    return {
        "job_id": job_id(job),
        "user_name": job.user,
        "account": job.project,
        "cpus": _JOB_CPUS,
        "cpus_per_task": _JOB_CPUS,
        "memory_per_node": _JOB_MEMORY_MB,
        "tres_per_node": f"gres/gpu:{job.gpus}",
        "time_limit": DAY // 60,
    }


def _running(node: Node, job: Job) -> Document:
    return _job(job) | {
        "job_state": ["RUNNING"],
        "partition": "scavenge" if job.backfill else _OWNERS if node.owned else "gpu",
        "nodes": node.name,
        "gres_detail": [f"gpu:{node.type}:{job.gpus}"],
        "tres_alloc_str": f"cpu={_JOB_CPUS},mem={_JOB_MEMORY_MB}M,gres/gpu={job.gpus}",
        "start_time": job.started,
    }


def _waiting(job: Waiter) -> Document:
    return _job(job) | {
        "job_state": ["PENDING"],
        "state_reason": "Resources",
        "partition": "gpu",
        "submit_time": job.since,
    }
