"""With `hide_names`, a name planted in each free-text field of both schedulers reaches no outlet."""

import json
import time
from collections import defaultdict
from itertools import islice

import httpx
import nats
import pytest
from click.testing import CliRunner

from gputally.base import utc_now
from gputally.demand import WaitingJob
from gputally.fit import JobShape
from gputally_cli.main import cli
from gputally_core.views.privacy import hide_in_job
from tests.harness import Stack, node, pod
from tests.ingest_htcondor.builders import A, B, C, D, expr, job, slot

NAME = "zelda"
HIDING = {"GPUTALLY_HIDE_NAMES": "true"}


def pool_ads():
    holder = {
        "RemoteOwner": f"{NAME}@x",
        "RemoteUser": f"{NAME}@x",
        "AccountingGroup": f"chem.{NAME}@x",
        "GlobalJobId": f"{NAME}-laptop#1.0#5",
    }
    waiting = {"MyType": "Job", "JobStatus": 1, "RequestGPUs": 64, "ClusterId": 2, "Owner": NAME, "User": f"{NAME}@x"}
    many = ",".join([NAME] * 200)
    ads = [
        slot(host="busy", available=[B, C, D], Start=expr(f'TARGET.Owner != "{NAME}"')),
        job("slot1_1", [A], host="busy", **holder),
        job("slot1_2", [A], host="busy", **holder),
        slot(host="long-start", Start=expr(f'!stringListMember(TARGET.Owner, "{many}")')),
        slot(host="escaped", Start=expr(rf'TARGET.Cmd != "a\"" && TARGET.Owner != "{NAME}"')),
        slot(host="reserved", Start=expr(f'TARGET.Owner == "{NAME}"')),
        slot(host="attribute", Start=expr(f"Allow_{NAME} =?= true")),
        slot(host="unknown", Start=expr(f'userMap("{NAME}", Owner) == "{NAME}"')),
        slot(host="closed", Start=False, PreventJobsReason=f"kept for {NAME}: ask {NAME}"),
        slot(host="drained", State="Drained", DrainReason=f"by {NAME}@x"),
        slot(host="broken", SlotBrokenReason=f"cannot remove /home/{NAME}"),
        slot(host="malformed", Cpus=NAME, State=NAME),
        waiting | {"GlobalJobId": f"{NAME}-laptop#2.0#5", "LastRejMatchReason": f"concurrency limit {NAME} reached"},
    ]
    return [ad | {"LastHeardFrom": int(time.time())} for ad in ads]


