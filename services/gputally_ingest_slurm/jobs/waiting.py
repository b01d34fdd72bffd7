"""The waiting jobs that want GPUs."""

from gputally.demand import WaitingJob
from gputally_ingest_slurm.cluster.holders import moment
from gputally_ingest_slurm.cluster.state import NOT_READY, Cluster
from gputally_ingest_slurm.jobs.reasons import NEVER, in_words
from gputally_ingest_slurm.jobs.request import array_tasks, request_of, wants_gpus


def waiting_jobs(cluster: Cluster) -> list[WaitingJob]:
    """A job counts once for each node that it needs. One that is held, or waits for another job, is left out."""
    found = []
    for job in cluster.waiting:
        if job.state_reason in NOT_READY or not wants_gpus(job):
            continue
        try:
            request, (tasks, _) = request_of(job), array_tasks(job.array_task_string or "0")
        except ValueError:
            cluster.unreadable_jobs += 1
            continue
        if not request.gpus:
            continue
        shape, nodes = request.shape(cluster)
        reason = None if job.state_reason == "None" else job.state_reason
        found.append(
            WaitingJob(
                id=str(job.job_id),
                shape=shape,
                jobs=nodes * tasks,
                together=nodes,
                since=moment(job.eligible_time) or moment(job.submit_time),
                reason=reason,
                workload=job.name,
                user=job.user,
                project=job.account or None,
                never=in_words(reason)[1] if reason in NEVER else None,
            )
        )
    return found
