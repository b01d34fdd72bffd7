"""`gputally run` while the API server, etcd or the collector hangs or dies.

LAB_ROUNDS=2 pytest tests/faults/schedulers -s    prints the table of docs/faults.md.
"""

import signal
from functools import partial

import psutil
import pytest
import yaml

from tests.faults.faults import Fault
from tests.faults.schedulers.audit import CLUSTER, POOL, ROUNDS, SETTINGS, Audit, chosen, untrue
from tests.faults.schedulers.load import Load
from tests.harness import Cluster, Pool, Stack, wait_until


def server(audit, name) -> psutil.Process:
    if name != "collector":
        return psutil.Process(int((audit.cluster.directory / f"{name}.pid").read_text()))
    [collector] = daemons(audit.pool, "collector")
    return collector


def daemons(pool, *names) -> list[psutil.Process]:
    masters = [psutil.Process(int(file.read_text())) for file in pool.directory.glob("*.pid")]
    return [child for master in masters for child in master.children() if child.name().removeprefix("condor_") in names]


def freeze(name, source, audit):
    process = server(audit, name)
    process.suspend()
    try:
        with audit.out_of_reach(source):
            [other] = {CLUSTER, POOL} - {source}
            assert audit.get("/v1/availability", source=other)["sources"][0]["status"] != "stale"
    finally:
        process.resume()


def restart_apiserver(audit):
    before = server(audit, "apiserver")
    audit.cluster.restart_apiserver()
    assert server(audit, "apiserver") != before


def kill_apiserver(audit):
    server(audit, "apiserver").kill()
    with audit.out_of_reach(CLUSTER):
        pass
    audit.cluster.restart_apiserver()


def kill_collector(audit):
    """Its master starts it again, empty. The machines are told to report, which they would do within five minutes."""
    before = server(audit, "collector")
    before.kill()
    wait_until(lambda: server(audit, "collector") != before, "a new collector", ignoring=(ValueError, psutil.Error))

    def reported():
        for daemon in daemons(audit.pool, "startd", "schedd", "negotiator"):
            daemon.send_signal(signal.SIGHUP)
        slots = sum(slot["SlotType"] == "Partitionable" for slot in audit.pool.slots())
        return slots == 4 and audit.pool.run("condor_status", "-schedd").strip()

    wait_until(reported, "the machines to report", interval=4, ignoring=RuntimeError)


FAULTS = [
    Fault("SIGSTOP of the API server", "unknown", partial(freeze, "apiserver", CLUSTER)),
    Fault("SIGSTOP of the collector", "unknown", partial(freeze, "collector", POOL)),
    Fault("API server restarted at once", "timing", restart_apiserver),
    Fault("`kill -9` of the collector", "timing", kill_collector),
    Fault("API server down past the limit", "unknown", kill_apiserver),
    Fault("SIGSTOP of etcd", "unknown", partial(freeze, "etcd", CLUSTER)),
]


@pytest.mark.real
@pytest.mark.timeout(600 + 600 * ROUNDS)
def test_a_scheduler_that_hangs_or_dies_never_makes_a_count_or_an_hour_wrong(tmp_path):
    (config := tmp_path / "gputally.yaml").write_text(yaml.safe_dump(SETTINGS))
    with Cluster(tmp_path / "cluster") as cluster, Pool() as pool:
        sources = ["--kubeconfig", f"{CLUSTER}={cluster.kubeconfig}", "--collector", f"{POOL}={pool.collector}"]
        with Stack("--config", config, *sources) as stack, Audit(cluster, pool, stack.url, stack.nats_url) as audit:
            audit.endure(chosen(FAULTS, usual=FAULTS[:4]), lambda fault: fault.inflict(audit))
    assert "Traceback" not in stack.output


@pytest.mark.parametrize(
    ("counts", "true"),
    [
        ({"allocated": 2, "free": 4}, True),
        ({"allocated": 3, "reserved": 3}, True),
        ({"unknown": 6}, True),
        ({"allocated": 1, "free": 5}, False),
        ({"free": 5, "unknown": 1}, False),
        ({"allocated": 4, "free": 2}, False),
        ({"allocated": 2, "free": 3}, False),
    ],
)
def test_the_audit_refuses_counts_that_were_not_true_at_the_time(counts, true):
    load = Load()
    load.gpus, load._truth = 6, [(0, 1, 1), (10, 2, 2), (20, 2, 3), (30, 4, 4)]
    none = dict.fromkeys(("free", "reserved", "stranded", "allocated", "backfill", "unavailable"), 0)
    assert (untrue(none | counts, load, 15, 25) is None) == true
