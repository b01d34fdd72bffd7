"""The OpenAPI and AsyncAPI documents agree with the code, and with what a running stack does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import nats
import pytest

from gputally_cli.api_documents import documents
from tests.harness import ROOT, Process, Stack, environment, eventually, wait_until

EXAMPLES = os.environ.get("LAB_SCHEMATHESIS_EXAMPLES", "10")
# Walking the edges of every parameter makes thousands of requests, so it is part of the long run only.
PHASES = "fuzzing,coverage" if "LAB_SCHEMATHESIS_EXAMPLES" in os.environ else "fuzzing"


@pytest.fixture(scope="module")
def demo():
    with Stack("--demo") as stack:
        stack.wait_until(lambda: [s["status"] for s in stack.get("/v1/availability")["sources"]] == ["fresh"] * 4)
        yield stack


def test_the_documents_are_those_that_the_models_give():
    outdated = [name for name, text in documents().items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert not outdated, "run `make docs`"


async def test_what_an_anonymous_subscriber_hears_is_what_the_asyncapi_document_says(demo):
    document = json.loads((ROOT / "docs/asyncapi.json").read_text("utf-8"))
    heard = {}
    connection = await nats.connect(demo.nats_url)
    try:
        for name in ("source", "model", "node", "demand"):
            subject = re.sub(r"\{\w+\}", "*", document["channels"][name]["address"])
            await connection.subscribe(subject, cb=keeper(heard, name))
        await eventually(lambda: len(heard) == 4, "a message on each channel")
    finally:
        await connection.close()
    for name, body in heard.items():
        [message] = document["channels"][name]["messages"].values()
        jsonschema.validate(body, {**message["payload"], "components": document["components"]})
        assert set(body) == set(document["components"]["schemas"][message["name"]]["properties"])


def keeper(heard, name):
    async def keep(message):
        heard[name] = json.loads(message.data)

    return keep


def test_the_examples_for_subscribers_run(demo):
    page = (ROOT / "docs/subscribing.md").read_text("utf-8")
    page = page.replace("nats://127.0.0.1:4222", demo.nats_url).replace("http://127.0.0.1:8080", demo.url)
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 3
    for example in examples:
        with Process([sys.executable, "-u", "-c", example], env=environment()) as process:
            wait_until(lambda process=process: "\n" in process.output, "a line of output")
            assert re.search(r"\d+ free", process.output) and "Traceback" not in process.output


@pytest.mark.parametrize("service", ["url", "scheduler_url"])
def test_no_generated_request_gets_a_server_error(demo, service, tmp_path):
    source = demo.get("/v1/availability")["sources"][0]["name"]
    node = demo.get("/v1/nodes", source=source)["nodes"][0]["node"]
    # Generated names never exist, so alone they would reach nothing behind the 404.
    known = f'[parameters]\n"path.source" = {json.dumps(source)}\n"path.node" = {json.dumps(node)}\n'
    (tmp_path / "schemathesis.toml").write_text(known)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{getattr(demo, service)}/openapi.json"),
        *("--checks", "not_a_server_error,response_schema_conformance", "--phases", PHASES, "--mode", "all"),
        *("--max-examples", EXAMPLES, "--seed", "1", "--exclude-path", "/v1/events", "--no-color"),
        *("--suppress-health-check", "all", "--request-timeout", "120", "--generation-database", "none"),
    ]
    hooks = {"SCHEMATHESIS_HOOKS": "tests.query.schemathesis_hooks", "PYTHONPATH": ROOT}
    done = subprocess.run(command, cwd=tmp_path, env=environment(hooks), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout[-8000:]
    selected, tested = (int(re.search(rf"{word}: (\d+)", done.stdout)[1]) for word in ("Selected", "Tested"))
    assert tested == selected > 10, done.stdout[-3000:]
    assert "Traceback" not in demo.output
