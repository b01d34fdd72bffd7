"""Which jobs are idle and which cards are broken, by a real Prometheus. A `case` label keeps the cases apart."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from gputally.facts import Device, Holder, NodeFacts, Slot
from gputally.inventory import Observation
from gputally_core.rules import Rules
from gputally_core.states.tally import tally
from gputally_ingest.telemetry.faults import BrokenCards
from gputally_ingest.telemetry.once import Measurement, diagnose
from gputally_ingest.telemetry.readings import read
from gputally_runtime.settings.telemetry import PrometheusAddress, TelemetrySettings
from gputally_schedulers.table import traits_of
from tests.harness import node
from tests.harness.prometheus import Prometheus, series
from tests.ingest.telemetry.exporters import ENGINE, REMAP, UTIL, XID, cluster, dcgm, running

pytestmark = pytest.mark.real
NOW = int(time.time()) - 600
SETTINGS = TelemetrySettings()
MISSING = 2147483632


def over(value, since=60, until=0, every=30):
    """Samples from so many minutes ago."""
    return [(NOW - 7 - age, value) for age in reversed(range(int(until * 60), int(since * 60), every))]


def renamed(gpu, job, exporter="exporter-1"):
    held = {"exported_namespace": "nlp", "exported_pod": job} if job else {}
    return dcgm(UTIL, gpu, namespace="gpu-operator", pod=exporter, Hostname=exporter, **held)


def amd(metric, gpu=0, job="", **more):
    return series(metric, hostname="a", gpu_id=gpu, namespace="nlp" * bool(job), pod=job, **more)


def mig(metric, slice_id, job=None, profile="1g.10gb"):
    return dcgm(metric, 0, job, GPU_I_ID=slice_id, GPU_I_PROFILE=profile)


IDLE, UNMEASURED = (True, 0), (False, None)
# The GPUs of the job `x`, the series, and whether it is idle with its utilisation.
USE = {
    "idle": (2, {dcgm(UTIL, 0, "x"): over(0), dcgm(UTIL, 1, "x"): over(0), dcgm(UTIL, 2): over(90)}, IDLE),
    "busy": (1, {dcgm(UTIL, 0, "x"): over(80)}, (False, 0.8)),
    "not quite zero": (1, {dcgm(UTIL, 0, "x"): over(0), dcgm(ENGINE, 0, "x"): over(0.000039)}, IDLE),
    "at the threshold": (1, {dcgm(UTIL, 0, "x"): over(5)}, (False, 0.05)),
    "one GPU of two is busy": (2, {dcgm(UTIL, 0, "x"): over(0), dcgm(UTIL, 1, "x"): over(8)}, (False, 0.04)),
    "one GPU of two has no sample": (2, {dcgm(UTIL, 0, "x"): over(0), dcgm(ENGINE, 0, "x"): over(0)}, UNMEASURED),
    "the metrics disagree": (1, {dcgm(UTIL, 0, "x"): over(0), dcgm(ENGINE, 0, "x"): over(0.5)}, (False, 0.5)),
    "one burst": (1, {dcgm(UTIL, 0, "x"): over(0, 60, 20.5) + over(70, 20.5, 20) + over(0, 20)}, (False, 0)),
    "busy before the window": (1, {dcgm(UTIL, 0, "x"): over(90, 60, 30) + over(0, 30)}, IDLE),
    "scraped each minute": (1, {dcgm(UTIL, 0, "x"): over(0, every=60)}, IDLE),
    "one scrape was missed": (1, {dcgm(UTIL, 0, "x"): over(0, 60, 10.5) + over(0, 10)}, IDLE),
    "a gap of four minutes": (1, {dcgm(UTIL, 0, "x"): over(0, 60, 14) + over(0, 10)}, (False, 0)),
    "samples began late": (1, {dcgm(UTIL, 0, "x"): over(0, 29)}, (False, 0)),
    "samples have ended": (1, {dcgm(UTIL, 0, "x"): over(0, 60, 3)}, UNMEASURED),
    "one sample": (1, {dcgm(UTIL, 0, "x"): over(0, 0.5)}, (False, 0)),
    "no sample": (1, {dcgm(UTIL, 0): over(0)}, UNMEASURED),
    "the mark for no value": (1, {dcgm(UTIL, 0, "x"): over(MISSING)}, UNMEASURED),
    "not a number": (1, {dcgm(UTIL, 0, "x"): over("NaN")}, UNMEASURED),
    "another namespace": (1, {dcgm(UTIL, 0, "x", namespace="vision"): over(0)}, UNMEASURED),
    "renamed labels": (1, {renamed(0, "x"): over(0), renamed(1, None): over(50)}, IDLE),
    "the exporter restarted": (1, {renamed(0, "x"): over(0, 60, 9), renamed(0, "x", "exporter-2"): over(0, 9)}, IDLE),
    "old label names": (1, {series(UTIL, gpu=0, uuid="GPU-1", pod_namespace="nlp", pod_name="x"): over(0)}, IDLE),
    "two replicas of one GPU": (2, {dcgm(UTIL, 0, "x", replica=n): over(0) for n in "ab"}, UNMEASURED),
    "an idle MIG slice": (1, {mig(ENGINE, 7, "x"): over(0), mig(ENGINE, 8, "y"): over(0.41)}, IDLE),
    "a busy MIG slice": (1, {mig(UTIL, 7, "x"): over(0), mig(ENGINE, 7, "x"): over(0.41)}, (False, 0.41)),
    "MIG with only the card's figure": (1, {mig(UTIL, 7, "x"): over(0)}, UNMEASURED),
    "a time-slice that is not named": (1, {dcgm(UTIL, 0, "y"): over(0)}, UNMEASURED),
    "a time-slice with its own figure": (
        1,
        {dcgm(UTIL, 0, "x", vgpu=0): over(0), dcgm(ENGINE, 0, "x", vgpu=0): over(0.9), dcgm(UTIL, 0): over(90)},
        IDLE,
    ),
    "a time-slice of a busy card": (1, {dcgm(UTIL, 0, job, vgpu=job): over(90) for job in "xy"}, (False, 0.9)),
    "AMD": (2, {amd("gpu_gfx_activity", gpu, "x"): over(0) for gpu in (0, 1)}, IDLE),
    "AMD with a prefix": (1, {amd("amd_gpu_gfx_activity", 0, "x", gpu_partition_id=0): over(60)}, (False, 0.6)),
    "an AMD partition": (1, {amd("gpu_gfx_activity", 1, "x", gpu_partition_id=1): over(0)}, UNMEASURED),
    'a selector with "} or {\\': (1, {dcgm(UTIL, 0, "x"): over(0)}, IDLE),
}

PLAIN = [node("a"), running("x", 3)]
SLICED = {
    "nvidia.com/gpu.count": "2",
    "nvidia.com/gpu.replicas": "4",
    "nvidia.com/gpu.sharing-strategy": "time-slicing",
}
MIG = "nvidia.com/mig-1g.10gb"
# The cluster, the series, and the units that are free with the number of `gpu_fault` findings.
FAULTS = {
    "no error": (PLAIN, {dcgm(XID, 5): over(0), dcgm(REMAP, 5): over(0)}, (5, 0)),
    "off the bus": (PLAIN, {dcgm(XID, 5): over(79)}, (4, 1)),
    "an application's errors": (PLAIN, {dcgm(XID, n): over(xid) for n, xid in enumerate((13, 31, 43, 45, 94))}, (5, 0)),
    "the mark for no error": (PLAIN, {dcgm(XID, 5): over(MISSING), dcgm(REMAP, 5): over(MISSING)}, (5, 0)),
    "remapping failed": (PLAIN, {dcgm(REMAP, 5): over(1)}, (4, 1)),
    "two signs of one card": (PLAIN, {dcgm(REMAP, 5): over(1), dcgm(XID, 5): over(64)}, (4, 1)),
    "two cards": (PLAIN, {dcgm(XID, 5): over(48), dcgm(XID, 6): over(79)}, (3, 2)),
    "hidden by a later code": (PLAIN, {dcgm(XID, 5): over(79, 60, 2) + over(45, 2)}, (4, 1)),
    "repaired": (PLAIN, {dcgm(XID, 5): over(79, 60, 2) + over(0, 2)}, (5, 0)),
    "repaired, then an application's": (PLAIN, {dcgm(XID, 5): over(79, 60, 3) + over(0, 3, 1) + over(13, 1)}, (5, 0)),
    "held by a job": (PLAIN, {dcgm(XID, 0, "x"): over(79)}, (5, 1)),
    "held by a job that has ended": (PLAIN, {dcgm(XID, 0, "gone"): over(79)}, (4, 1)),
    "on a full node": ([node("a"), running("x", 8)], {dcgm(XID, 0): over(79)}, (0, 1)),
    "withdrawn by the plugin already": ([node("a", allocatable=7)], {dcgm(XID, 5): over(79)}, (7, 1)),
    "the host with its domain": (PLAIN, {dcgm(XID, 5, host="A.example.org"): over(79)}, (4, 1)),
    "the host is the exporter's pod": (
        PLAIN,
        {dcgm(XID, 5, host="exporter-1"): over(79), dcgm(UTIL, 0, "x", host="exporter-1"): over(50)},
        (4, 1),
    ),
    "a time-sliced card": ([node("a", product="Tesla-T4-SHARED", labels=SLICED)], {dcgm(XID, 1): over(79)}, (4, 1)),
    "a MIG card": ([node("a", 14, resource=MIG)], {mig(XID, n): over(79) for n in range(7)}, (7, 1)),
    "AMD's health": (
        [node("a", resource="amd.com/gpu")],
        {amd("gpu_health", 0): over(1), amd("gpu_health", 1): over(0)},
        (7, 1),
    ),
}
OTHERS = {
    "batch": {
        dcgm(UTIL, 0, host=host, hpc_job=job, pod=host): over(use) for host, job, use in ("a70", "b70", "c80", "d89")
    },
    "named cards": {dcgm(XID, 1, UUID="GPU-d3000134-4445"): over(79), dcgm(XID, 0, host="b"): over(79)},
    "a stranger": {dcgm(XID, 0, host="elsewhere"): over(79), dcgm(UTIL, 0, "x"): over(0)},
    "replaced": {dcgm(XID, 5): over(79, 60, 40), dcgm(UTIL, 5): over(0, 60, 40) + over(0, 10)},
    "hidden for long": {dcgm(XID, 5): over(79, 60, 40) + over(45, 40), dcgm(UTIL, 5): over(0)},
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    cases = {name: case[1] for name, case in (USE | FAULTS).items()} | OTHERS
    past = {
        name.replace("{", series("", case=case)[:-1] + ",", 1): points
        for case, each in cases.items()
        for name, points in each.items()
    }
    with Prometheus(tmp_path_factory.mktemp("prometheus"), past=past) as server:
        yield lambda case: PrometheusAddress(url=server.url, selector={"case": case})


def tallied(facts):
    return tally("prod", traits_of("kubernetes"), facts, Rules(), datetime.fromtimestamp(NOW, UTC))


def codes(found):
    return [finding.code for finding in found.findings]


@pytest.mark.parametrize("case", USE)
def test_a_job_is_idle_only_if_all_its_gpus_were_sampled_and_quiet_throughout(prometheus, case):
    gpus, _, expected = USE[case]
    seen = Measurement(cluster(node("a"), running("x", gpus)), SETTINGS).ask(prometheus(case), NOW)
    (holder,), counted = seen.nodes[0].holders, tallied(seen.nodes[0])
    assert "cannot be read" not in str(seen.report.findings)
    assert (holder.idle_since is not None, holder.utilisation) == expected
    assert (counted.groups[0].allocated, codes(counted)) == (gpus, ["held_but_idle"] * expected[0])


def test_a_pod_does_not_inherit_the_idleness_of_an_earlier_one_of_its_name(prometheus):
    seen = Measurement(cluster(node("a"), running("x", 2, started=NOW - 60)), SETTINGS).ask(prometheus("idle"), NOW)
    assert seen.nodes[0].holders[0].idle_since is None


def test_the_finding_names_the_job_its_user_and_its_project(prometheus):
    seen = Measurement(cluster(node("a"), running("x", 2)), SETTINGS).ask(prometheus("idle"), NOW)
    (finding,) = tallied(seen.nodes[0]).findings
    since = f"{datetime.fromtimestamp(NOW - 1800, UTC):%Y-%m-%d %H:%M}"
    assert finding.message == f"Job nlp/x of user ana holds 2 H100 80 GB on a, and has not used them since {since} UTC"
    assert [finding.evidence[key] for key in ("workloads", "users", "projects")] == [["nlp/x"], ["ana"], ["nlp"]]


def test_a_batch_job_is_idle_only_if_it_is_so_on_all_its_nodes(prometheus):
    nodes = [
        NodeFacts(name=name, holders=[Holder(id=job, workload=f"{job}_1", units={"gpu": 1})])
        for name, job in ("a7", "b7", "c8", "d8")
    ]
    seen = Measurement(Observation(source="prod", type="batch", nodes=nodes), SETTINGS).ask(prometheus("batch"), NOW)
    assert [facts.name for facts in seen.nodes if facts.holders[0].idle_since] == ["a", "b"]


@pytest.mark.parametrize("case", FAULTS)
def test_a_broken_card_is_not_free(prometheus, case):
    objects, _, expected = FAULTS[case]
    before = cluster(*objects)
    counted = tallied(Measurement(before, SETTINGS).ask(prometheus(case), NOW).nodes[0])
    assert (sum(group.free for group in counted.groups), codes(counted).count("gpu_fault")) == expected
    assert [code for code in codes(counted) if code != "gpu_fault"] == codes(tallied(before.nodes[0]))


def test_where_a_scheduler_names_its_cards_that_very_one_is_taken_out(prometheus):
    nodes = [
        NodeFacts(name=name, devices=[Device(id=each) for each in ids], slots=[Slot(name=name)])
        for name, ids in (("a", ["GPU-c2000134", "GPU-d3000134"]), ("b", ["nvidia/b/gpu-10", "nvidia/b/gpu-0"]))
    ]
    seen = Measurement(Observation(source="p", type="any", nodes=nodes), SETTINGS).ask(prometheus("named cards"), NOW)
    broken = [device.id for facts in seen.nodes for device in facts.devices if device.faults]
    assert broken == ["GPU-d3000134", "nvidia/b/gpu-0"]


def test_a_broken_card_on_no_known_node_is_still_reported(prometheus):
    seen = Measurement(cluster(*PLAIN), SETTINGS).ask(prometheus("a stranger"), NOW)
    assert [(f.code, "elsewhere" in f.message) for f in seen.report.findings] == [("gpu_fault", True)]


@pytest.mark.parametrize(("case", "free"), [("replaced", [7, 7, 8]), ("hidden for long", [7, 7, 7])])
def test_a_card_comes_back_only_when_its_exporter_reports_without_an_error(prometheus, case, free):
    (facts,) = cluster(node("a")).nodes
    cards, seen = BrokenCards({"a": facts}, SETTINGS), []
    for minutes_ago in (45, 20, 0):
        cards.judge(asyncio.run(read(prometheus(case), SETTINGS, cards.needs_exporters, NOW - 60 * minutes_ago)))
        seen.append(tallied(cards.marked(facts)).groups[0].free)
    assert seen == free


def test_a_store_without_samples_is_reported(prometheus):
    seen = Measurement(cluster(*PLAIN), SETTINGS).ask(prometheus("no such case"), NOW)
    assert (codes(seen.report), seen.report.measured) == (["telemetry_unreadable"], False)


@pytest.mark.parametrize(("case", "ok", "words"), [("busy", True, "1 of 1"), ("no sample", False, "0 of 1")])
def test_doctor_says_how_many_jobs_are_measured(prometheus, case, ok, words):
    check = diagnose(cluster(node("a"), running("x")), prometheus(case), TelemetrySettings(gap_seconds=3600))
    assert (check.ok, words in check.detail) == (ok, True)
