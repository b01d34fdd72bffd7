"""What the lab's slurmrestd cannot show, from a stand-in that serves saved answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gputally.errors import GputallyError
from tests.ingest_slurm.builders import documents_of
from tests.ingest_slurm.lab import ask


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.asked.append((self.path, self.headers["X-SLURM-USER-TOKEN"]))
            answer = http.answers.get(self.path.partition("?")[0].strip("/"))
            self.send_response(404 if answer is None else 200)
            self.end_headers()
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.url, http.asked, http.answers = f"http://127.0.0.1:{http.server_port}", [], {}
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield http
        http.shutdown()


def serve(server, version):
    lists = {next(iter(each)): each for each in documents_of("idle.json")}
    server.answers = {f"slurm/{version}/{kind}": each for kind, each in (lists | {"ping": {}}).items()}
    return lists["partitions"]["partitions"]


def free(url, token="a.b.c"):
    return sum(group["free"] for group in ask("status", "--slurm", url, env={"SLURM_JWT": token})["groups"])


def test_23_02_takes_its_partitions_states_from_the_older_api(server):
    partitions = serve(server, "v0.0.39")
    for each in partitions:
        del each["partition"]
    assert free(server.url) == 0
    older = [
        {"name": each["name"], "state": "UP", "flags": ["root_only"] * (each["name"] == "mixed")} for each in partitions
    ]
    server.answers["slurm/v0.0.38/partitions"] = {"partitions": older}
    assert free(server.url) == 8


def test_a_qos_is_read_from_slurmdb_and_a_named_version_is_not_looked_for(server):
    serve(server, "v0.0.42")[0]["qos"]["assigned"] = "small"
    limits = {"max": {"tres": {"total": [{"type": "gres", "name": "gpu", "count": 2}]}}}
    server.answers["slurmdb/v0.0.42/qos"] = {"qos": [{"name": "small", "limits": limits}]}
    assert free(f"{server.url}/slurm/v0.0.42/", token="SLURM_JWT=a.b.c\r\n") == 5
    assert [token for _, token in server.asked] == ["a.b.c"] * 5


@pytest.mark.parametrize("nodes", [b"<html>Sign in</html>", b'{"nodes": [', b"{}"])
def test_an_answer_that_is_not_slurms_is_no_empty_cluster(server, nodes):
    serve(server, "v0.0.42")
    server.answers["slurm/v0.0.42/nodes"] = nodes
    with pytest.raises(GputallyError, match="not Slurm's JSON"):
        free(server.url)
