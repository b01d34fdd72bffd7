"""A release runs and is killed. Today's stack then takes over its data directory, and serves its client."""

import json
import re
import shutil
import signal
from types import SimpleNamespace

import duckdb
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gputally.base import utc_now
from tests.accounting.history.sampled_files import Machine, poll_of, write
from tests.accounting.history.sites import at
from tests.harness import ROOT, Process, Stack, gputally, node, pod

BEFORE, AFTER = {"free": 5, "allocated": 3}, {"free": 1, "allocated": 7}
OFTEN = {"GPUTALLY_DUMPS_CHECK_SECONDS": "0.2"}

CLIENT = """
import asyncio, json, sys
import gputally, nats
from gputally import availability, demand, history, reader, report, subjects

url, nats_url = sys.argv[1:]
client = gputally.HttpClient(url)

def free(answer):
    return sum(group.free for group in answer.groups if group.source == "k8s")

async def kept_messages():
    connection = await nats.connect(nats_url)
    kinds = {
        subjects.source("k8s"): availability.SourceSnapshot,
        subjects.source("pool"): availability.SourceSnapshot,
        subjects.model(client.availability(source="k8s").groups[0].model, "k8s"): availability.ModelSnapshot,
        subjects.demand("k8s"): demand.DemandSnapshot,
        **{subjects.node(n.source, n.node): availability.NodeSnapshot for n in reader.all_nodes(client)},
    }
    for subject, kind in kinds.items():
        message = await connection.jetstream().get_last_msg(subjects.AVAILABILITY_STREAM, subject)
        kind.model_validate_json(message.data)
    await connection.close()

asyncio.run(kept_messages())
client.findings()
client.read(history.History, "/v1/history", {"start": "2026-03-07", "end": "2026-03-08"})
client.read(report.Report, "/v1/report", {"start": "2026-03-07", "end": "2026-03-08"})
try:
    client.node("k8s", "no-such-node")
except gputally.NotFoundError:
    print(json.dumps({
        "free": [free(client.availability()), *(free(asyncio.run(gputally.current(u))) for u in (url, nats_url))],
        "fits": [client.fit(gputally.JobShape(gpus=gpus), source="k8s").verdict for gpus in (1, 2)],
        "node": free(client.node("k8s", "node-a")),
        "waiting": client.demand(source="k8s").jobs,
        "hours": sum(r.gpu_hours for r in client.read(history.Usage, "/v1/usage", {"source": "old"}).rows),
    }))
"""


def save_cluster(path, *pods):
    items = [node("node-a"), pod("first", 3, node="node-a"), pod("waiting", 8), *pods]
    path.with_suffix(".new").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    path.with_suffix(".new").rename(path)


def hours(stack, start, end, by="source,node,state"):
    rows = stack.get("/v1/usage", start=start.isoformat(), end=end.isoformat(), by=by)["rows"]
    return {tuple(row.get(key) for key in by.split(",")): row["gpu_hours"] for row in rows if row["gpu_hours"]}


def metrics(stack):
    """Of every service: each metric with its type, and each series with its labels."""
    ports = dict(re.findall(r"([\w-]+) on port (\d+)", stack.output))
    found = set()
    for service, port in {**ports, "query": stack.port, "scheduler-config": stack.scheduler_port}.items():
        for route in ("healthz", "readyz", "metrics"):
            page = httpx.get(f"http://127.0.0.1:{port}/{route}", trust_env=False, timeout=60).raise_for_status()
        for family in text_string_to_metric_families(page.text):
            # These have a series only after an error.
            samples = [] if "errors" in family.name else family.samples
            if family.name.startswith("gputally_") and not family.name.endswith("_created"):
                found.add((service, family.name, family.type))
                found.update((service, sample.name, label) for sample in samples for label in sample.labels)
    return found


def wait_for_heartbeat(stack, after: bytes):
    """Until the stream's file has one more heartbeat of the cluster, behind the text `after`."""

    def count():
        stored = b"".join(path.read_bytes() for path in sorted(stack.data_dir.glob("nats/**/*INVENTORY/msgs/*.blk")))
        return stored.partition(after)[2].count(b"inventory.k8s.heartbeat")

    seen = count()
    stack.wait_until(lambda: count() > seen, "a heartbeat in the stream")
    return utc_now()


