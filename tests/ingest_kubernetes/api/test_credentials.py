"""Kubeconfigs, credential plugins, and what is said when they fail."""

import base64
import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from gputally.errors import GputallyError, InputError
from gputally_ingest_kubernetes.api.client import ApiError, connect
from gputally_ingest_kubernetes.reading import context_name, default_source
from gputally_runtime.settings import SourceSpec
from tests.harness import free_port, gputally, node, pod, wait_until
from tests.ingest_kubernetes.faulty_proxy import write_kubeconfig

SECRET = "hunter2-secret"
VERSION = "client.authentication.k8s.io/v1"


def spec_of(kubeconfig):
    return SourceSpec(name="lab", type="kubernetes", kubeconfig=str(kubeconfig))


def plugin(script):
    return {"exec": {"apiVersion": VERSION, "command": sys.executable, "args": ["-c", script]}}


def printing(file):
    return plugin(f"print(open({str(file)!r}).read())")


def issue(file, token, lasts=3600):
    expiry = (datetime.now(UTC) + timedelta(seconds=lasts)).strftime("%Y-%m-%dT%H:%M:%SZ")
    status = {"token": token, "expirationTimestamp": expiry}
    file.write_text(json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}))


def address_of(cluster):
    authority = base64.b64encode((cluster.directory / "tls.crt").read_bytes()).decode()
    return {"server": cluster.server, "certificate-authority-data": authority}


@pytest.mark.parametrize(
    ("user", "said"),
    [
        ({"token": SECRET}, "connection refused"),
        ({"token": f"{SECRET}\nX: y"}, "cannot reach"),
        ({"tokenFile": "missing"}, "missing"),
        ({"token": SECRET, "client-certificate": "missing.crt"}, "missing.crt does not exist"),
        ({"auth-provider": {"name": "oidc", "config": [SECRET]}}, "cannot "),
        ({"exec": {"apiVersion": VERSION, "command": "no-such-plugin"}}, "no-such-plugin is not installed"),
        (plugin(f"import sys; sys.exit({SECRET!r})"), "exited with status 1"),
        (plugin(f"print({SECRET!r})"), "printed no valid ExecCredential"),
        (plugin("import time; time.sleep(600)"), "did not finish"),
    ],
)
def test_a_failure_is_one_clear_line_without_the_secret(tmp_path, user, said):
    kubeconfig = write_kubeconfig(tmp_path / "config", {"server": f"https://me:{SECRET}@127.0.0.1:{free_port()}"}, user)
    limit = "1" if said == "did not finish" else "60"
    done = gputally("status", "--kubeconfig", kubeconfig, env={"GPUTALLY_KUBERNETES_TIMEOUT_SECONDS": limit})
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert said in done.stderr
    assert SECRET not in done.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "No such file"),
        (f"users: [{{token: {SECRET}", "not valid YAML"),
        ('{"kind": "List", "items": []}', "--from"),
        ("contexts: [{name: a}]", "no current context; it has a"),
        ("current-context: b\ncontexts: 7", "no context 'b'"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: c}}]", "no server"),
    ],
)
def test_a_bad_kubeconfig_is_named(tmp_path, text, said):
    path = tmp_path / "config"
    if text:
        path.write_text(text)
    with pytest.raises(InputError, match=said) as caught:
        context_name(str(path))
    assert str(path) in str(caught.value)
    assert SECRET not in str(caught.value)


def test_the_default_source_is_the_first_current_context_as_for_kubectl(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/missing:{tmp_path}/first:{tmp_path}/second")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert default_source() is None
    (tmp_path / "first").write_text("current-context: arn:aws:eks:x/prod")
    (tmp_path / "second").write_text("current-context: other")
    assert (default_source().name, default_source().context) == ("arn:aws:eks:x/prod",) * 2


def test_a_refused_token_makes_the_plugin_run_again(cluster, tmp_path):
    issue(tmp_path / "token", "expired")
    kubeconfig = write_kubeconfig(tmp_path / "config", address_of(cluster), printing(tmp_path / "token"))
    with connect(spec_of(kubeconfig)) as api:
        with pytest.raises(ApiError, match="refused the credentials"):
            api.get("/api/v1/nodes")
        issue(tmp_path / "token", cluster.token)
        assert api.get("/api/v1/nodes")["kind"] == "NodeList"


def test_a_token_is_renewed_before_it_expires(cluster, account, tmp_path):
    powerless = json.loads(account([]).read_text())["users"][0]["user"]["token"]
    issue(tmp_path / "token", powerless, lasts=20)
    kubeconfig = write_kubeconfig(tmp_path / "config", address_of(cluster), printing(tmp_path / "token"))
    with connect(spec_of(kubeconfig)) as api:
        issue(tmp_path / "token", cluster.token)
        assert wait_until(lambda: api.get("/api/v1/nodes"), ignoring=ApiError)["kind"] == "NodeList"


def test_a_pods_own_service_account_is_used(cluster, tmp_path, monkeypatch):
    from kubernetes.config import incluster_config

    (tmp_path / "token").write_text(cluster.token)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.directory / "tls.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.server.rpartition(":")[2])
    with connect(SourceSpec(name="here", type="kubernetes", in_cluster=True)) as api:
        assert api.get("/api/v1/nodes")["kind"] == "NodeList"


def test_an_untrusted_certificate_and_impersonation_are_heeded(cluster, tmp_path):
    untrusted = write_kubeconfig(tmp_path / "a", {"server": cluster.server}, {"token": cluster.token})
    nobody = write_kubeconfig(tmp_path / "b", address_of(cluster), {"token": cluster.token, "as": "nobody"})
    for kubeconfig, said in ((untrusted, "not trusted"), (nobody, '"nobody" cannot list')):
        with connect(spec_of(kubeconfig)) as api, pytest.raises(GputallyError, match=said):
            api.get("/api/v1/nodes")


def test_a_proxy_in_the_environment_is_not_used_for_loopback(cluster, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with connect(spec_of(cluster.kubeconfig)) as api:
        assert api.get("/api/v1/nodes")["kind"] == "NodeList"


def test_a_dry_run_creates_nothing_and_deleting_twice_is_no_error(cluster):
    path = "/api/v1/namespaces/default/pods"
    with connect(spec_of(cluster.kubeconfig)) as api:
        api.create(path, pod("dry"), dry_run=True)
        api.create(path, pod("real"))
        assert [each["metadata"]["name"] for each in cluster.pods()] == ["real"]
        for _ in range(2):
            api.delete(f"{path}/real", grace_seconds=0)
    assert cluster.pods() == []


def test_one_cluster_that_fails_does_not_stop_another(cluster, tmp_path):
    cluster.create(node("a"))
    dead = write_kubeconfig(tmp_path / "dead", {"server": f"https://127.0.0.1:{free_port()}"}, {})
    done = gputally("status", "--json", "--kubeconfig", f"dead={dead}", "--kubeconfig", cluster.kubeconfig)
    assert [group["free"] for group in json.loads(done.stdout)["groups"]] == [8]
    assert "dead: cannot reach" in done.stderr
