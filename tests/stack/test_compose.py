"""The compose files, as docker-compose reads them. tests/containers runs them."""

import json
import re
import tomllib

import pytest

from gputally_runtime.settings.http import require_protection
from gputally_runtime.settings.loading import load_settings
from tests.harness import ROOT, environment, tool
from tests.harness.tools import output_of

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

SERVICES = {
    "ingest-kubernetes",
    "ingest-htcondor",
    "ingest-slurm",
    "accounting",
    "query",
    "scheduler-config",
    "notifier",
}
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def configuration(site=None):
    files = ["-f", "docker-compose.yml", *(["-f", "docker-compose.sources.yml"] if site else [])]
    command = [tool("docker-compose"), *files, "config", "--format", "json"]
    return json.loads(output_of(command, cwd=ROOT, env=environment({"SITE_DIR": site})))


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
        secrets = [volume["source"] for volume in service.get("volumes", []) if volume["target"] != "/data"]
        assert secrets == ([] if name == "scheduler-config" else [f"{name}-password"])
        settings = load_settings(
            environ={key: value for key, value in service["environment"].items() if value is not None}
        )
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
    assert re.fullmatch(r"nats:\d+\.\d+\.\d+-alpine", image)
    assert line(output_of([tool("nats-server", "sid"), "--version"])) >= line(image)
    assert f"image: {image}\n" in (ROOT / "deploy/helm/gputally/values.yaml").read_text()


def test_real_sources_get_volumes_of_their_own(tmp_path):
    demo, real = ({each["name"] for each in configuration(site)["volumes"].values()} for site in (None, tmp_path))
    assert demo and not demo & real
