"""The whole stack beside a real Prometheus, which scrapes an exporter and renames its labels."""

import json
import signal
from types import SimpleNamespace

import pytest

from tests.harness import Stack, gputally, node, pod
from tests.harness.prometheus import Exporter, Prometheus
from tests.ingest.telemetry.exporters import UTIL, XID, dcgm, running

pytestmark = pytest.mark.real
USUAL = {dcgm(UTIL, 0, "stuck"): 0, dcgm(UTIL, 1, "stuck"): 0, dcgm(UTIL, 2, "busy"): 80, dcgm(XID, 7): 79}
COUNTS = {"allocated": 3, "free": 4, "unavailable": 1, "unknown": 0}
CONFIG = {
    "telemetry": {"idle_seconds": 4, "poll_seconds": 0.5, "timeout_seconds": 3},
    "dumps": {"stale_seconds": 3600},
    "prices": {"rates": [{"model": "H100", "per_hour": 3600}]},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idle")
    items = [node("a"), running("stuck", 2), running("busy", 1)]
    (folder / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    (folder / "config.yaml").write_text(json.dumps(CONFIG))
    with Exporter() as exporter:
        exporter.values = dict(USUAL)
        own = {"namespace": "gpu-operator", "pod": "exporter-1"}
        with Prometheus(folder, exporter=exporter, target_labels=own) as prometheus:
            flags = ["--from", f"prod={folder / 'cluster.json'}", "--config", folder / "config.yaml"]
            flags += ["--prometheus", prometheus.url]
            with Stack(*flags) as stack:
                yield SimpleNamespace(stack=stack, exporter=exporter, prometheus=prometheus, flags=flags)


@pytest.fixture
def stack(site):
    site.exporter.values = dict(USUAL)
    wait_for_findings(site.stack, "gpu_fault", "held_but_idle")
    return site.stack


def wait_for_findings(stack, *codes):
    stack.wait_until(lambda: sorted(f["code"] for f in stack.get("/v1/findings")["findings"]) == [*codes], codes)


def test_an_idle_job_and_a_broken_card_show_on_every_outlet(site, stack):
    stack.wait_for_counts(**COUNTS)
    use = {job["job"]: (job["utilisation"], bool(job["idle_since"])) for job in stack.get("/v1/jobs")["jobs"]}
    assert use == {"nlp/stuck": (0, True), "nlp/busy": (0.8, False)}
    assert {holder["utilisation"] for holder in stack.get("/v1/nodes/prod/a")["facts"]["holders"]} == {0, 0.8}
    assert (
        'gputally_held_but_idle_units{kind="whole",model="H100",source="prod"} 2.0' in stack.http.get("/metrics").text
    )
    for flags in (site.flags, ["--url", stack.url]):
        listed = json.loads(gputally("jobs", "--idle", "--json", *flags).stdout)
        assert [(job["job"], job["user"]) for job in listed["jobs"]] == [("nlp/stuck", "ana")]
    assert gputally("fit", "--gpus", 5, *site.flags).returncode == 1
    assert "measures 2 of 2 running jobs" in gputally("doctor", *site.flags).stdout


def test_a_job_file_that_needs_the_broken_card_does_not_fit(stack):
    four, five = (stack.http.post("/v1/fit", json={"text": json.dumps(pod("new", n))}).json() for n in (4, 5))
    assert (four["verdict"], "broken GPU on a" in four["caveats"][-1]) == ("yes", True)
    assert (five["verdict"], five["placements"], five["why_not"][0]["reason"]) == ("no", 0, "unavailable")


def test_a_change_of_use_changes_no_node(site, stack):
    before = stack.get("/v1/nodes/prod/a")
    site.exporter.values[dcgm(UTIL, 2, "busy")] = 40
    stack.wait_until(lambda: stack.get("/v1/jobs", search="busy")["jobs"][0]["utilisation"] == 0.4)
    assert stack.get("/v1/nodes/prod/a")["digest"] == before["digest"]


def test_history_has_measured_and_idle_hours_and_their_cost(stack):
    def measured():
        sections = stack.get("/v1/report")["sections"]
        return sections["utilisation"] and sections["utilisation"][0]["idle_hours"] > 10 / 3600 and sections

    sections = stack.wait_until(measured, "measured hours")
    (use,), (project,) = sections["utilisation"], sections["cost"]["by_project"]
    assert use["idle_hours"] == pytest.approx(use["measured_hours"] * 2 / 3, rel=0.01)
    assert use["measured_hours"] <= use["held_hours"]
    assert [entry["name"] for entry in sections["held_but_idle"]["entries"]] == ["ana"]
    assert project["name"] == "nlp" and 10 <= project["idle_cost"] < project["cost"]


def test_a_job_that_works_again_and_a_repaired_card_clear_their_findings(site, stack):
    site.exporter.values |= {dcgm(UTIL, 1, "stuck"): 60, dcgm(XID, 7): 0}
    wait_for_findings(stack)
    stack.wait_for_counts(free=5, unavailable=0)


def test_while_prometheus_hangs_no_count_changes_and_nobody_is_idle(site, stack):
    site.prometheus.process.signal(signal.SIGSTOP)
    try:
        wait_for_findings(stack, "gpu_fault", "telemetry_unreadable")
        assert {state: stack.total(state) for state in COUNTS} == COUNTS
        assert [source["status"] for source in stack.get("/v1/availability")["sources"]] == ["fresh"]
        idle = stack.get("/v1/jobs", state="idle")
        assert (idle["jobs"], idle["unmeasured_sources"]) == ([], ["prod"])
        assert {job["utilisation"] for job in stack.get("/v1/jobs")["jobs"]} == {None}
    finally:
        site.prometheus.process.signal(signal.SIGCONT)
    wait_for_findings(stack, "gpu_fault", "held_but_idle")
