"""docker-compose.sources.yml against a real control plane and pool, and faults between its containers.

LAB_ROUNDS=2 pytest tests/containers/test_sources.py -s    prints the table of docs/faults.md.
"""

import json
import shlex
from urllib.parse import urlsplit

import httpx
import pytest

from tests.containers.compose import IMAGE, SOURCES, Project
from tests.containers.faults import FAULTS, SERVICES, doctor, make_volumes_small, wait_until_ready
from tests.containers.sources import follow_the_docs, lab_for_containers, token_for
from tests.faults.schedulers.audit import CLUSTER, POOL, ROUNDS, SETTINGS, Audit, chosen
from tests.harness import node, pod, wait_until
from tests.notifier.webhook import webhook
from tests.stack.test_helm import pods_of, rendered

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200 + 900 * ROUNDS)]


@pytest.fixture(scope="module")
def lab(engine, tmp_path_factory):
    with lab_for_containers(engine, tmp_path_factory.mktemp("cluster")) as lab:
        yield lab


@pytest.fixture(scope="module")
def hook(lab):
    with webhook(urlsplit(lab[0].server).hostname) as hook:
        yield hook


@pytest.fixture(scope="module")
def composed(engine, lab, hook, tmp_path_factory):
    notify = [{"url": hook.url, "codes": ["node_down"], "after_seconds": 0}]
    with Project(engine, tmp_path_factory.mktemp("sources"), SOURCES) as project:
        make_volumes_small(project)
        follow_the_docs(project, *lab, {**SETTINGS, "notify": notify})
        wait_until_ready(project, *SERVICES)
        yield project


@pytest.fixture
def project(composed, lab):
    for scheduler in lab:
        scheduler.reset()
    yield composed
    composed.print_logs()


def test_a_bound_pod_and_a_running_job_are_counted(project, lab):
    def counts():
        groups = {source: project.get("/v1/availability", source=source)["groups"] for source in (CLUSTER, POOL)}
        states = ("allocated", "free", "reserved")
        return {source: [sum(group[state] for group in groups[source]) for state in states] for source in groups}

    cluster, pool = lab
    cluster.create(node("node-a", gpus=8), pod("job", gpus=3))
    pool.submit(1, machine="gpu02")
    pool.submit(5)
    expected = {CLUSTER: [3, 5, 0], POOL: [1, 1, 4]}
    wait_until(lambda: counts() == expected, f"the counts {expected}", interval=0.3, ignoring=httpx.HTTPError)
    assert cluster.bound() == {"job": "node-a"}
    wait_until(lambda: '"gpus":5' in project.http.get("/v1/demand").text, "the waiting job", interval=0.3)
    failures = {(service, check) for service in SERVICES for check in doctor(project, service)}
    assert failures == {("accounting", "disk")}, "only the test's small volume is worth a complaint"


def test_the_notifier_tells_a_webhook_that_a_node_is_down(project, lab, hook):
    down = node("node-down")
    down["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    lab[0].create(down)
    wait_until(lambda: "node-down" in str(hook.taken), "a message", interval=0.3)
    assert project.container("notifier").exec_run(["test", "-s", "/data/notifier.json"]).exit_code == 0


def test_the_helm_chart_hands_a_secrets_token_to_htcondor(engine, lab, tmp_path):
    """A Secret's files belong to root, and the pod's group may read them."""
    pool = lab[1]
    values = {"sources": [{"name": POOL, "collector": pool.collector}], "ingestHtcondor": {"credentialsSecret": "x"}}
    spec = pods_of(rendered(values))["gputally-ingest-htcondor"]
    [copy], [ingest] = spec["initContainers"], spec["containers"]
    assert all(mount in ingest["volumeMounts"] for mount in copy["volumeMounts"])
    (tmp_path / "secret").mkdir(0o755)
    (tmp_path / "secret/campus").write_text(token_for(pool))
    (tmp_path / "secret/campus").chmod(0o444)
    [mounted] = [mount["mountPath"] for mount in copy["volumeMounts"] if mount["name"] == "credentials"]
    status = f"gputally status --json --collector {pool.collector}"
    output = engine.containers.run(
        IMAGE,
        ["-c", f"! {status} >/dev/null && {shlex.join(copy['command'])} && {status}"],
        entrypoint="sh",
        environment={each["name"]: each["value"] for each in ingest["env"] if each["name"].startswith("_CONDOR_")},
        volumes=[f"{tmp_path / 'secret'}:{mounted}:ro"],
        remove=True,
    )
    assert sum(group["total"] for group in json.loads(output)["groups"]) == 6


def test_the_stack_heals_from_each_fault_and_no_count_or_hour_is_wrong(project, lab):
    with Audit(*lab, project.url, project.nats_url) as audit:
        audit.endure(chosen(FAULTS), lambda fault: fault.inflict(project, audit))
    wait_until_ready(project, *SERVICES)
    assert "Traceback" not in project.logs()
