"""Random submit files are judged, then submitted to a real pool. LAB_POOL_FILES and LAB_SEED make a longer proof."""

import asyncio
import os
import random
import time
from collections import Counter

import pytest

from gputally.errors import InputError
from gputally_ingest_htcondor.reading import open_source
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.judging import JobQuestion
from tests.harness import Pool, eventually, wait_until
from tests.ingest_htcondor.judging.asking import file
from tests.ingest_htcondor.judging.random_files import random_file
from tests.ingest_htcondor.test_fit_proof import in_step, queue, slots_of, understated
from tests.ingest_htcondor.test_policy_proof import configure
from tests.ingest_htcondor.watching import watching

pytestmark = pytest.mark.real
FILES = int(os.environ.get("LAB_POOL_FILES", 5))
SEED = int(os.environ.get("LAB_SEED", 1))
FILES_PER_POLICY = 8
CONFIG = """
gpu01_PROJECTS =
gpu02_GPUS = /bin/sed -e s/=47661/=81000/ -e s/Capability=8.0/Capability=9.0/ -e s/A100-SXM4-40GB/H100/
MACHINE_RESOURCE_INVENTORY_GPUs = $($(NODE)_GPUS:/bin/cat) $(LOCAL_DIR)/gpus
gpu01_LICENCES = 4
MACHINE_RESOURCE_Licences = $($(NODE)_LICENCES:1)
DISK = 10485760
UPDATE_INTERVAL = 5
STARTD_ATTRS = Round Rack HasStaging Features
include ifexist : $(LOCAL_DIR)/policy
"""
STARTS = [
    *["true"] * 5,
    'TARGET.GPUJobLength =!= "long"',
    'stringListIMember(TARGET.GPUJobLength, "short,medium")',
    'TARGET.Owner == "alice" || ProjectName == "cryoem"',
    "TARGET.RequestMemory <= 4096 * TARGET.RequestGPUs",
    'TARGET.AcctGroup =!= "physics" && TARGET.Owner != "mallory"',
]


@pytest.fixture
def own_pool(tmp_path, monkeypatch):
    (config := tmp_path / "config").write_text(CONFIG)
    monkeypatch.setenv("LAB_CONFIG", str(config))
    with Pool() as pool:
        yield pool


def set_scene(pool, number, chance):
    pool.reset()
    policies = {
        "gpu01": {"Rack": 1, "HasStaging": "true", "Features": '"fast,big"'},
        "gpu02": {"Rack": 2, "Features": '"big"'},
    }
    for policy in policies.values():
        policy["SLOT_TYPE_1_START"] = (
            f"TARGET.WantBackfill =!= true && (TARGET.Holder =?= true || {chance.choice(STARTS)})"
        )
    configure(pool, number, policies)
    for machine in [machine for machine in policies if chance.random() < 0.5]:
        sizes = {"request_cpus": chance.choice([1, 10]), "request_memory": chance.choice([128, 9000])}
        commands = sizes | {"request_disk": chance.choice(["1M", "6G"]), "MY.Holder": "true"}
        pool.wait_until_running(pool.submit(machine=machine, commands=commands))


def outcome(pool, cluster, promised):
    """Its jobs, once all run or the negotiator has refused the rest."""
    last, since = None, 0

    def settled():
        nonlocal last, since
        jobs = [job for job in queue(pool) if job["ClusterId"] == cluster]
        if (running := [job["ProcId"] for job in jobs if job["JobStatus"] == 2]) != last:
            last, since = running, time.time()
        refused = max(job.get("LastRejMatchTime", 0) for job in jobs) > since + 1 and in_step(pool)
        # A job that its own dynamic slot refuses is matched for ever, and never refused by the negotiator.
        return (len(running) == len(jobs) or (refused and not promised) or time.time() > since + 30) and jobs

    return wait_until(settled, "the negotiator's verdict", timeout=180, interval=0.4)


