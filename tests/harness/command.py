"""The installed command, kept away from the user's kubeconfig, HTCondor configuration and data."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

GPUTALLY = str(Path(sys.executable).with_name("gputally"))
USERS_OWN = ("GPUTALLY_", "KUBERNETES_", "_CONDOR_", "_condor_")


@cache
def _home() -> str:
    home = tempfile.mkdtemp(prefix="gputally-home-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return home


def isolation() -> dict[str, str]:
    return {"KUBECONFIG": f"{_home()}/no-kubeconfig", "CONDOR_CONFIG": "ONLY_ENV", "XDG_DATA_HOME": f"{_home()}/data"}


def environment(extra=None) -> dict[str, str]:
    """For a child process. In `extra`, None removes a variable."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(USERS_OWN)}
    merged = {**kept, **isolation(), "HOME": _home(), "COLUMNS": "160", "NO_COLOR": "1", **(extra or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def gputally(*arguments, env=None, input=None, cwd=None, timeout=180) -> subprocess.CompletedProcess[str]:
    """Runs to the end. `input` may be text or bytes. A traceback fails the test, whatever the exit status."""
    done = subprocess.run(
        [GPUTALLY, *map(str, arguments)],
        env=environment(env),
        input=input.encode() if isinstance(input, str) else input or b"",
        cwd=cwd,
        capture_output=True,
        timeout=timeout,
    )
    stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    assert "Traceback (most recent call last)" not in stderr, stderr
    return subprocess.CompletedProcess(done.args, done.returncode, stdout, stderr)
