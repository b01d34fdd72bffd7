"""The processes of a site under test, each of which a fault may stop, starve or deceive."""

import json
import sys
import time
from pathlib import Path

import httpx

from tests.faults.observer import Observer, seconds
from tests.faults.workload import SOURCES, Workload
from tests.harness import GPUTALLY, ROOT, Process, environment, free_port, wait_until


class Site:
    """A process's name is its role and perhaps a suffix: `ingest`, `ingest-2`, `accounting-west`, `query`."""

    def __init__(self, directory: Path, servers, workload: Workload):
        self.directory, self.servers, self.workload = directory, servers, workload
        self.nats = servers[0]
        self.processes: dict[str, Process] = {}
        self.ports: dict[str, int] = {}
        self.sources_of: dict[str, list[str]] = {}
        self.observer = Observer([server.url for server in servers], workload)
        self.logs: list[str] = []
        self.http = httpx.Client(timeout=60, trust_env=False)

    def __enter__(self):
        self.observer.start()
        return self

    def __exit__(self, kind, *_):
        for name in list(self.processes):
            self.kill(name)
        self.observer.stop()
        self.http.close()
        (self.directory / "log").write_text("\n".join(sorted(self.logs)))
        if kind:
            print("\n".join(sorted(self.logs)[-80:]))

    def start(self, name: str) -> Process:
        role = name.split("-")[0]
        port = self.ports.setdefault(name, free_port())
        variables = {
            "GPUTALLY_NATS_URL": ",".join(server.url for server in self.servers),
            "GPUTALLY_NATS_REPLICAS": len(self.servers),
            "GPUTALLY_NATS_MAX_INVENTORY_BYTES": 2**27,
            "GPUTALLY_DATA_DIR": self.data_dir(name),
            "GPUTALLY_ACCOUNTING_REFRESH_SECONDS": 1,
            "GPUTALLY_ACCOUNTING_SOURCES": json.dumps(self.sources_of.get(name, [])),
            "GPUTALLY_PORT" if role == "query" else "GPUTALLY_HEALTH_PORT": port,
        }
        launcher = [sys.executable, "-m", "tests.faults.launcher", role, self.orders(name)]
        command = (
            [GPUTALLY, "serve", "query"] if role == "query" else [*launcher, self.workload.seed, self.workload.nodes]
        )
        self.processes[name] = Process(command, env=environment(variables), cwd=ROOT)
        return self.processes[name]

    def kill(self, name: str, number: int = 9) -> int:
        process = self.processes.pop(name)
        status = process.stop(number)
        self.logs += process.output.splitlines()
        return status

    def data_dir(self, name: str) -> Path:
        return self.directory / f"{name}-data"

    def orders(self, name: str) -> Path:
        (folder := self.directory / f"{name}-orders").mkdir(exist_ok=True)
        return folder

    def order(self, name: str, what: str) -> None:
        """Returns once the process has taken it up."""
        (file := self.orders(name) / what).touch()
        wait_until(lambda: not file.exists(), f"{name} to {what}")

    def skew(self, name: str, offset: float) -> None:
        (draft := self.orders(name) / "draft").write_text(str(offset))
        draft.rename(draft.with_name("skew"))

    def get(self, path: str, of: str = "query", **parameters) -> httpx.Response:
        return self.http.get(f"http://127.0.0.1:{self.ports[of]}{path}", params=parameters)

    def availability(self, of: str = "query") -> dict:
        return self.get("/v1/availability", of).raise_for_status().json()

    def wait_until_right(self, of: str = "query") -> None:
        """Until a heartbeat from after this call has reached a subscriber and the query service, with true counts."""
        since = time.time()

        def right():
            for name, process in self.processes.items():
                if not process.running:
                    raise ChildProcessError(f"{name} has died:\n{process.output[-3000:]}")
            if not all(self.observer.proven.get(source, 0) >= since for source in SOURCES):
                return False
            answer = self.availability(of)
            fresh = [s for s in answer["sources"] if s["status"] == "fresh" and seconds(s["last_heartbeat"]) >= since]
            return len(fresh) == len(SOURCES) and not any(group["unknown"] for group in answer["groups"])

        wait_until(right, "the site to be right again", interval=0.1, ignoring=(httpx.HTTPError,))

    def wait_until_unknown(self) -> None:
        """A reader must see the figures expire, whoever is down."""

        def unknown():
            answer = self.availability()
            stale = [source["status"] for source in answer["sources"]] == ["stale"] * len(SOURCES)
            return stale and all(group["unknown"] == group["total"] for group in answer["groups"])

        wait_until(unknown, "every unit to be unknown", interval=0.1, ignoring=(httpx.HTTPError,))
