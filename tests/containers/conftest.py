import fcntl
import os
import shutil
from contextlib import closing

import docker
import pytest

from tests.containers.compose import TAG, clone
from tests.harness.tools import output_of


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """The Docker engine, after `make images` in a fresh clone."""
    try:
        client = docker.from_env(timeout=180)
    except docker.errors.DockerException as error:
        pytest.skip(f"no Docker engine: {error}")
    with closing(client):
        if not shutil.which("docker"):
            pytest.skip("no Docker engine: the docker command is not on PATH")
        base = tmp_path_factory.getbasetemp()
        work = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        with (work / "images.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (work / "images.done").exists():
                output_of(["make", "images", f"IMAGE_TAG={TAG}"], cwd=clone(tmp_path_factory.mktemp("images")))
                (work / "images.done").touch()
        yield client
