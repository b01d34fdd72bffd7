"""Against a real slurmctld and slurmrestd."""

import os
import signal

import pytest

from tests.harness import Stack, wait_until
from tests.harness.command import gputally
from tests.ingest_slurm.lab import SMALLEST

pytestmark = pytest.mark.real
SUITE = "trixie"
QUICK = {"GPUTALLY_SLURM_POLL_SECONDS": 0.5, "GPUTALLY_SLURM_TIMEOUT_SECONDS": 3, "GPUTALLY_SLURM_STALE_SECONDS": 5}


def test_every_way_of_reading_sees_the_same(slurm):
    wide = slurm.submit("--gpus=6", "-N2", "--mem=1G")
    slurm.submit("-p", "scavenge", "--gres=gpu:2")
    slurm.submit("-p", "owners", "--gres=gpu:1", user="olga")
    slurm.submit("-p", "mixed", "--gres=shard:1")
    waiting = slurm.submit("--gres=gpu:4", "-N2", user="alice")
    slurm.settle()
    for way in ("local", "rest", "json", "text"):
        source = slurm.source(way)
        groups = slurm.ask("status", *source)["groups"]
        counts = {
            state: sum(group[state] for group in groups) for state in ("free", "reserved", "allocated", "backfill")
        }
        assert counts == {"free": 4, "reserved": 1, "allocated": 8, "backfill": 2}, way
        jobs = {job["job"]: (job["user"], job["project"], job["gpus"]) for job in slurm.ask("jobs", *source)["jobs"]}
        assert (jobs[wide], jobs[waiting], len(jobs)) == (("bob", "general", 6), ("alice", "general", 8), 5), way
        # Slurm's own reason changes between its schedulers' rounds. While it is Priority, that comes first.
        reasons = [each["reason"] for each in slurm.ask("why", waiting, *source)["why_not"]]
        assert reasons[0] == "busy" or reasons[:2] == ["queue", "busy"], way


@pytest.mark.parametrize(
    ("limit", "jobs"),
    [("GrpTRES=gres/gpu=3", 0), ("GrpTRES=gres/gpu=5", 1), ("GrpTRES=cpu=10", 0), ("MaxTRES=gres/gpu=2", 0)],
)
def test_a_limit_charges_a_job_of_an_exclusive_partition_its_whole_node(slurm, limit, jobs):
    slurm.control("update PartitionName=mixed State=DOWN")
    slurm.control("update PartitionName=gpu OverSubscribe=EXCLUSIVE")
    slurm.limit("gpu", limit)
    for way in ("local", "text"):
        assert sum(group["free"] for group in slurm.ask("status", *slurm.source(way))["groups"]) == jobs, way
    slurm.submit(*SMALLEST, "--array=1-4", user="alice")
    slurm.settle()
    wait_until(lambda: slurm.states().count("RUNNING") == jobs, "as many jobs as GPUs were free")


def test_a_poll_is_at_most_seven_commands_whatever_the_user_has_set(slurm):
    slurm.submit(*SMALLEST, "--array=1-3")
    slurm.settle()
    slurm.log.write_text("")
    done = gputally("jobs", "--slurm", "local", env=slurm.reader | {"SQUEUE_USERS": "alice"})
    assert done.stdout.count("bob") == 3, done.stderr
    # sacctmgr is asked only while some QOS has never been used.
    assert len([line for line in slurm.log.read_text().splitlines() if not line.startswith("sacctmgr")]) == 6
    assert slurm.log.read_text().count("sacctmgr") <= 1


def test_a_qos_limit_is_counted_where_it_can_be_read_and_is_unknown_elsewhere(slurm):
    slurm.control("update PartitionName=mixed State=DOWN")
    slurm.limit("gpu", "GrpTRES=gres/gpu=2")
    local, rest = (slurm.ask("status", *slurm.source(way)) for way in ("local", "rest"))
    assert [sum(group["free"] for group in each["groups"]) for each in (local, rest)] == [2, 0]
    assert "qos_unreadable" in {finding["code"] for finding in rest["findings"]}
    slurm.submit(*SMALLEST, "--array=1-8")
    slurm.settle()
    assert slurm.states().count("RUNNING") == 2


def test_the_limit_for_each_user_is_known_before_anybody_has_used_the_qos(slurm):
    slurm.run("sacctmgr", "-i", "add", "qos", "new", "MaxTRESPerUser=gres/gpu=1")
    slurm.control("update PartitionName=gpu QOS=new")
    answers = [slurm.ask("fit", "--slurm", "local", "-f", "-", input=f"#!/bin/sh\n#SBATCH -G{n}\n") for n in (1, 2)]
    assert [answers[0]["placements"], answers[1]["why_not"][0]["reason"]] == [1, "queue"]


