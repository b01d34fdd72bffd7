"""Nothing that a release offered has gone, and nothing new is demanded of its callers. No server is needed."""

import json
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from tests.compatibility.documents import Interface, settings
from tests.compatibility.releases import TODAY

LIST_NAMES = Path(__file__).with_name("list_names.py").read_text()


@pytest.fixture(scope="module")
def names(release):
    return json.loads(release.python(LIST_NAMES, "own")), json.loads(TODAY.python(LIST_NAMES))


@pytest.fixture(scope="module")
def interfaces(release):
    return Interface(release), Interface(TODAY)


def test_no_python_name_argument_command_or_flag_has_gone(names):
    then, now = (set(each["offers"]) for each in names)
    assert {"gputally.HttpClient.fit(shape at 1)", "gputally.Group.free", "gputally export --format csv"} <= then
    assert sorted(then - now) == []


def test_no_function_or_command_needs_more_than_it_did(names):
    then, now = (each["needs"] for each in names)
    assert then["gputally import"] == ["<argument 0>", "--source"]
    assert {name: more for name in then if (more := set(now.get(name, [])) - set(then[name]))} == {}


def test_the_command_keeps_its_entry_point():
    assert entry_points(group="console_scripts")["gputally"].value == "gputally_cli.main:main"


def test_no_setting_has_gone(release):
    assert "history.smtp.host" in settings(release)
    assert sorted(settings(release) - settings(TODAY)) == []


def test_no_route_parameter_subject_or_field_has_gone(interfaces):
    then, now = ({*each.sent, *each.accepted} for each in interfaces)
    assert "gputally.v1.availability.source.{source} SourceSnapshot.groups[].free" in then
    assert "query: GET /v1/fit ?gpus" in then
    assert sorted(then - now) == []


def test_every_request_that_was_valid_still_is(interfaces):
    then, now = interfaces
    choices = {name: values for name, values in now.accepted.items() if values - {None}}
    assert {name: gone for name in choices if (gone := then.accepted.get(name, set()) - choices[name])} == {}
    assert [name for holder, name in now.required - then.required if holder in then.accepted] == []


def test_no_field_takes_a_value_that_the_released_client_would_refuse(interfaces):
    then, now = interfaces
    assert then.sent["query: GET /v1/availability gives application/json.groups[].tier"] == {"prioritized", "shared"}
    refused = {}
    for name, known in then.sent.items():
        new = now.sent.get(name, set()) - known
        refused[name] = new if known - {None} else new & {None}
    # A later scheduler's format goes only to a caller that names it or its source: see test_later_schedulers.py.
    refused["scheduler-config: POST /v1/placement gives application/json.format"] -= {"slurm"}
    assert {name: values for name, values in refused.items() if values} == {}
