"""Whatever one machine's ads hold, reading goes on, the counts are valid, and its neighbour is untouched."""

import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputally_ingest_htcondor.pool.queries import idle_jobs, kept_names
from gputally_runtime.settings import Settings
from tests.ingest_htcondor.builders import (
    IDS,
    NOW,
    A,
    B,
    backfill,
    counts_of,
    expr,
    job,
    nested,
    observed,
    slot,
    tallied,
)

fuzz = settings(
    max_examples=int(os.environ.get("LAB_FUZZ", 150)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
SITE = Settings().htcondor
NAMES = sorted(kept_names(SITE) - {"lastheardfrom", "mycurrenttime"} | {nested(A), "requirements"})
tokens = [*"()[]{},;\"\\'!?:.", "&&", "ifThenElse(", "MY.", "TARGET.", "Cpus", "Start", "time()", "1", "false", "\0"]
expressions = st.lists(st.sampled_from(tokens), max_size=10).map(lambda parts: expr("".join(parts)))
words = st.sampled_from([A, f"{A},{A}", "Claimed", "Dynamic", "Static", "StartD", "@", "\ud800", expr(nested(B)), ""])
scalars = st.none() | st.booleans() | st.integers() | st.integers(-2, 5) | st.floats() | st.text() | words | expressions
keys = st.sampled_from(["Id", "DeviceName", "GlobalMemoryMb", "DeviceMemoryMb", "Capability", "DeviceUuid"])
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(keys, scalars, max_size=4)


@fuzz
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(NAMES), values), min_size=1, max_size=6))
def test_any_values_in_slot_ads(changes):
    ads = [slot(available=IDS[1:]), backfill(available=IDS[2:]), job("slot1_1", [A]), job("backfill2_1", [B])]
    for index, name, value in changes:
        ads[index][name] = value
    observation = observed([*ads, slot(host="the neighbour")])
    observation.model_dump_json()
    assert counts_of(node for node in observation.nodes if node.name == "the neighbour") == {"free": 4}
    assert "invariant_broken" not in {finding.code for node in tallied(observation.nodes) for finding in node.findings}


@fuzz
@given(
    st.lists(st.tuples(st.sampled_from(IDS), st.booleans()), max_size=5), st.lists(st.sampled_from(IDS), unique=True)
)
def test_a_gpu_is_free_only_if_its_primary_slot_lists_it_and_no_ad_holds_it(held, listed):
    children = [job(f"child{n}_1", [gpu], BackfillSlot=second) for n, (gpu, second) in enumerate(held)]
    (node,) = tallied(observed([slot(available=listed), backfill(), *children]).nodes)
    assert {units.device for units in node.units if units.state == "free"} == set(listed) - dict(held).keys()


@fuzz
@given(st.dictionaries(st.sampled_from(idle_jobs({}, SITE)["projection"]), values, max_size=4))
def test_any_values_in_job_ads(changes):
    good = {"MyType": "Job", "JobStatus": 1, "RequestGPUs": 1, "QDate": NOW}
    observation = observed([good | changes, good | {"GlobalJobId": "good#0.0#1"}])
    observation.model_dump_json()
    assert "good#0" in [waiting.workload for waiting in observation.waiting]
