"""On a real pool with random policies, as many ordinary jobs start on each machine as it has free GPUs.

Each round gives both machines another START, health check and consumption policy. LAB_POOL_ROUNDS and LAB_SEED make a
longer proof. Health checks need HTCondor 25.10; an older startd ignores them.
"""

import os
import random
import time
from collections import Counter

import pytest

from gputally_ingest_htcondor.reading import observe
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import Pool, wait_until
from tests.ingest_htcondor.builders import counts_of
from tests.ingest_htcondor.test_fit_proof import slots_of, started

pytestmark = pytest.mark.real
ROUNDS = int(os.environ.get("LAB_POOL_ROUNDS", 3))
SEED = int(os.environ.get("LAB_SEED", 1))
CONFIG = """
gpu01_PROJECTS =
gpu02_CONSUMES = true
SLOT_TYPE_1_CONSUMPTION_POLICY = $($(NODE)_CONSUMES:false)
STARTD_ATTRS = Round Probe EccClean
STARTD_HEALTH_EXPRS = EccClean
EccClean = true
include ifexist : $(LOCAL_DIR)/policy
"""
STARTS = [
    "true",
    "Probe > 50",
    "(NODE_IS_HEALTHY =?= true) || Probe =?= 900",
    "MY.Validated && !isUndefined(TARGET.ProjectName)",
    "!isUndefined(TARGET.ProjectName)",
    'TARGET.Owner == "alice" || TARGET.ProjectName == "cryoem"',
    '!stringListMember(Owner, "mallory,eve")',
    "ifThenElse(isString(Probe), TARGET.RequestGPUs > 1, RequestMemory < 1000)",
    "time() > 5 && TARGET.RequestGPUs > 0",
    # Not `GPUs > 1` alone: its job would be matched and refused for ever, and the round would not end.
    "DynamicSlot =?= true || MY.GPUs > 1",
]


@pytest.fixture
def own_pool(tmp_path, monkeypatch):
    (config := tmp_path / "config").write_text(CONFIG)
    monkeypatch.setenv("LAB_CONFIG", str(config))
    with Pool() as pool:
        yield pool


def random_policy(chance):
    return {
        "SLOT_TYPE_1_START": chance.choice(STARTS),
        "Probe": chance.choice([900, 900, 3, '"n/a"']),
        "EccClean": chance.choice(["true", "true", "true", "false"]),
        "CONSUMPTION_CPUS": chance.choice(["quantize(target.RequestCpus,{1})", "quantize(target.RequestCpus,{9})", 8]),
        "CONSUMPTION_MEMORY": chance.choice(["quantize(target.RequestMemory,{128})", "9000 * target.RequestGPUs"]),
    }


def configure(pool, number, policies):
    for node, policy in policies.items():
        lines = (f"{name} = {value}\n" for name, value in (policy | {"Round": number}).items())
        (path := pool.directory / "pool" / node / "policy").write_text("".join(lines))
        path.chmod(0o644)
    wait_until(lambda: len(pool.run("condor_status", "-master", "-af", "Name").split()) == 3, "the masters' ads")
    pool.run("condor_reconfig", "-all")
    wait_until(lambda: {ad.get("Round") for ad in slots_of(pool)} == {number}, "the new policies", interval=0.3)


def read(**source):
    settings = Settings.model_validate({"htcondor": {"read_queues": False}})
    return observe(SourceSpec(name="pool", type="htcondor", **source), settings)


def counts_by_machine(observation):
    return {node.name: counts_of([node], time.time()) for node in observation.nodes}


def test_as_many_ordinary_jobs_start_as_gpus_are_free_and_none_without_a_negotiator(own_pool, tmp_path):
    pool, chance, seen = own_pool, random.Random(SEED), Counter()
    for number in range(ROUNDS):
        policies = {node: random_policy(chance) for node in ("gpu01", "gpu02")}
        configure(pool, number, policies)
        live = counts_by_machine(read(collector=pool.collector))
        for form in ("-json", "-long"):
            (path := tmp_path / form).write_text(pool.run("condor_status", form))
            assert counts_by_machine(read(files=[str(path)])) == live, policies
        free = +Counter({machine: counts.get("free", 0) for machine, counts in live.items()})
        running = started(pool, pool.submit(project="other", count=free.total() + 1), free.total())
        assert Counter(ad["RemoteHost"].rpartition("@")[2] for ad in running) == free, f"{policies}\n{live}"
        seen += sum(map(Counter, live.values()), Counter())
        print(f"HTCondor of {pool.suite}, seed {SEED}, after {number + 1} rounds: {dict(seen)}", flush=True)
        pool.reset()
    assert seen["free"]

    pool.run("condor_off", "-daemon", "negotiator")
    off = wait_until(lambda: (found := read(collector=pool.collector)).report.findings and found, "the finding")
    assert [finding.code for finding in off.report.findings] == ["no_negotiator"]
    assert counts_of(off.nodes) == {"no_negotiator": 6}
