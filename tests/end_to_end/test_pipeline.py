"""`gputally run` on a real control plane and a real pool, as a subscriber, a caller and a researcher see it."""

import json
import shutil
from collections import Counter
from datetime import datetime

import duckdb
import nats
import pytest

from gputally.base import STATES, utc_now
from tests.harness import Stack, eventually, gputally, node, pod

IDLE = {"k8s": {"free": 8}, "pool": {"free": 2, "reserved": 4, "backfill_available": 6}}
BUSY = {
    "k8s": {"free": 5, "allocated": 3},
    "pool": {"free": 1, "backfill": 1, "reserved": 2, "allocated": 2, "backfill_available": 3},
}


def counts(groups):
    sums = {}
    for group in groups:
        sums.setdefault(group["source"], Counter()).update({s: group[s] for s in (*STATES, "backfill_available")})
    return {source: dict(+counted) for source, counted in sums.items()}


def status(*flags):
    return counts(json.loads(gputally("status", "--json", *flags).stdout)["groups"])


def hours(stack, start, end):
    rows = stack.get("/v1/usage", start=start.isoformat(), end=end.isoformat(), by="source,state")["rows"]
    return {(row["source"], row["state"]): row["gpu_hours"] for row in rows if row["gpu_hours"]}


def last_heard(stack):
    return min(datetime.fromisoformat(source["last_heartbeat"]) for source in stack.get("/v1/availability")["sources"])


async def test_a_pod_and_two_jobs_reach_every_outlet_and_outlast_a_restart(cluster, pool, tmp_path):
    cluster.create(node("node-a"))
    sources = ["--kubeconfig", f"k8s={cluster.kubeconfig}", "--collector", f"pool={pool.collector}"]
    heard = {}

    async def hear(message):
        snapshot = json.loads(message.data)
        heard.update(counts(snapshot["groups"]))

    with Stack(*sources, data_dir=tmp_path) as stack:
        subscriber = await nats.connect(stack.nats_url)
        try:
            await subscriber.subscribe("gputally.v1.availability.source.*", cb=hear)
            await eventually(lambda: heard == IDLE, "the idle counts on NATS")
            cluster.create(pod("train", 3))
            pool.submit(2, machine="gpu01", project="projA")
            pool.submit(machine="gpu02", backfill=True)
            await eventually(lambda: heard == BUSY, "the busy counts on NATS", timeout=180)
        finally:
            await subscriber.close()
        stack.wait_until(lambda: counts(stack.get("/v1/availability")["groups"]) == BUSY, "the busy counts over HTTP")
        start = utc_now()
        assert status("--url", stack.url) == status(*sources) == BUSY
        end = utc_now()
        length = (end - start).total_seconds() / 3600
        truth = {(name, s): count * length for name, own in BUSY.items() for s, count in own.items() if s in STATES}
        stack.wait_until(lambda: hours(stack, start, end) == pytest.approx(truth, abs=1e-5), "the hours")
        # A restart may turn the time after the last heartbeat unknown.
        stack.wait_until(lambda: last_heard(stack) > end, "a heartbeat of each source")
        assert stack.stop() == 0

        with duckdb.connect(next(tmp_path.rglob("*.duckdb")), read_only=True) as database:
            held = database.sql(
                """SELECT source, state, project, sum(units) FROM (
                       SELECT DISTINCT source, state, project, holder, device, units
                       FROM (FROM open_holder UNION ALL BY NAME FROM holder_intervals)
                   ) GROUP BY ALL ORDER BY ALL"""
            ).fetchall()
        assert held == [
            ("k8s", "allocated", "default", 3),
            ("pool", "allocated", "projA", 2),
            ("pool", "backfill", None, 1),
        ]

        shutil.rmtree(tmp_path / "nats" / "jetstream")
        stack.start()
        assert stack.wait_until(lambda: hours(stack, start, end), "history") == pytest.approx(truth, abs=1e-5)
        stack.wait_until(lambda: counts(stack.get("/v1/availability")["groups"]) == BUSY, "the same counts again")
