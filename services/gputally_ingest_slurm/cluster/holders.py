"""The jobs that hold a node's GPUs."""

from datetime import UTC, datetime
from heapq import nlargest

from gputally.facts import Holder, OtherJob
from gputally_ingest_slurm.cluster.node_state import NodeState, Share
from gputally_ingest_slurm.output import notation
from gputally_ingest_slurm.output.records import Number, number

MIB = 2**20
UNLISTED = "(not listed)"
_MOST_OTHER_JOBS = 3


def moment(time: Number) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if 0 < (seconds := number(time)) < 2**33 else None


def holders_of(state: NodeState, preempted: frozenset[str], backfill_qos: list[str]) -> list[Holder]:
    """Together they hold exactly what is in use. A shared GPU goes to the first job on it."""
    ids, left, found = [each.id for each in state.gpus], list(state.used), []
    shared: set[tuple[int, int]] = set()
    shares = [(s.job.partition in preempted or s.job.qos in backfill_qos, s) for s in state.shares if s.gpus]
    for backfill, share in sorted(shares, key=lambda each: (each[0], each[1].job.job_id)):
        job, _, gpus = share
        counts = list(gpus.whole) if gpus else []
        for card in gpus.shared - shared if gpus and gpus.shared else ():
            shared.add(card)
            counts[card[0]] += 1
        units = {}
        for at, count in enumerate(counts):
            if count := min(count, left[at]):
                units[ids[at]] = count
                left[at] -= count
        if units:
            cpu, memory = resources_of(share)
            found.append(
                Holder(
                    id=str(job.job_id),
                    workload=job.name,
                    user=job.user,
                    project=job.account or None,
                    units=units,
                    cpu_milli=cpu,
                    memory_bytes=memory,
                    backfill=backfill,
                    phase=job.state,
                    evicting=bool(number(job.preempt_time)),
                    since=moment(job.start_time),
                )
            )
    if any(left):
        found.append(Holder(id=UNLISTED, units={name: count for name, count in zip(ids, left, strict=True) if count}))
    return found


def other_jobs(state: NodeState) -> list[OtherJob]:
    node = state.node
    if not any(state.idle) or (node.alloc_cpus * 2 <= state.cpus and node.alloc_memory * 2 <= state.memory):
        return []
    others = ((*resources_of(s), s.job.name) for s in state.shares if not (s.gpus and any(s.gpus.counts)))
    largest = nlargest(_MOST_OTHER_JOBS, others)
    return [OtherJob(workload=name, cpu_milli=cpu, memory_bytes=memory) for cpu, memory, name in largest]


def resources_of(share: Share) -> tuple[int, int]:
    """A job on several nodes is taken to be spread evenly."""
    job, nodes, _ = share
    cpus = 0 if job.state == "SUSPENDED" else number(job.cpus)
    return cpus * 1000 // nodes, notation.tres(job.tres_alloc_str or "").get("mem", 0) * MIB // nodes
