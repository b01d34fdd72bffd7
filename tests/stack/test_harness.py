"""The rules of tests/conftest.py can fail, and the drivers drive."""

import subprocess
import sys

import pytest

from tests.harness import ROOT, environment, node, pod, wait_until

SAMPLE = """
import asyncio, subprocess, pytest

def test_clean(): pass
def test_process(): subprocess.Popen(["sleep", "600"])
async def test_task(): asyncio.create_task(asyncio.sleep(600))
def test_skip(): pytest.skip("not today")
def test_docker(): pytest.skip("no Docker engine")
"""


def test_a_leaked_process_a_leaked_task_and_a_skip_in_ci_each_fail(tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    plugins = ["-p", "tests.conftest", "-p", "pytest_asyncio.plugin", "--asyncio-mode=auto"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rfE", *plugins],
        cwd=tmp_path,
        env=environment({"CI": "true", "PYTHONPATH": ROOT, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}),
        capture_output=True,
        text=True,
    )
    faults = [line.split()[1] for line in done.stdout.splitlines() if line.startswith(("FAILED", "ERROR"))]
    assert sorted(faults) == [f"test_sample.py::test_{name}" for name in ("process", "skip", "task")], done.stdout


@pytest.mark.real
def test_the_cluster_binds_a_pod_and_is_emptied(cluster):
    cluster.create(node("a"), pod("job", 3))
    assert wait_until(cluster.bound) == {"job": "a"}
    cluster.reset()
    assert cluster.kubectl("get", "nodes,pods", "-A") == ""


@pytest.mark.real
def test_the_pool_runs_a_job_and_is_emptied(pool):
    pool.wait_until_running(pool.submit(2, machine="gpu02"))
    pool.reset()
    assert {slot["State"] for slot in pool.slots()} == {"Unclaimed"}
