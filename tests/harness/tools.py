"""Programs that tests need, installed on first use by tests/lab/install."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from gputally_stack.nats_binary import find_or_unpack

ROOT = Path(__file__).resolve().parents[2]
LAB = ROOT / "tests/lab"

_PACKAGES = {"nats-server": "nats", "kubectl": "kubernetes", "etcd": "kubernetes", "promtool": "prometheus"}


@cache
def tool(name: str, suite: str | None = None) -> str:
    """The path of nats-server, kubectl, kube-*, etcd, condor_*, prometheus, promtool, helm, docker-compose or chromium.

    `suite` is the Debian suite of nats-server or HTCondor; LAB_NATS and LAB_HTCONDOR give the default.
    """
    package = {"kube-": "kubernetes", "condo": "htcondor"}.get(name[:5]) or _PACKAGES.get(name, name)
    if package in ("nats", "htcondor"):
        suite = suite or os.environ.get(f"LAB_{package.upper()}")
    if name == "nats-server" and not suite:
        return find_or_unpack()
    if name == "chromium" and (found := shutil.which(name)):
        return found
    return str(Path(lab("install", package, *filter(None, [suite])).strip()) / name)


def lab(script: str, *arguments, input: str | None = None) -> str:
    return output_of([LAB / script, *arguments], input=input)


def output_of(command, **options) -> str:
    """Standard output; on failure, an error that shows what the program said."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)} exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout
