"""A stand-in API server on loopback, for clusters too large for the real one here. It serves lists and watches.

with Replay(nodes=5000, pods=150_000) as replay:
    ...  # read replay.kubeconfig
    changes = replay.churn(rate=200, seconds=30)
"""

import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import httpx

from benchmarks import cluster_objects

_FIRST_VERSION = 1000
_CHURNING = 50
_FIXED = {
    "/version": {"gitVersion": "v1.34.3"},
    "/apis": {"kind": "APIGroupList", "groups": []},
    "/api/v1/namespaces/kube-system": {"metadata": {"name": "kube-system", "uid": "replay"}},
}


class Change(NamedTuple):
    """A one-GPU pod was bound (ADDED) or DELETED. A bound one's name is `churn-` and its `time.time_ns()`."""

    type: str
    pod: str
    node: str
    at: float


class Replay:
    """Runs the server as a process of its own. `url` is plain HTTP, and needs no credentials."""

    def __init__(self, nodes: int, pods: int) -> None:
        self.free = cluster_objects.free_gpus(nodes, pods)
        self._command = [sys.executable, "-m", "benchmarks.replay", str(nodes), str(pods)]

    def __enter__(self) -> "Replay":
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(self._command, cwd=Path(__file__).parent.parent, text=True, **pipes)
        self.url = self.process.stdout.readline().strip()
        self._directory = tempfile.TemporaryDirectory()
        self.kubeconfig = Path(self._directory.name, "kubeconfig")
        config = {
            "current-context": "replay",
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
            "clusters": [{"name": "replay", "cluster": {"server": self.url}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        self._directory.cleanup()

    def churn(self, rate: float, seconds: float) -> list[Change]:
        """Sends changes to every open watch of pods, each of one node's GPU count, and returns when it is done."""
        query = {"rate": rate, "seconds": seconds}
        answer = httpx.get(f"{self.url}/churn", params=query, timeout=None, trust_env=False)
        changes = [Change(*change) for change in answer.json()]
        self.free -= sum(1 if change.type == "ADDED" else -1 for change in changes)
        return changes


class _Cluster:
    def __init__(self, nodes: int, pods: int) -> None:
        self.nodes, self.pods = nodes, pods
        self.log: list[tuple[str, str, int, int]] = []
        """The type, pod, node and serial of each change. Its version follows from its place."""
        self.grown = threading.Condition()
        self._running: deque[tuple[str, int, int]] = deque()
        self._bound = 0

    def churn(self, rate: float, seconds: float) -> list[Change]:
        changes, start = [], time.monotonic()
        for step in range(round(rate * seconds)):
            time.sleep(max(0, start + step / rate - time.monotonic()))
            if len(self._running) >= min(_CHURNING, self.nodes):
                change = ("DELETED", *self._running.popleft())
            else:
                self._bound += 1
                self._running.append((f"churn-{time.time_ns()}", self._bound % self.nodes, self.pods + self._bound))
                change = ("ADDED", *self._running[-1])
            changes.append(Change(change[0], change[1], cluster_objects.node_name(change[2]), time.time()))
            with self.grown:
                self.log.append(change)
                self.grown.notify_all()
        return changes

    def pod_at(self, place: int) -> bytes:
        _, name, node, serial = self.log[place]
        return cluster_objects.pod_json(name, node, 1, serial, _FIRST_VERSION + place + 1)

    def page(self, plural: str, limit: int, token: str) -> bytes:
        start, changes = map(int, token.split("-")) if token else (0, len(self.log))
        total = self.pods if plural == "pods" else self.nodes
        indexes = range(start, min(total, start + limit) if limit else total)
        if plural == "nodes":
            items = [cluster_objects.node_json(index) for index in indexes]
        else:
            items = list(cluster_objects.pods_json(self.nodes, indexes))
            if indexes.stop == total:
                last = {change[1]: place for place, change in enumerate(self.log[:changes])}
                items += [self.pod_at(place) for place in last.values() if self.log[place][0] == "ADDED"]
        metadata = {"resourceVersion": str(_FIRST_VERSION + changes)}
        if indexes.stop < total:
            metadata["continue"] = f"{indexes.stop}-{changes}"
        kind = b"PodList" if plural == "pods" else b"NodeList"
        return b'{"kind":"%b","metadata":%b,"items":[%b]}' % (kind, json.dumps(metadata).encode(), b",".join(items))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    cluster: _Cluster

    def handle(self) -> None:
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        query, plural = dict(parse_qsl(address.query)), address.path.removeprefix("/api/v1/")
        if address.path in _FIXED:
            self._answer(200, json.dumps(_FIXED[address.path]).encode())
        elif address.path == "/churn":
            self._answer(200, json.dumps(self.cluster.churn(float(query["rate"]), float(query["seconds"]))).encode())
        elif query.get("watch"):
            self._watch(plural, query)
        elif plural not in ("nodes", "pods"):
            items = [{"metadata": {"name": f"team-{team}"}} for team in range(20 * (plural == "namespaces"))]
            self._answer(200, json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode())
        else:
            self._answer(200, self.cluster.page(plural, int(query.get("limit", 0)), query.get("continue", "")))

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _watch(self, plural: str, query: dict[str, str]) -> None:
        cluster = self.cluster
        deadline = time.monotonic() + float(query.get("timeoutSeconds", 3600))
        version = int(query.get("resourceVersion") or 0)
        place = max(0, version - _FIRST_VERSION) if version else len(cluster.log)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while (left := deadline - time.monotonic()) > 0:
            if plural != "pods":
                time.sleep(left)
                continue
            with cluster.grown:
                if place >= len(cluster.log):
                    cluster.grown.wait(left)
            while place < len(cluster.log):
                line = b'{"type":"%b","object":%b}\n' % (cluster.log[place][0].encode(), cluster.pod_at(place))
                self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
                place += 1
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_: object) -> None:
        pass


def _serve(nodes: int, pods: int) -> None:
    """Until standard input closes, so that it never outlives its benchmark."""
    _Handler.cluster = _Cluster(nodes, pods)
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]))
