"""A real Slurm cluster, of site.conf. A test file's SUITE is trixie (24.11) or sid (26.05); LAB_SLURM outranks it."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from click.testing import CliRunner

from gputally_cli.main import cli
from tests.harness import wait_until
from tests.harness.tools import lab, output_of

NODES = "gpu01,gpu02,mix01,own01"
SMALLEST = ("--gres=gpu:1", "-c1", "--mem=128", "-t5")
SAVED = {
    "json": "scontrol -a --json show nodes; squeue -a --json; scontrol -a --json show part; scontrol --json show res",
    "text": "scontrol -a -d show nodes; scontrol -a -d show jobs; scontrol -a show part; scontrol show res; "
    "scontrol show config; scontrol show assoc_mgr",
}


def ask(*arguments, env=None, input=None):
    done = CliRunner().invoke(cli, [*map(str, arguments), "--json"], env=env, input=input, catch_exceptions=False)
    return json.loads(done.stdout)


class Slurm:
    def __init__(self, suite: str):
        self._suite = suite

    def __enter__(self):
        # Jobs run under other accounts, to which pytest's folders are closed.
        self.directory = Path(tempfile.mkdtemp(prefix="gputally-slurm-"))
        self.directory.chmod(0o755)
        shutil.copy(Path(__file__).with_name("site.conf"), self.directory)
        lab("slurm", "up", self.directory, self._suite)
        self.url = (self.directory / "url").read_text().strip()
        self.token = self.directory / "token"
        self.env = dict(line.split("=", 1) for line in lab("slurm", "run", self.directory, "env").splitlines())
        self.log = self.directory / "commands.log"
        (self.directory / "bin").mkdir()
        variables = shlex.join(f"{name}={value}" for name, value in self.env.items())
        for name in ("scontrol", "squeue", "sacctmgr"):
            command = self.directory / "bin" / name
            command.write_text(
                f'#!/bin/sh\necho {name} "$@" >>{self.log}\nexec env {variables} become alice {name} "$@"\n'
            )
            command.chmod(0o755)
        self.reader = {
            "PATH": f"{self.directory}/bin:{os.environ['PATH']}",
            "GPUTALLY_SLURM_TOKEN_FILE": str(self.token),
        }
        """With this, gputally reads the cluster as an ordinary user."""
        self.run("sacctmgr", "-i", "add", "qos", "small")
        return self

    def __exit__(self, *_):
        lab("slurm", "down", self.directory)
        shutil.rmtree(self.directory, ignore_errors=True)

    def run(self, *command, input=None) -> str:
        return output_of(command, env=self.env, cwd=self.env["HOME"], input=input)

    def control(self, words: str) -> str:
        return self.run("scontrol", *words.split())

    def submit(self, *options, user="bob", script="#!/bin/sh\nsleep 3000\n") -> str | None:
        """The job's id, or None if sbatch refuses it."""
        command = ["become", user, "sbatch", "--parsable", "-o", "/dev/null", *options]
        done = subprocess.run(command, env=self.env, cwd=self.env["HOME"], input=script, capture_output=True, text=True)
        self.refusal = done.stderr
        return None if done.returncode else done.stdout.strip()

    def states(self, *filters) -> list[str]:
        return self.run("squeue", "-a", "-h", "-r", "-o", "%T", *filters).split()

    def settle(self, cycles=2) -> None:
        """Until the backfill scheduler has been through the queue, or nothing waits."""

        def count():
            return int(self.run("sdiag").partition("Backfilling stats")[2].split("Total cycles:")[1].split()[0])

        def ready():
            return set(self.run("squeue", "-a", "-h", "-t", "PD", "-o", "%r").split()) - {"JobHeldUser"}

        def done():
            # It counts no cycle while the only waiting jobs are of partitions that it skips.
            return not ready() or count() >= before + cycles or time.monotonic() > deadline

        before, deadline = count(), time.monotonic() + 6
        wait_until(done, "the scheduler", interval=0.25)

    def cancel(self, *jobs) -> None:
        self.run("scancel", "--quiet", *jobs)
        wait_until(lambda: "COMPLETING" not in self.states(), "the jobs to end", interval=0.2)
        wait_until(lambda: "COMPLETING" not in self.control("show nodes"), "the nodes to be clean", interval=0.2)

    def reset(self) -> None:
        self.cancel(*(self.run("squeue", "-a", "-h", "-o", "%F").split() or ["-u", "bob"]))
        for line in self.control("-o show res").splitlines():
            if line.startswith("ReservationName="):
                self.control(f"delete {line.split()[0]}")
        if drained := self.run("sinfo", "-a", "-h", "-N", "-t", "drain,down", "-o", "%N").split():
            self.control(f"update NodeName={','.join(set(drained))} State=RESUME")
        for name in ("gpu", "mixed"):
            usual = "State=UP OverSubscribe=NO MaxCPUsPerNode=UNLIMITED AllowAccounts=ALL MinNodes=0 RootOnly=NO QOS="
            self.control(f"update PartitionName={name} {usual}")
        wait_until(lambda: self.control("show nodes").count("State=IDLE ") == 4, "idle nodes", interval=0.2)

    def limit(self, partition: str, limits: str) -> None:
        cleared = "GrpTRES=gres/gpu=-1,cpu=-1 MaxTRESPerUser=gres/gpu=-1 MaxTRES=gres/gpu=-1 GrpJobs=-1 MaxWall=-1"
        for words in (cleared, limits):
            subprocess.run(
                ["sacctmgr", "-i", "modify", "qos", "small", "set", *words.split()], env=self.env, capture_output=True
            )
        self.control(f"update PartitionName={partition} QOS=small")

    def source(self, way: str) -> list[str]:
        """The flags that read the cluster as it is now: local, rest, json or text."""
        if way not in SAVED:
            return ["--slurm", "local" if way == "local" else self.url]
        dump = self.directory / f"dump.{way}"
        dump.write_text(self.run("become", "alice", "sh", "-c", SAVED[way]))
        return ["--from", str(dump)]

    def ask(self, *arguments, input=None):
        return ask(*arguments, env=self.reader, input=input)

    @contextmanager
    def without(self, server: str):
        """Kills slurmctld or slurmrestd, and starts it again afterwards."""
        process = psutil.Process(self.pid(server))
        user, command, env, folder = "slurm", ["slurmctld", "-D"], {}, process.cwd()
        if server == "slurmrestd":
            user, command, env = "nobody", process.cmdline(), process.environ() | {"SLURM_JWT": "daemon"}
        process.kill()
        try:
            yield
        finally:
            start = (
                f"setsid become {user} {shlex.join(command)} >>{self.directory}/{server}.log 2>&1 </dev/null & echo $!"
            )
            (self.directory / f"{server}.pid").write_text(
                output_of(["bash", "-c", start], env=env | self.env, cwd=folder)
            )

    def pid(self, server: str) -> int:
        return int((self.directory / f"{server}.pid").read_text())
