"""`gputally run`, as a user starts and stops it."""

import json
import os
import signal
import socket
import stat

import httpx
import psutil
import pytest

from gputally_stack import data_directory
from tests.harness import Stack, free_port, gputally, is_listening, wait_until
from tests.harness.process import living

CHILDREN = ("nats-server", "accounting", "ingest-kubernetes", "query", "scheduler-config")
AWKWARD_NAME = "arn:aws:eks:eu/my cluster"


@pytest.fixture(scope="module")
def stack(dump, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("run") / 'my "data" $HOME'
    with Stack("--from", f"{AWKWARD_NAME}={dump}", data_dir=data_dir) as stack:
        stack.wait_for_counts(AWKWARD_NAME, free=5, allocated=3)
        yield stack


def refusal(data_dir, *arguments, env=None):
    """The one line with which `run` refuses to start."""
    ports = ["--port", free_port(), "--scheduler-port", free_port(), "--nats-port", free_port()]
    done = gputally("run", "--data-dir", data_dir, *ports, *arguments, env=env)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    return line


def test_it_prints_urls_that_answer(stack):
    for url in (f"{stack.url}/", f"{stack.url}/v1/availability", f"{stack.scheduler_url}/openapi.json"):
        assert url in stack.output
        assert httpx.get(url, trust_env=False).status_code == 200
    assert stack.nats_url in stack.output


def test_each_service_is_one_process_and_listens_only_on_loopback(stack):
    assert {child.pid for child in stack.process.family()} == {stack.child(name).pid for name in CHILDREN}
    for name in CHILDREN:
        listening = [each for each in stack.child(name).net_connections() if each.status == psutil.CONN_LISTEN]
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"], name


def test_each_service_has_a_password_of_its_own_that_other_accounts_cannot_read(stack):
    users = ("accounting", "ingest-kubernetes", "query")
    passwords = {stack.child(name).environ()["GPUTALLY_NATS_PASSWORD"] for name in users}
    assert len(passwords) == len(users)
    assert "GPUTALLY_NATS_PASSWORD" not in stack.child("scheduler-config").environ()
    shown = stack.output + "".join(" ".join(child.cmdline()) for child in stack.process.family())
    assert not [password for password in passwords if password in shown]
    for file in (stack.data_dir / "nats/nats.conf", *stack.data_dir.glob("nats/users/*/password")):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_the_services_need_nothing_that_their_nats_users_lack(stack):
    stack.wait_until(lambda: stack.get("/v1/usage", by="state")["rows"], "history")
    assert "violation" not in stack.output.lower()


def test_a_data_directory_in_use_is_named_with_its_user(stack):
    line = refusal(stack.data_dir)
    assert f"{stack.data_dir} is in use" in line
    assert f"process {stack.process.pid}" in line


def test_the_demo_is_refused_a_directory_of_real_history(tmp_path):
    (tmp_path / "nats").mkdir()
    assert "is for real sources" in refusal(tmp_path, "--demo")
    assert not data_directory.is_demo(tmp_path)


def test_real_sources_are_refused_the_demos_directory(tmp_path, dump):
    data_directory.prepare(tmp_path, demo=True)
    assert "holds the demo's simulated history" in refusal(tmp_path, "--from", dump)


def test_every_child_that_dies_is_started_again_even_with_the_nats_folder_gone(stack, dump):
    killed = {name: stack.child(name) for name in CHILDREN}
    (stack.data_dir / "nats").rename(stack.data_dir / "wiped")
    for child in killed.values():
        child.kill()
    stack.wait_until(lambda: all(stack.child(name) not in (None, old) for name, old in killed.items()), "new children")
    dump.write_text(dump.read_text().replace('"3"', '"7"'))
    try:
        stack.wait_for_counts(free=1, allocated=7)
    finally:
        dump.write_text(dump.read_text().replace('"7"', '"3"'))
    assert "accounting was ended by signal 9; starting it again" in stack.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stack_without_sources_starts_and_leaves_nothing_behind(number):
    with Stack() as stack:
        assert stack.get("/v1/availability")["sources"] == []
        assert stack.get("/v1/fit", gpus=1)["verdict"] == "unknown"
        assert "Ctrl-C" not in stack.output, "it has no terminal"
        family = stack.process.family()
        try:
            os.killpg(stack.process.pid, number)
            assert stack.process.wait() == (0 if number == signal.SIGINT else -number)
            wait_until(lambda: not living(family), "every child to end", timeout=30)
        finally:
            for child in living(family):
                child.kill()
        assert not any(map(is_listening, (stack.port, stack.scheduler_port, stack.nats_port)))
        assert "Traceback" not in stack.output
        assert " warning " not in stack.output


def test_a_dump_from_a_pipe_reaches_ingest(dump, tmp_path):
    stack = Stack(data_dir=tmp_path)
    stack.command = ["bash", "-c", 'exec "${@:2}" --from - < <(cat "$1")', "-", dump, *stack.command]
    with stack:
        stack.wait_for_counts("kubernetes", free=5)
        assert stack.stop() == 0


@pytest.mark.parametrize("flag", ["--port", "--scheduler-port", "--nats-port"])
def test_a_port_that_is_taken_is_named(flag, tmp_path):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        port = taken.getsockname()[1]
        assert refusal(tmp_path, flag, port).endswith(f"port {port} is taken on 127.0.0.1; choose another with {flag}")


def test_one_port_cannot_serve_twice(tmp_path):
    port = free_port()
    assert "both --port and --nats-port" in refusal(tmp_path, "--port", port, "--nats-port", port)


def test_a_missing_kubeconfig_is_named(tmp_path):
    assert "/no/such/kubeconfig" in refusal(tmp_path, "--kubeconfig", "/no/such/kubeconfig")
    sources = json.dumps([{"name": "prod", "kubeconfig": "/no/such/kubeconfig"}])
    assert "/no/such/kubeconfig" in refusal(tmp_path, env={"GPUTALLY_SOURCES": sources})


def test_a_kubeconfig_that_cannot_be_looked_for_is_named(tmp_path):
    """As in a folder that only root may enter. Root itself cannot be kept out, so the name is too long instead."""
    sources = json.dumps([{"name": "prod", "kubeconfig": "/" + "k" * 300}])
    assert "cannot read the kubeconfig" in refusal(tmp_path, env={"GPUTALLY_SOURCES": sources})


def test_a_data_directory_that_is_a_file_is_named(dump):
    assert refusal(dump).endswith(f"cannot use the data directory {dump}: it is not a directory")


def test_it_does_not_leave_loopback_unprotected(tmp_path):
    assert "http.token" in refusal(tmp_path, env={"GPUTALLY_HTTP_HOST": "0.0.0.0"})


def test_a_corrupt_database_stops_the_stack_and_is_left_alone(tmp_path):
    database = tmp_path / "gputally.duckdb"
    database.write_bytes(b"not a database" * 1000)
    with (
        pytest.raises(ChildProcessError, match=r"(?s)exited 2 .*is corrupt.*because accounting"),
        Stack(data_dir=tmp_path),
    ):
        pass
    assert database.read_bytes() == b"not a database" * 1000
