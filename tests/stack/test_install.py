"""The ways to install gputally, each tried outside the checkout."""

import configparser
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gputally import __version__
from tests.harness import ROOT, Stack, environment, wait_until
from tests.harness.process import living
from tests.harness.tools import output_of


def free_gpus(command, dump):
    answer = output_of([command, "status", "--json", "--from", dump], cwd=dump.parent, env=environment())
    return [group["free"] for group in json.loads(answer)["groups"]]


def test_every_dependency_is_pinned_to_a_version_that_the_project_accepts():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        version = pins.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run `make constraints`"
    assert f"appVersion: {__version__}\n" in (ROOT / "deploy/helm/gputally/Chart.yaml").read_text()


@pytest.mark.real
def test_the_wheel_holds_every_file_of_the_packages_and_works(installed_wheel, dump):
    [wheel] = installed_wheel.parents[1].glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    tracked = output_of(["git", "ls-files", "libs", "services"], cwd=ROOT).splitlines()
    assert {path.partition("/")[2] for path in tracked} <= packed
    assert any(name.endswith("/LICENSE") for name in packed)
    assert free_gpus(installed_wheel / "gputally", dump) == [5]


@pytest.mark.real
def test_an_install_from_a_git_url_works(installed_wheel, dump, tmp_path):
    # The same dependencies as the wheel's, linked rather than downloaded again.
    venv = tmp_path / "venv"
    output_of([sys.executable, "-m", "venv", "--without-pip", venv])
    [packages], [dependencies] = (each.glob("lib/*/site-packages") for each in (venv, installed_wheel.parent))
    for dependency in dependencies.iterdir():
        if not dependency.name.startswith("gputally"):
            (packages / dependency.name).symlink_to(dependency)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    output_of([*pip, "install", "--no-compile", f"git+file://{ROOT}"], cwd=tmp_path)
    assert free_gpus(venv / "bin/gputally", dump) == [5]


@pytest.mark.real
def test_the_systemd_units_command_watches_a_pool_and_dies_whole(installed_wheel, pool, tmp_path):
    text = (ROOT / "deploy/systemd/gputally.service").read_text().replace("/opt/gputally/bin", str(installed_wheel))
    if shutil.which("systemd-analyze"):
        (tmp_path / "gputally.service").write_text(text)
        done = subprocess.run(["systemd-analyze", "verify", tmp_path / "gputally.service"], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(text.replace("/etc/gputally", str(tmp_path)))
    executable, verb, *arguments, flag, data_dir = shlex.split(unit["Service"]["ExecStart"])
    assert (verb, flag, data_dir) == ("run", "--data-dir", f"/var/lib/{unit['Service']['StateDirectory']}")
    (tmp_path / "gputally.yaml").write_text(f"sources: [{{name: campus, collector: '{pool.collector}'}}]")
    with Stack(*arguments, executable=executable) as stack:
        stack.wait_for_counts("campus", free=2, reserved=4)
        family = stack.process.family()
        assert len(family) > 5, "ingest has a subprocess for HTCondor's bindings"
        stack.process.signal(signal.SIGKILL)
        wait_until(lambda: not living(family), "every descendant to end", timeout=30)
