"""Dumps with right answers, run through the command. README.md says where the answers come from."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from gputally.base import STATES
from gputally.errors import InputError
from gputally_cli.main import cli

CASES = [
    pytest.param(index.parent, case, id=f"{index.parent.name}/{name}")
    for index in sorted(Path(__file__).parent.glob("*/cases.json"))
    for name, case in json.loads(index.read_text()).items()
]


def ask(*args):
    return json.loads(CliRunner().invoke(cli, [*args, "--json"], catch_exceptions=False).stdout)


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_the_counts_findings_and_fit_are_right(folder, case):
    sources = [word for name in case["files"] for word in ("--from", str(folder / name))]
    if case.get("or_refused") and isinstance(CliRunner().invoke(cli, ["status", *sources]).exception, InputError):
        return
    status = ask("status", *sources)
    for group in status["groups"]:
        assert sum(group[state] for state in STATES) == group["total"]
    for wanted in case["expect"]:
        groups = [group for group in status["groups"] if wanted.get("where", {}).items() <= group.items()]
        assert {field: sum(group[field] for group in groups) for field in wanted["sums"]} == wanted["sums"]
    codes = {finding["code"] for finding in status["findings"]}
    assert codes >= set(case.get("findings", [])) and codes.isdisjoint(case.get("no_findings", []))
    assert all(finding["remedy"] and finding["since"] for finding in status["findings"])
    if "physical_gpus" in case:
        assert sum(source["physical_gpus"] or 0 for source in status["sources"]) == case["physical_gpus"]
    placements = {flags: ask("fit", *sources, *flags.split())["placements"] for flags in case.get("fit", {})}
    assert placements == case.get("fit", {})


def outcome(answer):
    return answer["why_not"][0]["reason"] if answer["verdict"] == "no" else answer["verdict"]


@pytest.mark.parametrize(("folder", "case"), [each for each in CASES if "jobs" in each.values[1]])
def test_job_files_and_waiting_jobs_get_the_right_verdict_and_reason(folder, case):
    sources = [word for name in case["files"] for word in ("--from", str(folder / name))]
    files = {name: ask("fit", *sources, "--file", str(folder / name), "--user", "carol") for name in case["jobs"]}
    assert {name: outcome(answer) for name, answer in files.items()} == case["jobs"]
    assert {job: outcome(ask("why", job, *sources)) for job in case.get("why", {})} == case.get("why", {})
