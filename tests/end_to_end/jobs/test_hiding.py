"""With `hide_names`, answers about jobs name nobody, and still explain each waiting job."""

import json

import pytest
from click.testing import CliRunner

from gputally_cli.main import cli
from tests.end_to_end.jobs.dumps import SUBMIT_FILE, Dumps, manifest
from tests.harness import Stack

NAME = "zelda"
HIDING = {"GPUTALLY_HIDE_NAMES": "true"}


def all_answers(flags, env=None):
    def printed(*words, input=None):
        return CliRunner().invoke(cli, [*words, *flags], input=input, env=env, catch_exceptions=False).output

    jobs = json.loads(printed("jobs", "--json"))["jobs"]
    whys = [printed("why", job["job"], "--json") for job in jobs if job["state"] == "waiting"]
    assert [json.loads(why)["verdict"] for why in whys] == ["no"] * 3
    files = (manifest(8, 2), manifest(2, 1, "students"), SUBMIT_FILE.format(gpus=4, copies=1))
    return [
        json.dumps(jobs),
        *whys,
        *(printed("fit", "-f", "-", "--json", input=text) for text in files),
        *(printed("jobs", flag, NAME, "--json") for flag in ("--user", "--search")),
        printed("status", "--json"),
    ]


def test_a_dump_shows_names_only_if_they_are_not_hidden(tmp_path):
    flags = Dumps(tmp_path, NAME).flags
    assert NAME in all_answers(flags)[0]
    *hidden, by_user, by_search, status = all_answers(flags, HIDING)
    assert [text for text in (*hidden, status) if NAME in text] == []
    assert json.loads(by_user)["jobs"] == json.loads(by_search)["jobs"] == []


@pytest.mark.nats
def test_the_services_hide_them_too(tmp_path):
    with Stack(*Dumps(tmp_path, NAME).flags, env=HIDING) as stack:
        stack.wait_until(lambda: stack.get("/v1/demand")["jobs"] == 4, "the waiting jobs")
        assert [text for text in all_answers(["--url", stack.url]) if NAME in text] == []