def test_accounts_and_their_limits_are_judged_as_slurm_does(slurm):
    def both(options):
        script = f"#!/bin/sh\n#SBATCH {options}\nsleep 3000\n"
        answer = slurm.ask("fit", "--slurm", "local", "--user", "alice", "--file", "-", input=script)
        job = slurm.submit(user="alice", script=script)
        slurm.settle()
        said = "yes" if answer["verdict"] == "yes" else answer["why_not"][0]["reason"]
        return said, job and slurm.states("-j", job)[0]

    slurm.run("sacctmgr", "-i", "modify", "account", "general", "set", "GrpTRES=gres/gpu=3")
    try:
        slurm.submit("--gres=gpu:2")
        slurm.settle()
        assert both("-G1 -A proja") == ("refused", None)
        assert both("-G2") == ("queue", "PENDING")
        assert both("-G1") == ("yes", "RUNNING")
    finally:
        slurm.run("sacctmgr", "-i", "modify", "account", "general", "set", "GrpTRES=gres/gpu=-1")


def test_what_place_writes_runs(slurm):
    for flags in (["--model", "T4"], ["--gpus", 3, "--copies", 2, "--memory", "2Gi", "--cpu", 2]):
        placed = slurm.ask("place", "--slurm", "local", "--format", "slurm", *flags)
        job = slurm.submit(script=placed["text"])
        slurm.settle()
        assert (placed["fits_now"], slurm.states("-j", job)) == (True, ["RUNNING"]), placed["text"]


def test_private_data_is_named(slurm):
    config = slurm.directory / "cluster/slurm.conf"
    before = config.read_text()

    def configure(line):
        config.write_text(f"{before}{line}\n")
        slurm.control("reconfigure")
        wanted = line or "PrivateData=none"
        wait_until(lambda: wanted in slurm.control("show config").replace(" ", ""), "it", ignoring=RuntimeError)

    slurm.submit(*SMALLEST)
    slurm.settle()
    try:
        configure("PrivateData=jobs,reservations")
        for way in ("local", "rest"):
            status = slurm.ask("status", *slurm.source(way))
            assert "private_data" in {finding["code"] for finding in status["findings"]}, way
            assert sum(group["allocated"] for group in status["groups"]) == 1
        assert "reservations are hidden" in gputally("doctor", "--slurm", "local", env=slurm.reader).stdout
        configure("PrivateData=nodes")
        for way in ("local", "rest"):
            done = gputally("status", *slurm.source(way), env=slurm.reader)
            assert (done.returncode != 0, "denied" in (done.stdout + done.stderr).lower()) == (True, True), done
    finally:
        configure("")


def test_a_fault_makes_the_source_unknown_with_its_cause_and_it_heals(slurm, tmp_path):
    token = tmp_path / "token"
    token.write_text(slurm.token.read_text())
    env = slurm.reader | QUICK | {"GPUTALLY_SLURM_TOKEN_FILE": token}
    with Stack("--slurm", "cli=local", "--slurm", f"rest={slurm.url}", env=env) as stack:

        def becomes_unknown(source, cause):
            stack.wait_for_counts(source, free=0, unknown=15)
            said = lambda: " ".join(each["message"] for each in stack.get("/v1/findings", source=source)["findings"])  # noqa: E731
            stack.wait_until(lambda: cause in said(), f"the cause {cause}")

        def heals():
            for source in ("cli", "rest"):
                stack.wait_for_counts(source, free=11, unknown=0)

        heals()
        answer = stack.http.post("/v1/fit", json={"text": "#!/bin/sh\n#SBATCH -p gpu -G4 --mem=1G\n", "source": "rest"})
        assert answer.json()["placements"] == 2

        token.write_text(slurm.control("token username=alice lifespan=1"))
        becomes_unknown("rest", "expired at")
        assert stack.total("free", source="cli") == 11
        token.write_text(slurm.control("token username=alice lifespan=3600"))
        heals()

        for server, sources in (("slurmrestd", ["rest"]), ("slurmctld", ["cli", "rest"])):
            os.kill(slurm.pid(server), signal.SIGSTOP)
            try:
                for source in sources:
                    becomes_unknown(source, "did not answer")
            finally:
                os.kill(slurm.pid(server), signal.SIGCONT)
            heals()

        for server, sources, cause in (("slurmrestd", ["rest"], "cannot reach"), ("slurmctld", ["cli", "rest"], "")):
            with slurm.without(server):
                for source in sources:
                    becomes_unknown(source, cause or "answer")
            heals()
