"""The image, and the demo in containers from a fresh clone."""

import asyncio
import json
import re
import secrets
from datetime import UTC, datetime, timedelta

import httpx
import nats
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.containers.compose import DEMO, IMAGE, Project
from tests.docs.pages import blocks
from tests.harness import ROOT, tool, wait_until

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def composed(engine, tmp_path_factory):
    """Compose builds the image itself, under a new tag. It only borrows the pip settings that `make images` found."""
    tag = f"test-{secrets.token_hex(4)}"
    with Project(engine, tmp_path_factory.mktemp("demo"), [*DEMO, "pip.json"], tag) as project:
        build = {"context": ".", "args": {"BUILD_IMAGE": "gputally-build"}}
        (project.folder / "pip.json").write_text(json.dumps({"services": {"passwords": {"build": build}}}))
        start(project)
        project.callback(engine.images.remove, f"gputally:{tag}", noprune=True)
        yield project


@pytest.fixture
def demo(composed):
    yield composed
    composed.print_logs()


def start(project):
    def fresh():
        return [source["status"] != "stale" for source in project.get("/v1/availability")["sources"]] == [True] * 4

    project.compose.start()
    wait_until(fresh, "four sources", interval=0.3, ignoring=httpx.HTTPError)


def test_the_image_holds_no_pip_settings_or_certificates_of_this_machine(engine):
    def files(image):
        found = "import pathlib; print(*(p for d in ('/etc', '/root') for p in pathlib.Path(d).rglob('pip*')))"
        return engine.containers.run(image, ["-c", found], entrypoint="python", user=0, remove=True).split()

    assert b"/etc/pip.conf" in files("gputally-build")
    assert files(IMAGE) == []
    image = engine.images.get(IMAGE)
    base = engine.images.get(re.search(r"^FROM (python:.*)", (ROOT / "Dockerfile").read_text(), re.M)[1])
    layers = image.attrs["RootFS"]["Layers"]
    assert engine.images.get("gputally-build").attrs["RootFS"]["Layers"][-1] not in layers
    assert layers[: len(base.attrs["RootFS"]["Layers"])] == base.attrs["RootFS"]["Layers"]
    assert not [variable for variable in image.attrs["Config"]["Env"] if re.match("PIP_|SSL_|.*_PROXY", variable, re.I)]


def test_the_dashboard_draws_the_site_and_scheduler_config_answers_through_it(demo):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=tool("chromium")) as browser:
        page, failures = browser.new_page(), []
        page.on("pageerror", failures.append)
        page.on("response", lambda response: response.ok or failures.append(response.url))
        page.goto(demo.url)
        expect(page.locator("body")).to_contain_text("H100", timeout=90_000)
        assert failures == []
    assert "kind: Pod" in demo.http.post("/v1/placement", json={"gpus": 1, "format": "pod"}).raise_for_status().text
    assert demo.http.get("/v1/availability", headers={"Host": "gpus.example.org"}).status_code == 403


async def test_a_plain_subscriber_needs_no_credentials(demo):
    async with await nats.connect(demo.nats_url) as connection:
        subscription = await connection.subscribe("gputally.v1.availability.>")
        async with asyncio.timeout(90):
            async for message in subscription.messages:
                if (body := json.loads(message.data)).get("status") == "fresh":
                    break
    assert sum(group["total"] for group in body["groups"]) > 0


def test_the_backup_commands_of_the_docs_bring_a_copy_out(demo):
    [block] = [code for code in blocks(ROOT / "docs/operations.md", "sh") if "docker compose cp" in code]
    demo.shell("\n".join(line for line in block.splitlines() if line.startswith("docker")))
    assert b"DUCK" in (demo.folder / "backup.duckdb").read_bytes()[:16]


def test_history_is_kept_across_down_and_up(demo):
    """The simulated past could be written again, so the proof is the time that this stack itself watched."""

    def usage(start, end):
        return demo.get("/v1/usage", start=start.isoformat(), end=end.isoformat(), by="state")["rows"]

    def heard_since(moment):
        sources = demo.get("/v1/availability")["sources"]
        return all(datetime.fromisoformat(source["last_heartbeat"]) > moment for source in sources)

    end = datetime.now(UTC).replace(microsecond=0)
    wait_until(lambda: heard_since(end), "a heartbeat of each source", interval=0.3)
    periods = [(end - length, end) for length in (timedelta(minutes=5), timedelta(days=7))]
    before = [usage(*period) for period in periods]
    assert all("allocated" in {row["state"] for row in rows} for rows in before)
    marker = demo.container("accounting").exec_run(["stat", "-c", "%i %W", "/data/gputally.duckdb"]).output

    demo.shell("docker compose down")
    assert demo.containers() == []
    start(demo)
    assert demo.container("accounting").exec_run(["stat", "-c", "%i %W", "/data/gputally.duckdb"]).output == marker
    assert [usage(*period) for period in periods] == before
    assert not re.findall(".*(?:Traceback|[Vv]iolation|is not a setting).*", demo.logs())
