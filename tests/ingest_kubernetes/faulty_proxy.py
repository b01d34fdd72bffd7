"""A loopback proxy before the real API server, which can be made to refuse, stall or garble."""

import json
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx


def write_kubeconfig(path: Path, cluster: dict, user: dict) -> Path:
    config = {
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "me"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    }
    path.write_text(json.dumps(config))
    return path


class FaultyProxy:
    """`fault` is given each request's path and query. It returns None, a status, or one of:

    `stall` (never answers, and holds back open watches), `gone` (410 inside a watch), `garble`, `hang_up` (an empty
    watch), or a function that rewrites the body of the answer.
    """

    def __init__(self, cluster, directory: Path):
        self.fault = lambda path: None
        self.faulted = Counter()
        self.requests = []
        self._upstream = cluster.api
        self._closed = threading.Event()
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self):
                with suppress(OSError, httpx.HTTPError, RuntimeError):
                    super().handle()

            def do_GET(self):
                proxy._serve(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.kubeconfig = write_kubeconfig(directory / "proxied", {"server": self.url}, {"token": cluster.token})

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def end_fault(self):
        assert self.faulted, "the fault never fired"
        self.fault = lambda path: None

    def _serve(self, request):
        self.requests.append(request.path)
        fault = self.fault(request.path)
        if fault:
            self.faulted[urlsplit(request.path).path] += 1
        if fault == "stall":
            self._closed.wait()
        elif fault is None or callable(fault):
            self._forward(request, fault)
        else:
            status = {"kind": "Status", "code": fault, "message": "injected"}
            expired = json.dumps({"type": "ERROR", "object": status | {"code": 410}}) + "\n"
            body = {"gone": expired, "garble": "<html>\n", "hang_up": ""}.get(fault, json.dumps(status))
            self._answer(request, fault if isinstance(fault, int) else 200, [body.encode()])

    def _forward(self, request, rewrite):
        headers = {"Authorization": request.headers.get("Authorization", "none"), "Accept-Encoding": "identity"}
        with self._upstream.stream("GET", request.path, headers=headers) as response:
            pieces = [rewrite(response.read())] if rewrite else response.iter_raw()
            self._answer(request, response.status_code, pieces)

    def _answer(self, request, status, pieces):
        request.send_response(status)
        request.send_header("Transfer-Encoding", "chunked")
        if status == 429:
            request.send_header("Retry-After", "1")
        request.end_headers()
        for piece in filter(None, pieces):
            self._write(request, b"%x\r\n%b\r\n" % (len(piece), piece))
        self._write(request, b"0\r\n\r\n")

    def _write(self, request, data):
        if self.fault(request.path) == "stall":
            self.faulted[urlsplit(request.path).path] += 1
            self._closed.wait()
        request.wfile.write(data)
