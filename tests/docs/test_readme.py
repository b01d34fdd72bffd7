"""The README's examples do what it says, whatever the time: the demo's jobs come and go with the clock."""

import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from gputally_cli.main import cli
from tests.docs.pages import ROOT, blocks

README = ROOT / "README.md"
# Steps of 27 hours go through a week, and round the clock.
MOMENTS = [datetime(2027, 1, 4, 0, 20, tzinfo=UTC) + step * timedelta(hours=27) for step in range(8)]
PROMISES = {
    "what is free, by model": r"^MODEL +FREE .*^H100 80 GB +\d+",
    "who is waiting": r"genomics/typo +waiting",
    "who holds GPUs and does not use them": r"^demo-\S+ +\S+ +idle ",
    "write a pod that can start": r"^kind: Pod$",
    "the labels and pods behind a node's counts": r"nvidia\.com/gpu\.product=.* holds \d+ of",
}


@pytest.fixture(params=MOMENTS, ids=lambda moment: f"{moment:%a-%H}")
def run(request, monkeypatch):
    for module in ("gputally_demo", "gputally_cli.one_off"):
        monkeypatch.setattr(f"{module}.utc_now", lambda: request.param)
    monkeypatch.chdir(ROOT)

    def run(line, given=None):
        done = CliRunner().invoke(cli, shlex.split(line)[1:], given, standalone_mode=False, catch_exceptions=False)
        return done.return_value or 0, done.stdout

    return run


def test_the_output_is_as_shown(run):
    text = "".join(blocks(README, "console") + blocks(ROOT / "docs/jobs.md", "console"))
    sessions = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)+)", text, re.MULTILINE)
    assert [line.split()[1] for line, _ in sessions] == ["fit", "why", "why"]
    for line, shown in sessions:
        status, output = run(line)
        pattern = "".join(r"(?:.*\n)*" if row == "..." else re.escape(f"{row}\n") for row in shown.splitlines())
        assert re.fullmatch(pattern, output), (line, output)
        assert status == (1 if "\nNo: " in shown else 0), line


def test_each_command_does_what_its_comment_says(run):
    commands = dict(re.findall(r"^(gputally .*?) +# (.*)", "".join(blocks(README, "sh")), re.MULTILINE))
    assert list(commands.values()) == list(PROMISES)
    for line, comment in commands.items():
        status, output = run(line)
        assert status == 0 and re.search(PROMISES[comment], output, re.MULTILINE | re.DOTALL), (line, output)
        if " place " in line:
            status, answer = run("gputally fit --demo --file -", output)
            assert status == 0, answer
