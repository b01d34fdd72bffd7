"""The service under `gputally run`, against the commands on the same dump."""

import json
import re
from urllib.parse import quote

import httpx
import pytest

from gputally_runtime.settings import Settings
from gputally_scheduler_config.app import build_app
from tests.harness import Stack, free_port, gputally, pod, wait_until
from tests.scheduler_config.sites import mixed_nodes, save

SOURCE = "arn:aws:eks:cluster/prod"
ROUTE = f"/v1/scheduler/{quote(SOURCE, safe='')}"


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    return f"{SOURCE}=" + str(save(tmp_path_factory.mktemp("dump") / "a.json", [*mixed_nodes(), pod("p", node="h100")]))


@pytest.fixture(scope="module")
def stack(dump, tmp_path_factory):
    with Stack("--from", dump, data_dir=tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture(scope="module")
def service(stack):
    with httpx.Client(base_url=stack.scheduler_url, timeout=60, trust_env=False) as client:

        def has_every_node():
            answer = client.get(f"{ROUTE}/preview").json()
            return (answer.get("status"), answer.get("nodes"), answer.get("holders_packed")) == ("fresh", 9, 1)

        wait_until(has_every_node, "the service to know the cluster", ignoring=httpx.TransportError)
        yield client


@pytest.mark.parametrize(
    ("what", "parameters"),
    [
        ("config", [("strategy", "RequestedToCapacityRatio"), ("weight", "cpu=3"), ("weight", "amd.com/gpu=50")]),
        ("manifests", [("registry", "example.org"), ("kubernetes-version", "1.33.2")]),
        ("mutator", [("engine", "policy"), ("namespace", "a"), ("namespace", "b")]),
    ],
)
def test_the_service_and_the_command_generate_the_same(service, dump, what, parameters):
    done = gputally("scheduler", what, "--from", dump, *(f"--{name}={value}" for name, value in parameters))
    answer = service.get(f"{ROUTE}/{what}", params=parameters)
    assert answer.headers["content-type"] == "application/yaml; charset=utf-8"
    # The comments name the request's fields in one, and flags in the other.
    assert re.sub("(?m)^#.*\n", "", answer.text) == re.sub("(?m)^#.*\n", "", done.stdout)
    in_json = service.get(f"{ROUTE}/{what}", params=[*parameters, ("format", "json")]).json()
    assert done.stdout.endswith(in_json["text"])
    for said, note in zip(done.stderr.splitlines(), in_json["notes"], strict=True):
        assert said.startswith(f"gputally: {note.partition('`')[0]}")
        assert not re.search(r"`[a-z_]+(=\w+)?`", said)


def test_the_preview_is_the_same_from_the_service_and_through_the_query_service(service, stack):
    done = gputally("scheduler", "preview", "--url", stack.url, "--json")
    assert json.loads(done.stdout)["groups"] == service.get(f"{ROUTE}/preview").json()["groups"]


def test_placement_is_the_same_from_the_service_its_relay_and_the_command(service, stack, dump):
    flags = ["--resources", "gpu=8, scale=0", "--resources", 'gpu_manufacturer="nvidia"', "--model", "H100"]
    done = gputally("place", "--from", dump, *flags, "--format", "job")
    request = {"resources": {"gpu": 8, "scale": 0, "gpu_manufacturer": "nvidia"}, "model": "H100", "format": "job"}
    for url in ("/v1/placement", f"{stack.url}/v1/placement"):
        answer = service.post(url, json=request).json()
        assert (answer["text"], answer["fits_now"]) == (done.stdout, False)
    assert (done.returncode, "It cannot start now" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("path", "body", "status", "complaint"),
    [
        ("/v1/scheduler/nowhere/config", None, 404, "nowhere"),
        (f"{ROUTE}/config?weight=cpu=0", None, 400, "1 to 100"),
        (f"{ROUTE}/config?strategy=Spread", None, 400, "MostAllocated"),
        (f"{ROUTE}/mutator?namespace=kube-system", None, 400, "system namespace"),
        ("/v1/placement", {"gpus": 99}, 400, "cannot span nodes"),
        ("/v1/placement", {"gpus": 0.5}, 400, "gpus"),
        ("/v1/placement", {"gups": 8}, 400, "gups"),
        ("/v1/placement", {"resources": {"gpu_manufacturer": "acme"}}, 400, "nvidia or amd"),
    ],
)
def test_a_bad_request_is_refused_with_the_reason(service, path, body, status, complaint):
    answer = service.post(path, json=body) if body else service.get(path)
    assert (answer.status_code, complaint in answer.json()["message"]) == (status, True), answer.text


async def test_without_the_query_service_it_is_alive_but_not_ready():
    transport = httpx.ASGITransport(build_app(Settings(port=free_port())))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        statuses = [(await client.get(path)).status_code for path in ("/healthz", "/readyz", "/v1/scheduler/a/config")]
    assert statuses == [200, 503, 503]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["scheduler", "verify", "--yes"], "needs a live cluster"),
        (["place", "--check"], "needs a live cluster"),
        (["place", "--resources", "gpu"], "KEY=VALUE"),
        (["place", "--resources", "gpu=1", "--resources", "gpu=2"], "two values"),
        (["scheduler", "manifests", "--replicas", "0"], "--replicas"),
    ],
)
def test_the_commands_refuse_with_one_line(dump, arguments, complaint):
    done = gputally(*arguments, "--from", dump)
    assert (done.returncode, done.stdout, done.stderr.count("\n"), complaint in done.stderr) == (2, "", 1, True)


def test_the_preview_reads_as_text(dump):
    done = gputally("scheduler", "preview", "--from", dump)
    assert "8 of 9 GPU nodes whole and free now" in done.stdout
    assert "H100 80 GB: 7 free of 8, on 1 node" in done.stdout
