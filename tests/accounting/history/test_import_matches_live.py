"""The state model is written twice: for live ads, and in SQL for imported samples. This holds the two equal."""

import os
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from gputally_accounting.history.importing import import_samples
from gputally_runtime.settings import Settings
from tests.accounting.history.asking import hours
from tests.accounting.history.sampled_files import COLUMNS, write
from tests.accounting.history.sites import recording
from tests.ingest_htcondor.builders import IDS, NOW, backfill, job, observed, slot, tallied

START = datetime.fromtimestamp(NOW, UTC)
END = START + timedelta(hours=1)
CONDITIONS = [
    {},
    {},
    {"Start": False, "PreventJobsReason": "maintenance"},
    {"State": "Drained", "Activity": "Retiring", "Draining": True},
    {"State": "Owner", "Start": False},
]
USES = [None, 0, 0.04, 0.075, 0.08, 0.09, 0.099, 0.1, 0.11, 0.5, 1.2]


def random_machine(rng, host):
    gpus = IDS[: rng.randint(1, 4)]
    common = {"host": host, "detected": gpus, "PrioritizedProjects": rng.choice(["", "physics", "physics, biology"])}
    ads, left = [], {}
    for parent in ("slot1", "backfill2"):
        left[parent] = rng.sample(gpus, len(gpus))
        while left[parent] and rng.random() < 0.45:
            taken = [left[parent].pop() for _ in range(rng.randint(1, min(2, len(left[parent]))))]
            use, name = rng.choice(USES), f"{parent}_{len(ads) + 1}"
            claim = {
                "State": rng.choice(["Claimed", "Claimed", "Preempting"]),
                "BackfillSlot": parent != "slot1",
                "RemoteOwner": rng.choice(["ann@x", "bob@x"]),
                "GlobalJobId": f"ap#{host}.{len(ads)}#1",
                "GPUsAverageUsage": use and use * len(taken),
            }
            ads.append(job(name, taken, **common, **claim))
    common |= rng.choice(CONDITIONS)
    idle = [gpu for gpu in left["backfill2"] if gpu in left["slot1"]]
    return [slot("slot1", gpus, left["slot1"], **common), backfill("backfill2", gpus, idle, **common), *ads]


def samples_of(ad):
    """As the collector script writes them: a row for each GPU of each slot that has one left."""
    row = {name: ad.get(name) for name in COLUMNS} | {
        "AvailableGPUs": ",".join(name.removeprefix("/Expr(GPUs_").removesuffix(")/") for name in ad["AvailableGPUs"]),
        "GPUs_DeviceName": "NVIDIA A100-SXM4-80GB",
        "GPUs_GlobalMemoryMb": 81051,
        "timestamp": f"{START:%Y-%m-%d %H:%M:%S}",
    }
    return [row | {"AssignedGPUs": gpu} for gpu in ad["AssignedGPUs"].split(",") if ad["GPUs"]]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One hour of 200 random machines, as the sources `live` and `imported`."""
    folder, rng = tmp_path_factory.mktemp("both"), random.Random(int(os.environ.get("LAB_SEED", 1)))
    ads = [ad for number in range(200) for ad in random_machine(rng, f"m{number}")]
    samples = write(folder / "samples.parquet", [row for ad in ads for row in samples_of(ad)])
    import_samples(Settings(data_dir=folder), "imported", [samples], zone=UTC, interval_seconds=3600)
    with recording(folder, "live") as past:
        for snapshot in tallied(observed(ads).nodes):
            past.recorder.node(snapshot.model_copy(update={"source": "live"}), START)
        past.recorder.vouch("live", START, END)
    return folder


def agreed(data, *by, **question):
    live, imported = (hours(data, *by, source=name, end=END, now=END, **question) for name in ("live", "imported"))
    assert sorted(imported.items() - live.items(), key=str) == sorted(live.items() - imported.items(), key=str)
    return Counter(key[-1] for key in live)


def test_each_gpu_has_the_same_type_tier_state_and_reason(data):
    states = agreed(data, "node", "device", "model", "memory_gb", "tier", "reason", "state")
    assert states.keys() == {"free", "reserved", "allocated", "backfill", "unavailable"}


def test_the_same_gpus_are_offered_to_backfill(data):
    assert agreed(data, "node", "device", "state", measure="offered_us").keys() == {"free", "reserved"}


@pytest.mark.parametrize("measure", ["unit_us", "measured_us", "idle_us"])
def test_each_user_has_the_same_held_measured_and_idle_hours(data, measure):
    assert agreed(data, "node", "user", "state", measure=measure).keys() == {"allocated", "backfill"}