def cluster_objects():
    labels = {"user": NAME, "owner": NAME, "app": NAME}
    refusal = {"type": "PodScheduled", "status": "False", "message": f"resourceclaim default/{NAME}-gpu not found"}
    failed = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": NAME}
    items = [
        *(node(name, 4, labels={"owner": NAME}) for name in ("full", "malformed", "refusing")),
        pod(f"{NAME}-train", 5, node="full", labels=labels),
        pod(f"{NAME}-cpu", 0, node="refusing", cpu="60", labels=labels),
        pod(f"{NAME}-bad", 1, node="malformed", cpu=NAME),
        pod(f"{NAME}-waits", 64, labels=labels) | {"status": {"phase": "Pending", "conditions": [refusal]}},
        pod(f"{NAME}-next", 1) | {"status": {"phase": "Pending", "nominatedNodeName": "refusing"}},
        *(pod(f"{NAME}-{number}", 1, node="refusing") | {"status": failed} for number in range(5)),
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


@pytest.fixture
def sources(tmp_path):
    flags = []
    for name, content in (("pool", pool_ads()), ("k8s", cluster_objects())):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
        flags += ["--from", f"{name}={tmp_path / name}.json"]
    return flags


def printed(*arguments, env=None):
    return CliRunner().invoke(cli, [*map(str, arguments)], env=env, catch_exceptions=False).output


def of_commands(flags, env=None):
    names = {ad["Machine"] for ad in pool_ads() if "Machine" in ad} - {"malformed"} | {"full", "refusing"}
    commands = [["status"], ["fit", "--gpus", "64"], *(["explain", name] for name in sorted(names))]
    return {
        " ".join([*command, *form]): printed(*command, *form, *flags, env=env)
        for command in commands
        for form in ([], ["--json"])
    }


def of_routes(url, nodes):
    """Every GET route that the service describes, for every node."""
    found = {}
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        for route, methods in http.get("/openapi.json").json()["paths"].items():
            for source, name in nodes if "get" in methods and route != "/v1/events" else ():
                path = route.format_map(defaultdict(lambda: "2", source=source, node=name))
                found[path] = found.get(path) or http.get(path).text
    return found


def leaks(outlets):
    return {
        outlet: text[max(0, at - 80) : at + 40]
        for outlet, text in outlets.items()
        if (at := text.lower().find(NAME)) >= 0
    }


def test_the_commands_show_the_planted_name_only_if_names_are_not_hidden(sources):
    shown = {command.removesuffix(" --json") for command in leaks(of_commands(sources))}
    assert shown >= {"status", *(f"explain {name}" for name in ("busy", "long-start", "closed", "drained", "full"))}
    assert leaks(of_commands(sources, HIDING)) == {}


@pytest.mark.nats
async def test_no_outlet_of_the_services_has_the_planted_name(sources, tmp_path):
    data, began = tmp_path / "data", utc_now().isoformat()
    with Stack(*sources, data_dir=data, env=HIDING | {"GPUTALLY_NATS_COMPRESS_EVENTS": "false"}) as stack:
        stack.wait_until(lambda: stack.get("/v1/demand")["jobs"] == 3, "the waiting jobs")
        stack.wait_until(lambda: "(hidden)" in str(stack.get("/v1/usage", start=began, by="user")), "history")
        nodes = [(each["source"], each["node"]) for each in stack.get("/v1/nodes")["nodes"]]
        outlets = of_routes(stack.url, nodes) | of_commands(["--url", stack.url])
        outlets |= {f"scheduler {path}": text for path, text in of_routes(stack.scheduler_url, nodes).items()}
        outlets["usage by user"] = str(stack.get("/v1/usage", start=began, by="user,project"))
        for form in ("text", "html", "csv", "json"):
            outlets[f"report {form}"] = printed("report", "--url", stack.url, "--format", form)
        connection = await nats.connect(stack.nats_url)
        try:
            subscription = await connection.subscribe("gputally.v1.>")
            await connection.flush()
            with stack.http.stream("GET", "/v1/events", params={"nodes": "true"}) as events:
                (tmp_path / "next").write_text(json.dumps([ad | {"Memory": 200} for ad in pool_ads()]))
                (tmp_path / "next").rename(tmp_path / "pool.json")
                outlets["events"] = outlets["NATS"] = ""
                for line in islice(events.iter_lines(), 100):
                    outlets["events"] += line
                    if "event: nodes" in outlets["events"] and not line:
                        break
            assert "event: nodes" in outlets["events"]
            while "long-start" not in outlets["NATS"] or subscription.pending_msgs:
                outlets["NATS"] += (await subscription.next_msg(60)).data.decode()
        finally:
            await connection.close()
        assert stack.stop() == 0
        outlets["logs"] = stack.output
    printed("export", tmp_path / "export", "--format", "csv", "--data-dir", data)
    # The data directory has the database, and the streams with every message that NATS keeps.
    files = [path for folder in (data, tmp_path / "export") for path in folder.rglob("*") if path.is_file()]
    outlets |= {str(path): path.read_text("latin-1") for path in files}
    for suffix in (".blk", ".csv"):
        assert any("long-start" in text for outlet, text in outlets.items() if outlet.endswith(suffix))
    assert leaks(outlets) == {}


@pytest.mark.parametrize(
    "reason",
    [
        "no match found",
        "0/3 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, 2 Insufficient nvidia.com/gpu.",
    ],
)
def test_a_schedulers_usual_reasons_stay(reason):
    assert hide_in_job(WaitingJob(id="a", shape=JobShape(), reason=reason)).reason == reason
