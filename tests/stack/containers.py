"""Runs a container's own command and environment as a plain process.

A folder stands in for each mount, and a loopback address of its own for each host name and for 0.0.0.0. Ports stay.
"""

import random
import re
from contextlib import ExitStack
from pathlib import Path

from tests.harness import Process, environment, tool


class Containers(ExitStack):
    def __init__(self, hosts, bin_folder: Path, nats_suite: str):
        super().__init__()
        network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        self.addresses = {host: f"{network}.{number}" for number, host in enumerate(hosts, 1)}
        self._programs = {"nats-server": tool("nats-server", nats_suite)}
        self._programs |= {name: bin_folder / name for name in ("gputally", "python")}
        self.processes: dict[str, Process] = {}

    def command(self, host: str, words, mounts: dict[str, Path]) -> list[str]:
        program, *arguments = (self.translate(host, word, mounts) for word in words)
        return [str(self._programs.get(program, program)), *arguments]

    def start(self, host: str, words, variables: dict[str, str], mounts: dict[str, Path]) -> Process:
        env = environment({name: self.translate(host, value, mounts) for name, value in variables.items()})
        self.processes[host] = self.enter_context(Process(self.command(host, words, mounts), env=env, cwd="/"))
        return self.processes[host]

    def translate(self, host: str, text: str, mounts: dict[str, Path]) -> str:
        for target in sorted(mounts, key=len, reverse=True):
            if text == target or text.startswith(f"{target}/"):
                return str(mounts[target]) + text.removeprefix(target)
        text = re.sub(r"0\.0\.0\.0|127\.0\.0\.1", self.addresses[host], text)
        return re.sub(r"(?<=://)([a-z][a-z-]*)(?=:)", lambda match: self.addresses[match[1]], text)

    def complaints(self) -> list[str]:
        lines = [line for process in self.processes.values() for line in process.output.splitlines()]
        return [line for line in lines if re.search("Traceback|[Vv]iolation|is not a setting", line)]
