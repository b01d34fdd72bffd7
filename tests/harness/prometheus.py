"""A real Prometheus, with a past that a test writes, and an exporter on loopback for it to scrape."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from tests.harness.ports import free_port
from tests.harness.process import Process
from tests.harness.tools import output_of, tool


def series(name, **labels) -> str:
    return f"{name}{{{','.join(f'{key}={json.dumps(str(value))}' for key, value in labels.items())}}}"


class Exporter(ThreadingHTTPServer):
    """Serves `values`, a number for each series. With None it answers 500."""

    def __init__(self):
        self.values = {}
        super().__init__(("127.0.0.1", 0), _Metrics)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Metrics(BaseHTTPRequestHandler):
    def do_GET(self):
        values = self.server.values
        self.send_response(500 if values is None else 200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(f"{name} {value}\n" for name, value in dict(values or {}).items()).encode())

    def log_message(self, *_):
        pass


class Prometheus:
    """`past` has (time, value) pairs for each series. `target_labels` are what service discovery would add."""

    def __init__(self, folder: Path, *, past=None, exporter=None, target_labels=None, flags=()):
        self.folder, port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{port}"
        targets = (
            [{"targets": [f"127.0.0.1:{exporter.server_port}"], "labels": target_labels or {}}] if exporter else []
        )
        scrape = {"job_name": "gpus", "scrape_interval": "250ms", "static_configs": targets}
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        if past:
            self._backfill(past)
        self._command = [
            tool("prometheus"),
            f"--config.file={self.folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={self.folder / 'tsdb'}",
            f"--web.listen-address=127.0.0.1:{port}",
            *flags,
        ]

    def _backfill(self, past):
        with open(file := self.folder / "past.txt", "w") as text:
            for name, points in sorted(past.items()):
                text.writelines(f"{name} {value} {at:.3f}\n" for at, value in points)
            text.write("# EOF\n")
        command = [tool("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=48h"]
        output_of([*command, file, self.folder / "tsdb"])

    def start(self):
        self.process = Process(self._command)
        self.process.wait_for_output("Server is ready")
        return self

    def query(self, text):
        answer = httpx.post(f"{self.url}/api/v1/query", data={"query": text, "time": time.time()}, trust_env=False)
        return answer.raise_for_status().json()["data"]["result"]

    __enter__ = start

    def __exit__(self, *failure):
        self.process.__exit__(*failure)
