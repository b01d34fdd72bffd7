"""The compose files: as docker-compose reads them, as plain processes, and in Docker where it runs."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from functools import partial

import httpx
import pytest

from gputally_runtime.settings.http import require_protection
from gputally_runtime.settings.loading import load_settings
from tests.harness import ROOT, environment, free_port, gputally, node, tool, wait_until
from tests.harness.tools import output_of
from tests.stack.containers import Containers

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

SERVICES = {"ingest-kubernetes", "ingest-htcondor", "accounting", "query", "scheduler-config"}
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def configuration(site=None):
    files = ["-f", "docker-compose.yml", *(["-f", "docker-compose.sources.yml"] if site else [])]
    command = [tool("docker-compose"), *files, "config", "--format", "json"]
    return json.loads(output_of(command, cwd=ROOT, env=environment({"SITE_DIR": site})))


def bring_up(containers, project, directory):
    """Starts every service, and waits until its own health check passes."""
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1])
    mounts = {}
    for name in ("passwords", "nats", *sorted(SERVICES)):
        service = project["services"][name]
        mounts[name] = {each["target"]: directory / each["source"] for each in service.get("volumes", [])}
        for target, folder in mounts[name].items():
            if not folder.exists():
                folder.mkdir()
            if target.startswith("/nats/"):
                (directory / "nats/users").mkdir(exist_ok=True)
                (directory / target[1:]).symlink_to(folder)
        words = (entrypoint if "build" in service else []) + service["command"]
        process = containers.start(name, words, service.get("environment", {}), mounts[name])
        if name == "passwords":
            assert process.wait() == 0, process.output
    for name in ("nats", *SERVICES):
        check = containers.command(name, project["services"][name]["healthcheck"]["test"][1:], mounts[name])
        healthy = partial(is_healthy, check)
        process = containers.processes[name]
        process.wait_until(healthy, f"{name} to be healthy", interval=1, timeout=240, ignoring=httpx.HTTPError)
    return httpx.Client(base_url=f"http://{containers.addresses['query']}:8080", trust_env=False, timeout=60)


def is_healthy(check):
    if check[0] == "wget":
        # The NATS image's wget is BusyBox's, so only its address is tried.
        return httpx.get(check[-1], trust_env=False).is_success
    return subprocess.run(check, capture_output=True).returncode == 0


def fresh_sources(client):
    sources = client.get("/v1/availability").raise_for_status().json()["sources"]
    return [source["name"] for source in sources if source["status"] != "stale"]


def test_every_container_is_confined_checked_and_published_only_on_loopback():
    project = configuration()
    assert project["services"].keys() == {*SERVICES, "nats", "passwords"}
    for name, service in project["services"].items():
        assert (service["user"], service["read_only"], service["cap_drop"]) == ("10001:10001", True, ["ALL"])
        assert name == "passwords" or service["healthcheck"]["test"]
        assert {volume["type"] for volume in service.get("volumes", [])} <= {"volume"}
    ports = [port for service in project["services"].values() for port in service.get("ports", [])]
    assert sorted((port["host_ip"], port["published"]) for port in ports) == [
        ("127.0.0.1", number) for number in ("4222", "8080", "8081")
    ]


def test_a_service_sees_only_its_own_password_and_its_settings_are_valid():
    services = configuration()["services"]
    for name in SERVICES:
        service = services[name]
        secrets = [volume["source"] for volume in service.get("volumes", []) if volume["source"] != "history"]
        assert secrets == ([] if name == "scheduler-config" else [f"{name}-password"])
        settings = load_settings(environ=service["environment"])
        require_protection(settings.http)
        assert settings.http.allowed_hosts


def test_the_image_has_what_the_build_reads_and_owns_each_volume():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {project["project"]["readme"], *project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]}
    copied = {word for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M) for word in line.split()}
    assert needed < copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    services = configuration()["services"].values()
    written = {
        each["target"] for service in services for each in service.get("volumes", []) if not each.get("read_only")
    }
    assert written <= set(DOCKERFILE.split())
    assert "\nUSER 10001:10001\n" in DOCKERFILE


def test_the_tested_nats_is_no_older_than_the_pinned_one():
    def line(text):
        return tuple(map(int, re.search(r"[v:](\d+)\.(\d+)", text).groups()))

    image = configuration()["services"]["nats"]["image"]
    assert line(output_of([tool("nats-server", "sid"), "--version"])) >= line(image)
    assert f"image: {image}\n" in (ROOT / "deploy/helm/gputally/values.yaml").read_text()


def test_the_demo_runs_from_the_wheel_on_each_services_own_command_and_environment(installed_wheel, tmp_path):
    project = configuration()
    with Containers(project["services"], installed_wheel, "sid") as containers:
        with bring_up(containers, project, tmp_path) as query:
            wait_until(lambda: len(fresh_sources(query)) == 3, "three sources", ignoring=httpx.HTTPError)
            assert len({row["day"] for row in query.get("/v1/usage?by=day").json()["rows"]}) > 1
            assert query.post("/v1/placement", json={"gpus": 1, "format": "pod"}).status_code == 200
            page = query.get("/").text
            assets = re.findall(r'(?:src|href)="(static/[^"]+)"', page)
            assert {query.get(f"/{asset}").status_code for asset in assets} == {200}
            assert query.get("/v1/availability", headers={"Host": "evil.example"}).status_code == 403
        data = tmp_path / "history"
        assert gputally("backup", data / "backup.duckdb", env={"GPUTALLY_DATA_DIR": data}).returncode == 0
        assert containers.complaints() == []


def test_the_override_watches_real_sources_in_volumes_of_its_own(installed_wheel, cluster, pool, tmp_path):
    site = tmp_path / "site"
    (site / "kubernetes").mkdir(parents=True)
    shutil.copy(cluster.kubeconfig, site / "kubernetes/prod.yaml")
    example = (ROOT / "deploy/gputally.example.yaml").read_text()
    (site / "gputally.yaml").write_text(
        example.replace("/etc/gputally", str(site)).replace("cm.example.org:9618", pool.collector)
    )
    cluster.create(node("node-a"))
    project = configuration(site)
    volumes = [{each["name"] for each in either["volumes"].values()} for either in (project, configuration())]
    assert not volumes[0] & volumes[1]
    with Containers(project["services"], installed_wheel, "sid") as containers:
        with bring_up(containers, project, tmp_path) as query:
            wait_until(lambda: fresh_sources(query) == ["campus", "prod"], "both sources", ignoring=httpx.HTTPError)
            assert sum(group["total"] for group in query.get("/v1/availability").json()["groups"]) == 8 + 6
        assert containers.complaints() == []


def has_docker_engine():
    configured = os.environ.get("DOCKER_HOST") or os.path.exists("/var/run/docker.sock")
    return (
        configured and shutil.which("docker") and not subprocess.run(["docker", "info"], capture_output=True).returncode
    )


@pytest.mark.timeout(1200)
def test_the_composed_stack_runs_in_docker(monkeypatch):
    if not has_docker_engine():
        pytest.skip("no Docker engine")
    from testcontainers.compose import DockerCompose

    ports = {name: free_port() for name in ("QUERY_PORT", "SCHEDULER_PORT", "NATS_PORT")}
    for name, value in {**ports, "COMPOSE_PROJECT_NAME": f"gputally-test-{ports['QUERY_PORT']}"}.items():
        monkeypatch.setenv(name, str(value))
    query = httpx.Client(base_url=f"http://127.0.0.1:{ports['QUERY_PORT']}", trust_env=False)
    with query, DockerCompose(ROOT, compose_file_name="docker-compose.yml", build=True):
        wait_until(lambda: len(fresh_sources(query)) == 3, "three sources", ignoring=httpx.HTTPError)
        assert query.get("/v1/usage").json()["rows"]
