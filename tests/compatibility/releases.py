"""The code of each release, taken from git history. To use the fixture in another folder, import `release`."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import ROOT, environment
from tests.harness.tools import output_of

RELEASES = {
    "0.1.0": "58e0f05",
}
"""The commit of each release. A line here runs every test in this folder against it."""


@dataclass(frozen=True)
class Code:
    """One version of gputally, which runs with the libraries that are installed now."""

    root: Path

    @property
    def env(self) -> dict[str, str]:
        return environment({"PYTHONPATH": f"{self.root / 'libs'}{os.pathsep}{self.root / 'services'}"})

    def python(self, program: str, *arguments) -> str:
        """What the program prints. In it, `import gputally` gives this version."""
        return output_of([sys.executable, "-P", "-c", program, *arguments], env=self.env, timeout=180)


class Release(Code):
    @property
    def executable(self) -> Path:
        """The command, as for `Stack(executable=…)`."""
        return self.root / "gputally"

    def gputally(self, *arguments) -> subprocess.CompletedProcess[str]:
        command = [self.executable, *map(str, arguments)]
        return subprocess.run(command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


TODAY = Code(ROOT)


def unpacked(version: str, folder: Path) -> Release:
    """Raises LookupError where git does not have its commit."""
    commit, found = RELEASES[version], Release(folder)
    archive = found.root / "code.tar"
    try:
        output_of(["git", "-C", ROOT, "archive", "--output", archive, commit, "libs", "services", "docs"])
    except (RuntimeError, FileNotFoundError):
        raise LookupError(f"release {version} needs commit {commit} from git; try `git fetch --unshallow`") from None
    output_of(["tar", "-xf", archive, "-C", found.root])
    python = shlex.join(["env", f"PYTHONPATH={found.env['PYTHONPATH']}", sys.executable])
    found.executable.write_text(f'#!/bin/sh\nexec {python} -P -m gputally_cli "$@"\n')
    found.executable.chmod(0o755)
    assert Path(found.python("import gputally; print(gputally.__file__)").strip()).is_relative_to(found.root)
    return found


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    try:
        return unpacked(request.param, tmp_path_factory.mktemp("release"))
    except LookupError as error:
        pytest.skip(str(error))
