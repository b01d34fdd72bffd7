"""The examples that work on the demo, run as they are written but for its ports and data directory."""

import json
import re

import httpx
import pytest
from click.testing import CliRunner

from gputally_cli.main import cli
from gputally_demo.simulation import SOURCES
from tests.docs.pages import PAGES, ROOT, blocks, shown
from tests.harness import Stack


@pytest.fixture(scope="module")
def demo():
    with Stack("--demo") as stack:
        stack.wait_until(lambda: len(stack.get("/v1/availability")["sources"]) == len(SOURCES), "every source")
        yield stack


def aimed(text, demo):
    if text in ("D", "/var/lib/gputally"):
        return str(demo.data_dir)
    text = text.replace("http://127.0.0.1:8080", demo.url).replace("http://127.0.0.1:8081", demo.scheduler_url)
    return text.replace("nats://127.0.0.1:4222", demo.nats_url)


def works_on_the_demo(words):
    if words[0] == "run" or "--email" in words:
        return False
    files = words[0] in ("export", "backup") and "--data-dir" in words
    return files or words[0] == "report" or "--demo" in words or "http://127.0.0.1:8080" in words


def test_the_commands_run(demo, tmp_path, monkeypatch):
    calls = [words for page in PAGES for words in shown(page, "gputally")]
    calls = [[aimed(word, demo) for word in words] for words in calls if works_on_the_demo(words)]
    assert {"status", "fit", "explain", "place", "scheduler", "report", "doctor", "export", "backup"} <= {
        words[0] for words in calls
    }

    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for words in calls:
        # In this process, since starting an interpreter for each would be most of the time.
        env = {"GPUTALLY_URL": demo.url} if words[0] == "report" else None
        done = CliRunner().invoke(cli, words, env=env, standalone_mode=False, catch_exceptions=False)
        # Whether a job fits depends on the hour, but the exit status must say what the answer does.
        refused = words[0] in ("fit", "why") and re.search("^No: ", done.stdout, re.MULTILINE)
        assert (done.return_value or 0) == (1 if refused else 0), (words, done.output)
        assert done.output, words


def test_the_requests_are_answered(demo):
    calls = [words for page in PAGES for words in shown(page, "curl")]
    assert calls
    for words in calls:
        url = next(aimed(word, demo) for word in words if word.startswith("http://127.0.0.1:808"))
        body = json.loads(words[words.index("-d") + 1]) if "-d" in words else None
        answer = httpx.request("POST" if body else "GET", url, json=body, timeout=60, trust_env=False)
        assert answer.status_code == 200, (words, answer.text)


def test_the_python_about_jobs_runs(demo, monkeypatch, capsys):
    """tests/query runs that of subscribing.md."""
    (example,) = blocks(ROOT / "docs/jobs.md", "python")
    monkeypatch.chdir(ROOT)
    demo.wait_until(lambda: not demo.get("/v1/jobs")["unknown_sources"], "every queue")
    exec(aimed(example, demo), {})
    first, *waiting = capsys.readouterr().out.splitlines()
    assert first.startswith("no [") and "students" in first
    assert {"genomics/typo no", "students/homework no"} <= set(waiting)
