"""An outside NATS that demands TLS, a client certificate and a credentials file."""

import json

import pytest

from tests.harness import NatsServer, Stack, gputally
from tests.stack import nats_credentials

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    directory = tmp_path_factory.mktemp("issued")
    nats_credentials.certificates(directory)
    return directory


@pytest.fixture
def server(issued, tmp_path):
    files = {"cert_file": "server.crt", "key_file": "server.key", "ca_file": "ca.crt"}
    tls = {"verify": True, "timeout": 20, **{name: str(issued / file) for name, file in files.items()}}
    config = f"tls: {json.dumps(tls, indent=1)}\n{nats_credentials.operator(issued)}"
    with NatsServer(tmp_path, config=config, suite="sid") as server:
        yield server


def settings(issued, **changes):
    files = {"TLS_CA": "ca.crt", "TLS_CERT": "client.crt", "TLS_KEY": "client.key", "CREDENTIALS": "user.creds"}
    return {f"GPUTALLY_NATS_{name}_FILE": file and issued / file for name, file in (files | changes).items()}


def test_the_whole_stack_works_through_it_and_comes_back_after_its_restart(server, issued, dump):
    with Stack("--from", dump, nats_url=server.url.replace("nats:", "tls:"), env=settings(issued)) as stack:
        stack.wait_for_counts(free=5, allocated=3)
        assert stack.child("nats-server") is None
        server.restart()
        dump.write_text(dump.read_text().replace('"3"', '"7"'))
        stack.wait_for_counts(free=1, allocated=7)
        stack.wait_until(lambda: stack.get("/v1/usage", by="state")["rows"], "history")
        seed = (issued / "user.creds").read_text().splitlines()[-2]
        assert seed not in stack.output


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"TLS_CA": "stranger.crt"}, "nats.tls_ca_file"),
        ({"TLS_CERT": None, "TLS_KEY": None}, "nats.tls_cert_file"),
        ({"CREDENTIALS": "stranger.creds"}, "nats.credentials_file"),
    ],
)
def test_a_wrong_file_is_refused_and_doctor_says_which(server, issued, changes, advice):
    done = gputally("doctor", "--demo", "--json", "--nats-url", server.url, env=settings(issued, **changes))
    [failed] = [check for check in json.loads(done.stdout)["checks"] if not check["ok"]]
    assert (done.returncode, failed["name"]) == (1, "NATS")
    assert advice in failed["remedy"], failed