@pytest.fixture(scope="module")
def left(release, tmp_path_factory):
    """What the release left behind, and what it answered."""
    folder = tmp_path_factory.mktemp("upgrade")
    left = SimpleNamespace(data=folder / "data", backup=folder / "backup.duckdb")
    # A copy, since a dump that was saved long ago is stale.
    cluster, pool = folder / "cluster.json", shutil.copy(ROOT / "tests/cases/htcondor/overlap-vacating.json", folder)
    left.sources = ["--from", f"k8s={cluster}", "--from", f"pool={pool}"]
    save_cluster(cluster)
    rows = [row for n in range(8) for row in poll_of(Machine("m"), at(n / 4), ["cy", "~bob", None])]
    samples = write(folder / "samples.parquet", rows)
    done = release.gputally("import", "--data-dir", left.data, "--source", "old", "--timezone", "UTC", samples)
    assert done.returncode == 0, done.stderr
    with Stack(*left.sources, data_dir=left.data, env=OFTEN, executable=release.executable) as stack:
        stack.wait_for_counts("k8s", **BEFORE)
        stack.wait_until(lambda: stack.total("allocated", source="pool"), "the pool")
        left.recorded = at(0), wait_for_heartbeat(stack, b"first")
        assert release.gputally("backup", "--data-dir", left.data, left.backup).returncode == 0
        left.hours = {by: hours(stack, *left.recorded, by) for by in ("source,node,state", "source,user")}
        left.metrics = metrics(stack)
        stack.child("accounting").send_signal(signal.SIGSTOP)
        save_cluster(cluster, pod("second", 4, node="node-a"))
        left.unread = wait_for_heartbeat(stack, b"second"), wait_for_heartbeat(stack, b"second")
        # After its last heartbeat, nothing vouches for the source.
        wait_for_heartbeat(stack, b"second")
        stack.stop(signal.SIGKILL)
    return left


@pytest.fixture(scope="module")
def stack(left):
    with Stack(*left.sources, data_dir=left.data) as stack:
        stack.wait_for_counts("k8s", **AFTER)
        stack.wait_until(lambda: stack.total("allocated", source="pool"), "the pool")
        yield stack


def test_its_data_directory_gives_the_same_hours(left, stack):
    assert {source for source, *_ in left.hours["source,user"]} == {"old", "k8s", "pool"}
    assert {by: hours(stack, *left.recorded, by) for by in left.hours} == left.hours


def test_the_events_that_it_left_in_the_stream_are_counted(left, stack):
    start, end = left.unread
    truth = {("k8s", state): count * (end - start).total_seconds() / 3600 for state, count in AFTER.items()}
    counted = {key: amount for key, amount in hours(stack, start, end, "source,state").items() if "k8s" in key}
    assert counted == pytest.approx(truth, abs=2e-6)


def test_its_backup_is_restored_and_exports_the_same_tables(release, left, tmp_path):
    for name, run in (("then", release.gputally), ("now", gputally)):
        data, end = ("--data-dir", tmp_path / name / "data"), left.recorded[1].isoformat()
        for done in (run("restore", *data, left.backup), run("export", *data, tmp_path / name, "--end", end)):
            assert done.returncode == 0, done.stderr
    with duckdb.connect() as connection:
        for table in (tmp_path / "then").glob("*.parquet"):
            then, now = (connection.read_parquet(str(tmp_path / name / table.name)) for name in ("then", "now"))
            now = now.select(*map(duckdb.ColumnExpression, then.columns))
            assert (len(now), len(then.except_(now))) == (len(then), 0), table.name
        states = connection.read_parquet(str(tmp_path / "now/state_intervals.parquet"))
        exported = {row[:3]: row[3] for row in states.aggregate("source, node, state, sum(gpu_hours)").fetchall()}
    assert exported == pytest.approx(left.hours["source,node,state"], abs=2e-6)


def test_its_client_reads_over_http_and_nats(release, stack):
    answers = json.loads(release.python(CLIENT, stack.url, stack.nats_url))
    assert answers == {"free": [1, 1, 1], "fits": ["yes", "no"], "node": 1, "waiting": 1, "hours": 6}


@pytest.mark.parametrize(
    ("words", "status", "printed"),
    [
        ("status", 0, "pool"),
        ("fit --source k8s --gpus 1", 0, "node-a"),
        ("fit --source k8s --gpus 2", 1, "No"),
        ("explain node-a", 0, "second"),
        ("place --source k8s --gpus 1", 0, "nvidia.com/gpu"),
        ("report --source old --by user --format csv", 0, "whole,cy,2.0"),
        ("doctor", 0, "history: works"),
    ],
)
def test_its_command_asks_the_query_service(release, stack, words, status, printed):
    done = release.gputally(*words.split(), "--url", stack.url)
    assert (done.returncode, printed in done.stdout) == (status, True), done.stdout + done.stderr


def test_its_command_watches_nats(release, stack):
    with Process([release.executable, "watch", "--nats-url", stack.nats_url], env=release.env) as watch:
        watch.wait_until(lambda: "k8s" in watch.output and "pool" in watch.output, "both sources")


def test_no_metric_label_or_probe_has_gone(left, stack):
    assert {service for service, *_ in left.metrics} >= {"accounting", "ingest-htcondor", "query", "scheduler-config"}
    assert sorted(left.metrics - metrics(stack)) == []