def answers(pool, directory, **question):
    """From the live pool, and from a dump of it."""
    wait_until(lambda: in_step(pool), "the collector", interval=0.3)
    (directory / "slots").write_text(pool.run("condor_status", "-long"))
    (directory / "jobs").write_text(pool.run("condor_q", "-allusers", "-json") or "[]")
    for source in ({"collector": pool.collector}, {"files": [str(directory / "slots"), str(directory / "jobs")]}):
        judge = open_source(SourceSpec(name="pool", type="htcondor", **source), Settings()).judge
        yield asyncio.run(judge.judge(JobQuestion(**question))).answer


def test_a_submit_file_starts_if_and_only_if_the_answer_is_yes(own_pool, tmp_path):
    pool, chance, seen, wrong = own_pool, random.Random(SEED), Counter(), []
    for number in range(FILES):
        if number % FILES_PER_POLICY == 0:
            set_scene(pool, number, chance)
        if "WantBackfill" in (text := random_file(chance)):
            wait_until(lambda: in_step(pool) and not understated(slots_of(pool)), "the backfill ads", interval=0.5)
        (path := pool.directory / "job.sub").write_text(text)
        path.chmod(0o644)
        try:
            live, saved = answers(pool, tmp_path, text=text, user="daemon")
        except InputError:
            live = None
        if live is None or (live.why_not and live.why_not[0].reason == "refused"):
            with pytest.raises(RuntimeError, match="ERROR"):
                pool.run("condor_submit", path)
            seen["refused"] += 1
            continue
        cluster = int(pool.run("condor_submit", "-terse", path).split(".")[0])
        jobs = outcome(pool, cluster, live.verdict == "yes")
        waiting = [job["ProcId"] for job in jobs if job["JobStatus"] != 2]
        right = "no" if waiting else "yes"
        seen[live.verdict if live.verdict in (right, "unknown") else f"false {live.verdict}"] += 1
        if live.verdict not in (right, "unknown") or (live.verdict, live.placements) != (
            saved.verdict,
            saved.placements,
        ):
            wrong.append(f"{text}\n{len(waiting)} wait\n{live}\n{saved}")
            print(wrong[-1])
        elif waiting and number % 2:
            whys = [answer.verdict for answer in answers(pool, tmp_path, waiting=f"{cluster}.{waiting[0]}")]
            seen["why"] += 1
            wrong += [f"why gives {whys}\n{text}"] * (whys != ["no", "no"])
        print(f"HTCondor of {pool.suite}, seed {SEED}, after {number + 1} files: {dict(seen)}", flush=True)
        pool.remove(str(cluster))
        wait_until(lambda: all(job["ClusterId"] != cluster for job in queue(pool)), "its end", interval=0.3)  # noqa: B023
    print(f"In all: {dict(seen)}")
    assert not wrong, "\n\n".join(wrong)
    assert seen["yes"] and seen["no"]


async def test_the_ingest_judges_files_and_waiting_jobs_and_finds_the_hopeless_one(pool):
    hopeless = pool.submit(commands={"requirements": "OpSysMajorVer == 1"})
    held = pool.submit(commands={"hold": "true"})
    fast = {"htcondor": {"poll_seconds": 0.5, "queue_poll_seconds": 0.5}}
    async with watching(fast, collector=pool.collector) as told:
        await eventually(lambda: any(job.never for job in told.waiting.values()), "the hopeless job")
        [waiting] = told.waiting.values()
        assert "OpSysMajorVer == 1" in waiting.never

        async def lead(**question):
            answer = (await told.judge.judge(JobQuestion(**question))).answer
            return answer.why_not[0].reason if answer.verdict == "no" else answer.verdict

        names = (waiting.workload, f"{hopeless}.0", held)
        assert [await lead(waiting=name) for name in names] == ["requirements", "requirements", "queue"]
        files = (file(f"requirements = OpSysMajorVer > {least}", queue="queue 6") for least in (1, 999))
        assert [await lead(text=text) for text in files] == ["yes", "requirements"]
