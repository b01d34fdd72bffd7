"""A running `gputally run`."""

import os
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.harness.command import GPUTALLY, environment
from tests.harness.ports import free_port
from tests.harness.process import Process, living
from tests.harness.tools import tool


class Stack:
    """`with Stack("--demo") as stack:` on free ports, ready once it has printed its URLs.

    `env` adds variables. Without `data_dir` the data goes when the block ends; stop() and start() keep it.
    """

    def __init__(self, *arguments, data_dir=None, env=None, nats_url=None, executable=GPUTALLY):
        self._scratch = None if data_dir else tempfile.mkdtemp(prefix="gputally-stack-")
        self.data_dir = Path(data_dir or self._scratch)
        self.port, self.scheduler_port, self.nats_port = free_port(), free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.scheduler_url = f"http://127.0.0.1:{self.scheduler_port}"
        self.nats_url = nats_url or f"nats://127.0.0.1:{self.nats_port}"
        self.command = [executable, "run", *arguments, "--data-dir", self.data_dir]
        self.command += ["--port", self.port, "--scheduler-port", self.scheduler_port]
        self.command += ["--nats-url", nats_url] if nats_url else ["--nats-port", self.nats_port]
        path = f"{Path(tool('nats-server')).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = environment({"PATH": path, **(env or {})})
        token = self.env.get("GPUTALLY_HTTP_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        self.process: Process | None = None

    def start(self):
        self.process = Process(self.command, env=self.env)
        try:
            self.process.wait_until(lambda: "gputally is ready" in self.output, "it was ready", timeout=240)
        except BaseException:
            self.process.stop()
            raise
        return self

    def stop(self, number: int = signal.SIGTERM) -> int:
        return self.process.stop(number)

    @property
    def output(self) -> str:
        return self.process.output

    def get(self, path: str, **parameters):
        """The JSON of a successful GET on the query service."""
        return self.http.get(path, params=parameters or None).raise_for_status().json()

    def total(self, field: str, **filters) -> int:
        """One count, such as `free`, summed over /v1/availability."""
        return sum(group[field] for group in self.get("/v1/availability", **filters)["groups"])

    def wait_until(self, condition, what="the condition", **options):
        return self.process.wait_until(condition, what, **{"ignoring": httpx.HTTPError, "interval": 0.1, **options})

    def wait_for_counts(self, source: str | None = None, **counts: int) -> None:
        """As in `wait_for_counts("lab", free=5, allocated=3)`."""

        def agree():
            groups = self.get("/v1/availability", **({"source": source} if source else {}))["groups"]
            if (seen := {field: sum(group[field] for group in groups) for field in counts}) != counts:
                raise ValueError(seen)
            return True

        self.wait_until(agree, f"the counts {counts}", ignoring=(httpx.HTTPError, ValueError))

    def child(self, name: str) -> psutil.Process | None:
        """The live process of a service, or of `nats-server`."""
        for child in living(psutil.Process(self.process.pid).children()):
            with suppress(psutil.NoSuchProcess):
                if name in (Path(word).name for word in child.cmdline()):
                    return child
        return None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self._clean()
            raise

    def __exit__(self, *failure):
        try:
            self.process.__exit__(*failure)
        finally:
            self._clean()

    def _clean(self) -> None:
        self.http.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
