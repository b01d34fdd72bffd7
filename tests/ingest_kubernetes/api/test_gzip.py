"""An API server compresses its large answers."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gputally.errors import UnreachableError
from gputally_ingest_kubernetes.api.client import connect
from gputally_runtime.settings import SourceSpec

ANSWER = {"items": list(range(50_000))}
PACKED = gzip.compress(json.dumps(ANSWER).encode())


@pytest.fixture
def get(tmp_path):
    def answered_with(body):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + body)

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            config = {
                "current-context": "lab",
                "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
                "clusters": [{"name": "lab", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            }
            (tmp_path / "config").write_text(json.dumps(config))
            threading.Thread(target=server.handle_request, daemon=True).start()
            with connect(SourceSpec(name="lab", type="kubernetes", kubeconfig=str(tmp_path / "config"))) as api:
                return api.get("/api/v1/pods")

    return answered_with


def test_it_is_unpacked(get):
    assert get(PACKED) == ANSWER


@pytest.mark.parametrize("body", [PACKED[:-100], PACKED[:-8] + bytes(8), b"plain"], ids=["cut", "checksum", "not gzip"])
def test_a_damaged_one_is_a_broken_connection(get, body):
    with pytest.raises(UnreachableError, match="the connection broke"):
        get(body)
