"""Snakemake and its Kubernetes plugin, in an environment of their own: the plugin pins an older `kubernetes`."""

import fcntl
import sys
from pathlib import Path

from tests.harness import tool
from tests.harness.tools import output_of

PACKAGES = ("snakemake>=9,<10", "snakemake-executor-plugin-kubernetes==0.5.1", "snakemake-storage-plugin-fs>=1.1,<2")
# The storage plugin copies the workflow's sources with rsync, which is not what is being tested.
_RSYNC = '#!/bin/sh\nshift $(($# - 2))\nexec cp "$1" "$2"\n'


def snakemake_bin() -> Path:
    """Installed on first use, in the lab's cache."""
    cache = Path(tool("kubectl")).parents[3]
    root = cache / "snakemake-python{}.{}".format(*sys.version_info)
    with open(cache / "snakemake.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((root / "complete").exists() and (root / "bin/python").exists()):
            output_of([sys.executable, "-m", "venv", "--clear", "--without-pip", root])
            install = ["install", "--quiet", "--no-compile", *PACKAGES]
            output_of([sys.executable, "-m", "pip", "--python", root / "bin/python", *install])
            (root / "bin/rsync").write_text(_RSYNC)
            (root / "bin/rsync").chmod(0o755)
            (root / "complete").touch()
    return root / "bin"
