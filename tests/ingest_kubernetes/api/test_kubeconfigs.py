"""Kubeconfigs that kubectl takes, although the official Python client does not."""

import base64
import json
import os
import pty
import select
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gputally.errors import UnreachableError
from gputally_ingest_kubernetes.api.client import connect
from tests.harness.tools import output_of
from tests.ingest_kubernetes.api.test_credentials import VERSION, plugin, spec_of
from tests.ingest_kubernetes.faulty_proxy import write_kubeconfig


class Echo(BaseHTTPRequestHandler):
    """Answers with the credentials that it was given. As a proxy, it tunnels only to `server.target`."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        certified = bool(self.connection.getpeercert())
        self.wfile.write(json.dumps({"token": self.headers["Authorization"], "certified": certified}).encode())

    def do_CONNECT(self):
        allowed = self.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
        self.send_response(200 if allowed else 407)
        self.end_headers()
        if allowed:
            with socket.create_connection(self.server.target) as upstream, suppress(OSError):
                other = {upstream: self.connection, self.connection: upstream}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    def log_message(self, *_):
        pass


@contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A root, an intermediate and a leaf, with no key identifiers."""
    directory = tmp_path_factory.mktemp("pki")
    for name, issuer in (("root", None), ("middle", "root"), ("leaf", "middle")):
        use = "subjectAltName=IP:127.0.0.1" if name == "leaf" else "basicConstraints=critical,CA:true"
        extensions = (use, "subjectKeyIdentifier=none", "authorityKeyIdentifier=none")
        command = "openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        files = ["-subj", f"/CN={name}", "-keyout", directory / f"{name}.key", "-out", directory / f"{name}.crt"]
        signer = ["-CA", directory / f"{issuer}.crt", "-CAkey", directory / f"{issuer}.key"] if issuer else []
        output_of([*command.split(), *files, *signer, *(word for each in extensions for word in ("-addext", each))])
    return directory


@pytest.fixture(scope="module")
def server(pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "leaf.crt", pki / "leaf.key")
    context.load_verify_locations(cadata=(pki / "root.crt").read_text() + (pki / "middle.crt").read_text())
    context.verify_mode = ssl.CERT_OPTIONAL
    with serving(context) as running:
        yield running


@pytest.fixture
def kubeconfig(tmp_path, pki, server):
    def write(user, **cluster):
        address = {
            "server": f"https://127.0.0.1:{server.server_port}",
            "certificate-authority": str(pki / "middle.crt"),
        }
        return write_kubeconfig(tmp_path / "config", address | cluster, user)

    return write


def answer(kubeconfig):
    with connect(spec_of(kubeconfig)) as api:
        return api.get("/")


def issuing(first="", **status):
    credential = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
    return plugin(f"{first}\nprint({credential!r})")


def test_an_intermediate_without_key_identifiers_is_an_authority(kubeconfig, monkeypatch):
    usual = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    assert answer(kubeconfig({"token": "t"}))["token"] == "Bearer t"


def test_an_empty_field_does_not_hide_the_one_beside_it(kubeconfig, pki):
    user = {"client-certificate": str(pki / "leaf.crt"), "client-key": str(pki / "leaf.key"), "client-key-data": ""}
    assert answer(kubeconfig(user, **{"certificate-authority-data": ""}))["certified"]


def test_verification_can_be_turned_off(kubeconfig):
    assert answer(kubeconfig({"token": "t"}, **{"certificate-authority": "", "insecure-skip-tls-verify": True}))[
        "token"
    ]


def test_a_token_file_outranks_a_token(kubeconfig, tmp_path):
    config = kubeconfig({"token": "old", "tokenFile": "token"})
    assert answer(config)["token"] == "Bearer old"
    (tmp_path / "token").write_text("new\n")
    assert answer(config)["token"] == "Bearer new"


def test_a_plugin_may_give_a_null_expiry_or_a_certificate(kubeconfig, pki):
    assert answer(kubeconfig(issuing(token="t", expirationTimestamp=None)))["token"] == "Bearer t"
    pems = {"clientCertificateData": (pki / "leaf.crt").read_text(), "clientKeyData": (pki / "leaf.key").read_text()}
    assert answer(kubeconfig(issuing(token="", **pems))) == {"token": None, "certified": True}


def test_a_proxy_url_is_always_used_and_with_its_password(kubeconfig, server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    with serving() as proxy:
        proxy.target, at = server.server_address, f"127.0.0.1:{proxy.server_port}"
        assert answer(kubeconfig({"token": "t"}, **{"proxy-url": f"http://me:p%40ss@{at}"}))["token"] == "Bearer t"
        with pytest.raises(UnreachableError, match="the proxy answered 407"):
            answer(kubeconfig({"token": "t"}, **{"proxy-url": f"http://me:wrong@{at}"}))


def test_a_plugins_prompt_reaches_the_terminal_while_output_is_piped(kubeconfig):
    config = kubeconfig(issuing("import sys; print('Enter the code ABCD', file=sys.stderr)", token="t"))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "gputally_cli", "status", "--json", "--kubeconfig", config]
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=False)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"Enter the code ABCD" in shown.read(4096)
