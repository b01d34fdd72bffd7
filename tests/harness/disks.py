"""A small file system that a test can really fill."""

import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def small_disk(folder, options):
    """A tmpfs on a new `folder`. The test is skipped where none may be mounted."""
    folder.mkdir()
    done = subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"mounting a small disk needs root: {done.stderr.strip()}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
