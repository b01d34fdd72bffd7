import fcntl
import json
import os
import sys

import pytest

from tests.harness import ROOT, node, pod
from tests.harness.tools import output_of


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """One node of 8 GPUs, 5 of them free."""
    file = tmp_path_factory.mktemp("dump") / "cluster.json"
    items = [node("node-a"), pod("job", 3, node="node-a") | {"status": {"phase": "Running"}}]
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return file


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    """The bin folder of a new environment that holds the built wheel and only what it depends on."""
    base = tmp_path_factory.getbasetemp()
    work = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "wheel"
    work.mkdir(exist_ok=True)
    with (work / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (work / "venv/bin/gputally").exists():
            pip = [sys.executable, "-m", "pip", "--quiet"]
            output_of([*pip, "wheel", "--no-deps", "--wheel-dir", work, ROOT])
            output_of([sys.executable, "-m", "venv", "--without-pip", work / "venv"])
            install = ["install", "--no-compile", "--constraint", ROOT / "constraints.txt", *work.glob("*.whl")]
            output_of([*pip, "--python", work / "venv/bin/python", *install])
    return work / "venv/bin"
