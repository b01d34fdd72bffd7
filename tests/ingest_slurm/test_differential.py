"""Random clusters and batch scripts, against the real slurmctld. LAB_SLURM_ROUNDS sets how many."""

import os
import random
from contextlib import suppress

import pytest

from tests.harness import wait_until
from tests.ingest_slurm.lab import SMALLEST

pytestmark = pytest.mark.real
SUITE = "sid"
ROUNDS = range(int(os.environ.get("LAB_SLURM_FIRST_ROUND", 0)), int(os.environ.get("LAB_SLURM_ROUNDS", 2)))
WAYS = ("local", "rest", "text", "json")


def options(rng):
    """Mostly what would start on an empty cluster."""

    def maybe(chance, *choices):
        return rng.choice(choices).split() if rng.random() < chance else []

    partition = rng.choice(["gpu", "gpu", "gpu", "mixed", "mixed", "scavenge", "gpu,mixed"])
    kinds = {"gpu": ["a100:"], "scavenge": ["l40s:", "a100:"]}.get(partition, ["a100:", "v100:", "t4:"])
    gpus = rng.choice(["", "", *kinds]) + str(rng.choice([1, 1, 1, 2, 2, 3, 4]))
    asked = rng.choice(
        [
            [f"--gres=gpu:{gpus}", *maybe(0.25, "-N2", "-N1-2", "-n3", "-N2 --ntasks-per-node=2", "-N2 -n5")],
            [f"--gpus-per-node={gpus}", *maybe(0.3, "-N2", "--ntasks-per-node=4")],
            [f"--gpus={rng.choice([gpus, gpus, 5, 6])}", *maybe(0.3, "-N2", "-n2", "-N1", "-n1")],
            [f"--gpus-per-task={rng.choice([1, 2])}", rng.choice(["-n1", "-n2", "-n3", "-N2"])],
        ]
    )
    return [
        *([] if partition == "gpu" and rng.random() < 0.3 else [f"--partition={partition}"]),
        *asked,
        *maybe(0.6, "-c1", "-c2", "-c3", "-c7", "-c12", "--cpus-per-gpu=2", "--cpus-per-gpu=3"),
        *maybe(0.7, "--mem=1G", "--mem=12G", "--mem=30G", "--mem-per-cpu=2500", "--mem-per-gpu=7G", "--mem=0"),
        *maybe(0.8, "-t10", "-t20", "--time=3:00:00", "--time=1-0"),
        *maybe(0.15, "-Cib", "-Crome", "-Cib&rome", "-Cmilan|rome", "-C[milan|rome]"),
        *maybe(0.12, "--exclusive", "--exclusive=user", "-wgpu02", "-xgpu02"),
    ]


def disturb(slurm, rng):
    did = []
    for _ in range(rng.randrange(4)):
        node, partition = rng.choice(["gpu01", "gpu02", "mix01"]), rng.choice(["gpu", "mixed"])
        change = rng.choice(["State=DOWN", "OverSubscribe=EXCLUSIVE", "MaxCPUsPerNode=6", "AllowAccounts=proja"])
        reserved = rng.choice(["start=now", "start=now corecnt=3", "start=now+3minutes", "start=now+40minutes"])
        limits = rng.choice(["GrpTRES=gres/gpu=3", "GrpJobs=2", "MaxTRES=gres/gpu=2", "MaxWall=60", "GrpTRES=cpu=10"])
        sort = rng.choice(["drain", "partition", "reservation", "reservation", "qos"])
        if sort == "drain":
            slurm.control(words := f"update NodeName={node} State=DRAIN Reason=test")
        elif sort == "partition":
            slurm.control(words := f"update PartitionName={partition} {change}")
        elif sort == "qos":
            slurm.limit(partition, words := limits)
        else:
            flags = rng.choice(["overlap", "overlap", "maint"])
            with suppress(RuntimeError):  # Cores that are reserved already cannot be had again.
                slurm.control(
                    words := f"create reservation user=olga nodes={node} duration=60 flags={flags} {reserved}"
                )
        did.append(f"{words} ({partition})")
    for _ in range(rng.randrange(5)):
        without_gpus = ["-p", rng.choice(["gpu", "mixed"]), *rng.choice([["-c6"], ["--mem=15G"], ["--gres=shard:1"]])]
        slurm.submit(*(job := options(rng) if rng.random() < 0.75 else without_gpus))
        did.append(" ".join(job))
    slurm.settle()
    return did


def running(slurm, *filters, expected):
    """A busy machine gets more time before fewer than expected are believed."""
    with suppress(AssertionError):
        wait_until(lambda: slurm.states(*filters).count("RUNNING") >= expected, timeout=15, interval=0.5)
    return slurm.states(*filters).count("RUNNING")


def unknown_in(status):
    return sum(group["unknown"] for group in status["groups"])


@pytest.mark.parametrize("seed", ROUNDS)
def test_what_is_called_free_or_yes_does_start(slurm, seed, record_property):
    rng = random.Random(seed)
    did, way = disturb(slurm, rng), WAYS[seed % len(WAYS)]
    for _ in range(3):
        script = "".join(f"#SBATCH '{option}'\n".replace("'", "") for option in options(rng))
        script = f"#!/bin/sh\n{script}sleep 3000\n"
        answer = slurm.ask("fit", *slurm.source(way), "--user", "alice", "--file", "-", input=script)
        job = slurm.submit(user="alice", script=script)
        slurm.settle()
        started = bool(job) and running(slurm, "-j", job, expected=answer["verdict"] == "yes") > 0
        story = (
            did,
            script,
            answer["why_not"],
            slurm.refusal,
            slurm.run("squeue", "-a", "-o", "%i %P %T %r %N %Y %S %b"),
        )
        record_property("script", (way, answer["verdict"], started, story))
        assert started or answer["verdict"] != "yes", story
        if job and not started:
            assert slurm.ask("why", job, *slurm.source(way))["verdict"] != "yes", story
        if job:
            slurm.cancel(job)
            slurm.settle()

    status = slurm.ask("status", *slurm.source(way))
    free = sum(group["free"] for group in status["groups"])
    # gpu02 is in both partitions, so what starts in all depends on which is filled first.
    for order in (("gpu", "mixed"), ("mixed", "gpu")):
        slurm.cancel("-u", "alice")
        for name in order:
            slurm.submit(*SMALLEST, "-p", name, "--array=1-8", user="alice")
            slurm.settle()
        if (started := running(slurm, "-u", "alice", expected=free)) >= free:
            break
    record_property("free", (way, free, started, unknown_in(status), did))
    assert free <= started, (did, slurm.run("squeue", "-a", "-o", "%i %P %T %r %N %Y %S %b"))


def test_no_yes_where_slurm_would_choose_a_node_with_too_few_gpus(slurm):
    slurm.submit("--gres=gpu:3", "-w", "gpu01", "--mem=1G")
    slurm.settle()
    for options, verdict in (("--gpus=2 --cpus-per-gpu=3", "unknown"), ("--gpus-per-node=2 --cpus-per-gpu=3", "yes")):
        script = f"#!/bin/sh\n#SBATCH -N1 --mem=1G {options}\nsleep 300\n"
        assert slurm.ask("fit", *slurm.source("local"), "--file", "-", input=script)["verdict"] == verdict
        job = slurm.submit(user="alice", script=script)
        slurm.settle()
        waits = verdict == "unknown" and "24.11" not in slurm.run("sinfo", "--version")  # 24.11 looks further.
        assert slurm.states("-j", job) == ["PENDING" if waits else "RUNNING"]
        slurm.cancel(job)
