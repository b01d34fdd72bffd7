"""Reaching a store: what Thanos and Mimir need, and answers that must not be believed."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from gputally.errors import InputError, UnreachableError
from gputally_cli.options.sources import SourceFlags
from gputally_ingest.telemetry.readings import read
from gputally_runtime.settings import Settings
from gputally_runtime.settings.loading import as_environment, load_settings
from gputally_runtime.settings.telemetry import PrometheusAddress, TelemetrySettings
from tests.harness import free_port

EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


class Store(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.asked.append((self.path, self.headers, form))
        status, body = self.server.answer
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def store():
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.asked, server.answer, server.host = [], (200, EMPTY), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def poll(**address):
    return await read(PrometheusAddress(**address), TelemetrySettings(), lambda _: False)


async def test_every_query_has_the_prefix_the_tenant_the_selector_and_the_current_token(store, tmp_path):
    address = {"url": f"http://{store.host}/prometheus", "token_file": str(tmp_path / "token")}
    for token in ("first", "renewed"):
        (tmp_path / "token").write_text(f"{token}\r\n")
        await poll(**address, headers={"X-Scope-OrgID": "gpus"}, selector={"cluster": "prod"})
        assert len(store.asked) == 4
        while store.asked:
            path, headers, form = store.asked.pop()
            assert path.startswith("/prometheus/api/v1/query")
            assert (headers["Authorization"], headers["X-Scope-OrgID"]) == (f"Bearer {token}", "gpus")
            assert form["query"][0].count("{") == form["query"][0].count('cluster="prod"}')
            assert (form["dedup"], form["partial_response"]) == (["true"], ["false"])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, EMPTY | {"warnings": ["one store is down"]}), "may be incomplete: one store is down"),
        ((422, {"status": "error", "error": "too many samples"}), "too many samples"),
        ((401, "no org id"), "HTTP 401"),
        ((302, ""), "HTTP 302"),
        ((200, "<html>Sign in</html>"), "not that of the Prometheus API"),
        ((200, json.dumps(EMPTY)[:-3]), "not that of the Prometheus API"),
    ],
)
async def test_a_bad_answer_is_an_error_that_names_its_cause_and_no_password(store, answer, cause):
    store.answer = answer
    with pytest.raises(UnreachableError, match=cause) as error:
        await poll(url=f"http://ana:secret@{store.host}")
    assert "secret" not in str(error.value)
    assert store.asked[0][1]["Authorization"] == "Basic YW5hOnNlY3JldA=="


@pytest.mark.parametrize(
    ("more", "cause"),
    [({"token_file": "/no/such/file"}, "No such file"), ({"headers": {"X-Key": "secret\nmore"}}, "one line")],
)
async def test_bad_credentials_are_named_but_not_shown(store, more, cause):
    with pytest.raises(UnreachableError, match=cause) as error:
        await poll(url=f"http://{store.host}", **more)
    assert "secret" not in str(error.value)


async def test_a_store_that_is_down():
    with pytest.raises(UnreachableError, match="cannot be read"):
        await poll(url=f"http://127.0.0.1:{free_port()}")


def test_a_child_process_gets_the_headers():
    source = {"name": "a", "context": "a", "prometheus": {"url": "http://p", "headers": {"X-Key": "secret"}}}
    settings = Settings(sources=[source])
    assert load_settings(environ=as_environment(settings)) == settings
    assert "secret" not in repr(settings)


def test_the_flag_names_a_source_unless_there_is_one():
    def urls(names, *flags):
        sources = [{"name": name, "context": name} for name in names]
        found = SourceFlags(prometheus=flags).settings({"sources": sources}).sources
        return [each.prometheus and each.prometheus.url for each in found]

    assert urls("a", "http://u:p=q@host") == ["http://u:p=q@host"]
    assert urls("ab", "b=http://host") == [None, "http://host"]
    for names, flag, message in (("ab", "http://h", "a and b"), ("a", "c=http://h", "NAME"), ("a", "h:9090", "http")):
        with pytest.raises(InputError, match=message):
            urls(names, flag)
