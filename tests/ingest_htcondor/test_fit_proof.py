"""On the real pool, what `fit` promises starts, and what it refuses does not.

Each round asks `fit` about a random job, submits one copy more than it promises with eviction, and waits for the
negotiator to turn the rest down. Some of the jobs stay, and are the next round's load. LAB_POOL_ROUNDS and LAB_SEED
make a longer proof.
"""

import os
import random
import time
from collections import Counter

import htcondor2

from gputally.fit import JobShape
from gputally_cli.one_off import OneOffReading
from gputally_runtime.settings import Settings
from tests.harness import wait_until

ROUNDS = int(os.environ.get("LAB_POOL_ROUNDS", 4))
SEED = int(os.environ.get("LAB_SEED", 2))
# The lab's START does not enforce PrioritizedProjects, so the jobs honour it as such a site's do.
ALLOWED = 'TARGET.PrioritizedProjects == "" || TARGET.PrioritizedProjects == "{project}"'


def random_job(chance):
    return {
        "gpus": chance.choice([1, 1, 1, 1, 2, 2, 3, 4, 5]),
        "cpus": chance.choice([1, 1, 1, 3, 6, 9, 15]),
        "memory": chance.choice([100, 128, 128, 4000, 5461, 8100, 16000]),
        "project": chance.choice([None, "projA", "projA", "projB"]),
        "backfill": chance.random() < 0.4,
        "gpu_memory": chance.choice([None] * 6 + [24, 80]),
    }


def fit(pool, job):
    """As `gputally fit --collector` answers."""
    shape = JobShape(
        gpus=job["gpus"],
        cpu=job["cpus"],
        memory=f"{job['memory']}Mi",
        project=job["project"],
        min_gpu_memory=job["gpu_memory"],
        backfill=job["backfill"],
    )
    settings = {"sources": [{"name": "pool", "collector": pool.collector}], "htcondor": {"read_queues": False}}
    answer = OneOffReading(Settings.model_validate(settings)).fit(shape).model_dump()
    assert answer["unknown_nodes"] == 0
    return answer


def submit(pool, job, count):
    commands = {"request_cpus": job["cpus"], "request_memory": job["memory"], "request_disk": 1024}
    commands |= {} if job["backfill"] else {"requirements": ALLOWED.format(**job)}
    commands |= {"gpus_minimum_memory": f"{job['gpu_memory']}GB"} if job["gpu_memory"] else {}
    return pool.submit(job["gpus"], backfill=job["backfill"], project=job["project"], count=count, commands=commands)


def queue(pool):
    schedd = htcondor2.Schedd(htcondor2.Collector(pool.collector).query(htcondor2.AdType.Schedd)[0])
    jobs = schedd.query("true", ["ClusterId", "ProcId", "JobStatus", "RemoteHost", "LastRejMatchTime"])
    return sorted(jobs, key=lambda job: (job["ClusterId"], job["ProcId"]))


def slots_of(pool):
    return htcondor2.Collector(pool.collector).query(htcondor2.AdType.Startd)


def started(pool, cluster, promised):
    """Its running jobs, once a negotiation that began after the last of them started has refused the others."""
    last, since = None, 0

    def settled():
        nonlocal last, since
        jobs = [job for job in queue(pool) if job["ClusterId"] == int(cluster)]
        running = [job for job in jobs if job["JobStatus"] == 2]
        if (now := [job["ProcId"] for job in running]) != last or not in_step(pool):
            last, since = now, time.time()
        refused = max(job.get("LastRejMatchTime", 0) for job in jobs) > since + 1
        # On a busy machine, a job that was matched may be slow to start.
        due = len(running) >= promised or time.time() > since + 60
        return (len(running) == len(jobs) or (refused and due)) and [running]

    return wait_until(settled, "the negotiator's verdict", timeout=180, interval=0.5)[0]


def in_step(pool):
    """Whether the collector shows just the jobs that run, and each parent has caught up with its children."""
    slots = slots_of(pool)
    children = [ad for ad in slots if ad["SlotType"] == "Dynamic"]
    jobs = sorted(f"{job['ClusterId']}.{job['ProcId']}" for job in queue(pool) if job["JobStatus"] == 2)
    return (
        sorted(ad.get("JobId", "") for ad in children if ad["Activity"] == "Busy") == jobs
        and sum(ad.get("NumDynamicSlots", 0) for ad in slots) == len(children) == len(jobs)
        and not any(ad.get("ResourceConflict") for ad in children)
    )


def understated(slots):
    """Machines whose backfill slot still advertises the room that it had before a primary job ended.

    The negotiator goes by that ad too, but its first match refreshes it, and then more copies may start.
    """

    def used(machine, name):
        return sum(ad[name] for ad in slots if ad["Machine"] == machine and ad["SlotType"] == "Dynamic")

    return {
        ad["Machine"]
        for ad in slots
        if ad.get("BackfillSlot") and ad["SlotType"] == "Partitionable"
        if any(ad[name] + used(ad["Machine"], name) < ad[f"TotalSlot{name}"] for name in ("Cpus", "Memory"))
    }


def thin_out(pool, chance):
    """Removes whatever waits, and some of what runs."""
    jobs = queue(pool)
    if gone := [job for job in jobs if job["JobStatus"] != 2 or chance.random() < 0.35]:
        pool.run("condor_rm", *(f"{job['ClusterId']}.{job['ProcId']}" for job in gone))
    wait_until(lambda: all(job["JobStatus"] == 2 for job in queue(pool)) and in_step(pool), "calm", interval=0.5)


def test_what_fit_promises_starts_and_what_it_refuses_does_not(pool):
    chance, seen = random.Random(SEED), Counter()
    for number in range(ROUNDS):
        job = random_job(chance)
        answer = fit(pool, job)
        promised = {node["node"]: node["placements_by_eviction"] for node in answer["nodes"]}
        slots = slots_of(pool)
        before = [[ad.get(name) for name in ("Name", "Cpus", "Memory", "GPUs")] for ad in slots]
        copies = answer["placements_by_eviction"]
        running = started(pool, submit(pool, job, copies + 1), copies)
        where = Counter(ad["RemoteHost"].rpartition("@")[2] for ad in running)
        for machine in understated(slots) if job["backfill"] else ():
            if 0 < promised.get(machine, 0) < where[machine]:
                where[machine] -= 1
                seen["extra copies, from a stale backfill ad"] += 1
        assert where == Counter(promised), f"round {number}: {job}\n{answer}\n{before}"
        seen["jobs started"] += len(running)
        seen["refused" if not running else "by eviction" if copies > answer["placements"] else "at once"] += 1
        print(f"HTCondor of {pool.suite}, seed {SEED}, after {number + 1} rounds: {dict(seen)}", flush=True)
        thin_out(pool, chance)
    assert seen["jobs started"]
