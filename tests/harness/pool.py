"""A real HTCondor pool: gpu01.example.org (4 GPUs, prioritized for projA) and gpu02.example.org (2, shared)."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from tests.harness.tools import lab
from tests.harness.waiting import wait_until


class Pool:
    """`collector` is HOST:PORT. `suite` is trixie (HTCondor 23) or sid (25); LAB_HTCONDOR gives the default."""

    def __init__(self, suite: str | None = None):
        self.suite = suite or os.environ.get("LAB_HTCONDOR") or "trixie"

    def __enter__(self):
        # Under root the daemons run as another account, to which pytest's folders are closed.
        self.directory = Path(tempfile.mkdtemp(prefix="gputally-pool-"))
        self.directory.chmod(0o755)
        lab("htcondor", "up", self.directory, self.suite)
        self.collector = (self.directory / "collector").read_text().strip()
        return self

    def __exit__(self, *_):
        lab("htcondor", "down", self.directory)
        shutil.rmtree(self.directory, ignore_errors=True)

    def run(self, *command, input: str | None = None) -> str:
        """A condor_* command, as the pool's account."""
        return lab("htcondor", "run", self.directory, *command, input=input)

    def submit(self, gpus=1, *, machine=None, backfill=False, project=None, count=1, commands=None) -> str:
        """Queues sleeping jobs and gives their cluster id. `machine` is gpu01 or gpu02; `commands` adds lines."""
        lines = {"executable": "/bin/sleep", "arguments": 3600, "request_gpus": gpus, "request_memory": 128}
        if machine:
            lines["requirements"] = f'Machine == "{machine.split(".")[0]}.example.org"'
        if backfill:
            lines["MY.WantBackfill"] = "true"
        if project:
            lines["MY.ProjectName"] = f'"{project}"'
        text = "".join(f"{name} = {value}\n" for name, value in (lines | (commands or {})).items())
        return self.run("condor_submit", "-terse", "-", input=f"{text}queue {count}\n").split(".")[0]

    def running(self, job: str = "-allusers") -> int:
        return self.run("condor_q", job, "-af", "JobStatus").split().count("2")

    def wait_until_running(self, job: str, count: int = 1) -> None:
        wait_until(lambda: self.running(job) >= count, f"job {job} to run", interval=0.3)

    def remove(self, job: str) -> None:
        self.run("condor_rm", job)

    def slots(self) -> list[dict]:
        return json.loads(self.run("condor_status", "-json") or "[]")

    def reset(self) -> None:
        """Removes every job, and waits until the collector shows all six GPUs idle behind both doors."""
        if self.run("condor_q", "-allusers", "-af", "ClusterId").strip():
            self.run("condor_rm", "-all")

        def idle():
            return sorted(self.run("condor_status", "-af", "GPUs").split()) == ["2", "2", "4", "4"]

        wait_until(idle, "an idle pool", interval=0.3)
