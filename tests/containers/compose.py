"""A fresh clone with a compose project of its own, run by testcontainers and by the commands that the docs give."""

import os
import secrets
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import docker
import httpx
from testcontainers.compose import DockerCompose

from tests.harness import ROOT, free_port, tool
from tests.harness.tools import output_of

TAG = os.environ.get("IMAGE_TAG", "test")
IMAGE = f"gputally:{TAG}"
DEMO = ["docker-compose.yml"]
SOURCES = [*DEMO, "docker-compose.sources.yml"]


def clone(folder: Path) -> Path:
    """What git would hand over, with the changes that are not yet committed."""
    for name in output_of(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


class Project(ExitStack):
    """Its name and ports are in `.env`, so it leaves any other stack alone. It is removed with its volumes."""

    def __init__(self, engine: docker.DockerClient, folder: Path, files: list[str], tag: str = TAG):
        super().__init__()
        self.engine, self.name = engine, f"gputally-test-{secrets.token_hex(4)}"
        self.folder, self._bin = clone(folder / "clone"), folder / "bin"
        ports = {name: free_port() for name in ("QUERY_PORT", "SCHEDULER_PORT", "NATS_PORT")}
        variables = {"COMPOSE_PROJECT_NAME": self.name, "IMAGE_TAG": tag, **ports}
        (self.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        self.url, self.nats_url = f"http://127.0.0.1:{ports['QUERY_PORT']}", f"nats://127.0.0.1:{ports['NATS_PORT']}"
        self.http = self.enter_context(httpx.Client(base_url=self.url, timeout=60, trust_env=False))
        self._write_commands()
        self.compose = DockerCompose(self.folder, files, docker_command_path=str(self._bin / "docker"))

    def _write_commands(self) -> None:
        """`docker compose` is the lab's, and `sudo` needs no password, since the engine gives root."""
        real = shlex.quote(shutil.which("docker"))
        scripts = {
            "docker": f'[ "$1" = compose ] || exec {real} "$@"\nshift\nexec {shlex.quote(tool("docker-compose"))} "$@"',
            "sudo": f'exec {real} run --rm --network none -u 0 -v "$PWD:$PWD" -w "$PWD" --entrypoint "" {IMAGE} "$@"',
        }
        self._bin.mkdir()
        for name, script in scripts.items():
            (self._bin / name).write_text(f"#!/bin/sh\n{script}\n")
            (self._bin / name).chmod(0o755)

    def __exit__(self, kind, *rest):
        try:
            if kind:
                self.print_logs()
            self.compose.stop(down=False)
            self._remove_helpers()
            self.compose.stop()
        finally:
            super().__exit__(kind, *rest)

    def _remove_helpers(self) -> None:
        for container in self.engine.containers.list(all=True, filters={"label": f"gputally.test={self.name}"}):
            container.remove(force=True)

    def shell(self, line: str, **variables) -> str:
        """A line as a user would type it in the clone."""
        path = os.pathsep.join([str(self._bin), str(Path(tool("kubectl")).parent), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, **{name: str(value) for name, value in variables.items()}}
        return output_of(["bash", "-ec", line], cwd=self.folder, env=environment, stdin=subprocess.DEVNULL)

    def containers(self, service: str | None = None):
        labels = [
            f"com.docker.compose.project={self.name}",
            *([f"com.docker.compose.service={service}"] * bool(service)),
        ]
        return self.engine.containers.list(all=True, filters={"label": labels})

    def container(self, service: str):
        [container] = self.containers(service)
        return container

    def address(self, service: str) -> str:
        [network] = self.container(service).attrs["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    def get(self, path: str, **parameters) -> dict:
        return self.http.get(path, params=parameters).raise_for_status().json()

    def print_logs(self) -> None:
        for container in self.containers():
            print(f"--- {container.name}\n{container.logs(tail=40).decode(errors='replace')}")

    def logs(self) -> str:
        return "".join(container.logs().decode(errors="replace") for container in self.containers())
