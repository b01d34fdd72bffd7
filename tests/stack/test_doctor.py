"""`gputally doctor` finds each fault, and says how to mend it."""

import json
import os
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from gputally_cli.doctor import broker, machine
from gputally_runtime.settings.loading import load_settings
from tests.harness import Process, Stack, free_port, gputally, is_listening, tool


def doctor(*arguments, env=None):
    """The exit status, and the checks by name."""
    done = gputally("doctor", "--json", *arguments, env=env)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert all(check["ok"] or check["remedy"] for check in checks.values())
    return done.returncode, checks


def failed(checks):
    return [name for name, check in checks.items() if not check["ok"]]


def test_a_running_stack_passes_from_inside_and_outside_until_accounting_stops(dump):
    with Stack("--from", f"prod={dump}") as stack:
        stack.wait_for_counts(free=5)
        status, checks = doctor("--from", dump, "--nats-port", stack.nats_port, "--data-dir", stack.data_dir)
        assert (status, failed(checks)) == (0, [])
        assert {"NATS", "JetStream", "clock against NATS", "disk", "database", "clock"} <= checks.keys()
        status, checks = doctor("--url", stack.url)
        assert (status, checks["prod"]["detail"]) == (0, "fresh")

        accounting = stack.child("accounting")
        stack.process.signal(signal.SIGSTOP)
        accounting.kill()
        status, checks = doctor("--url", stack.url)
        assert (status, failed(checks)[0]) == (1, "history")


def test_every_fault_is_reported_in_one_go(tmp_path):
    (tmp_path / "gputally.duckdb").write_bytes(b"not a database" * 1000)
    os.utime(tmp_path / "gputally.duckdb", (time.time() + 86400,) * 2)
    env = {"GPUTALLY_HTTP_HOST": "0.0.0.0", "GPUTALLY_NATS_MAX_INVENTORY_BYTES": 2**60}
    done = gputally("doctor", "--nats-port", free_port(), "--data-dir", tmp_path, env=env)
    faults = [line.split(":")[0].removeprefix("FAIL  ") for line in done.stdout.splitlines() if line.startswith("FAIL")]
    assert (done.returncode, faults) == (1, ["sources", "disk", "database", "clock", "HTTP"])
    assert done.stderr == "gputally: 5 of 7 checks failed\n"


def test_a_nats_without_jetstream_fails():
    port = free_port()
    with Process([tool("nats-server"), "--addr", "127.0.0.1", "--port", port]) as server:
        server.wait_until(lambda: is_listening(port))
        server_check, jetstream = broker.check_nats(load_settings(flags={"nats.port": port}))
    assert (server_check.ok, jetstream.ok) == (True, False)
    assert "--jetstream" in jetstream.remedy


@pytest.mark.parametrize(("seconds", "detail"), [(-90, "90 s ahead"), (130, "100 s behind"), (20, "within 5 s")])
def test_a_slow_answer_is_not_taken_for_a_skewed_clock(seconds, detail):
    asked = datetime(2030, 1, 1, tzinfo=UTC)
    check = machine.compare_clock("NATS", asked + timedelta(seconds=seconds), asked, asked + timedelta(seconds=30))
    assert detail in check.detail
    assert check.ok == detail.startswith("within")


@pytest.mark.real
def test_real_sources_pass_and_an_account_without_rights_is_told_which(cluster, pool, tmp_path):
    cluster.kubectl("create", "serviceaccount", "without-rights")
    sources = ["--kubeconfig", cluster.kubeconfig, "--collector", f"pool={pool.collector}"]
    sources += ["--kubeconfig", f"weak={cluster.kubeconfig_for('without-rights')}"]
    status, checks = doctor(*sources, "--nats-port", free_port(), "--data-dir", tmp_path)
    assert status == 1
    assert {name.partition(":")[0] for name in failed(checks)} == {"weak"}
    assert "--resource=pods" in checks["weak: pods"]["remedy"]
    assert {"lab", "pool"} <= {name.partition(":")[0] for name in checks}


@pytest.mark.parametrize(
    ("user", "checked"),
    [("ingest-kubernetes", {"prod"}), ("accounting", {"disk"}), ("query", set()), ("other", {"prod", "disk"})],
)
def test_in_a_services_container_only_what_that_service_uses_is_checked(user, checked, dump, tmp_path):
    sources = json.dumps([{"name": "prod", "type": "kubernetes", "files": [str(dump)]}])
    env = {"GPUTALLY_NATS_USER": user, "GPUTALLY_SOURCES": sources, "GPUTALLY_HEALTH_PORT": free_port()}
    _, checks = doctor("--nats-port", free_port(), "--data-dir", tmp_path, env=env)
    assert {name.partition(":")[0] for name in checks} & {"prod", "disk"} == checked
