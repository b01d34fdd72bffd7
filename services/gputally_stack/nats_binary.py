"""Finds nats-server, or unpacks the system's own package of it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gputally.errors import GputallyError

ADVICE = (
    "Install nats-server 2.9 or later (`apt install nats-server`, `dnf install nats-server`, `brew install "
    "nats-server`, or a release from https://nats.io/download/) and put it on PATH, or give --nats-url"
)


def installed() -> str | None:
    return shutil.which("nats-server") or shutil.which(str(_cached()))


def find_or_unpack() -> str:
    if found := installed():
        return found
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise GputallyError(f"nats-server is not on PATH. {ADVICE}")
    target = _cached()
    print(f"gputally: nats-server is not on PATH; unpacking the system's apt package to {target}", file=sys.stderr)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as work:
            # A rename, so that another stack that starts meanwhile never sees half a file.
            _unpack(Path(work)).replace(target)
    except (OSError, subprocess.SubprocessError) as error:
        said = str(getattr(error, "stderr", None) or error).strip().splitlines()[-1]
        raise GputallyError(f"nats-server is not on PATH, and apt could not supply it ({said}). {ADVICE}") from None
    return str(target)


def _cached() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gputally/nats-server"


def _unpack(work: Path) -> Path:
    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)

    try:
        run("apt-get", "download", "nats-server")
    except subprocess.CalledProcessError:
        # The system's lists are empty, as in most containers, or name a version that the mirror has dropped.
        (work / "lists/partial").mkdir(parents=True)
        (work / "apt.conf").write_text(
            f'Dir::State::Lists "{work}/lists"; Dir::Cache "{work}"; Acquire::Languages "none";\n#clear APT::Update;\n'
        )
        run("apt-get", "-c", "apt.conf", "update")
        run("apt-get", "-c", "apt.conf", "download", "nats-server")
    for package in work.glob("nats-server_*.deb"):
        run("dpkg-deb", "--extract", package, "files")
    for binary in work.glob("files/usr/*bin/nats-server"):
        run(binary, "--version")
        return binary.resolve()
    raise FileNotFoundError("the package holds no nats-server")
