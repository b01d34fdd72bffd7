"""Most documented command lines need a site of the reader's own, so they are only parsed."""

import re

import click
import pytest

from gputally_cli.main import cli
from tests.docs.pages import PAGES, ROOT, mentioned, shown


def parse(words, whole=True):
    """Click's own parsing, short of opening files. Within a sentence, arguments and values may be placeholders."""
    command, context = cli, click.Context(cli, **cli.context_settings)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        if not whole and words[0].isupper():
            return
        _, command, words = command.resolve_command(context, words)
        context = click.Context(command, parent=context, **command.context_settings)
    if not whole:
        known = {flag for each in command.get_params(context) for flag in (*each.opts, *each.secondary_opts)}
        if unknown := [word for word in words if word.startswith("--") and word not in known]:
            raise click.NoSuchOption(unknown[0])
        return
    values, extra, _ = command.make_parser(context).parse_args(list(words))
    if extra:
        raise click.UsageError(f"extra arguments: {extra}")
    for parameter in command.params:
        value = values.get(parameter.name)
        if parameter.required and not isinstance(value, str | list | tuple):
            raise click.MissingParameter(ctx=context, param=parameter)
        if isinstance(value, str) and not isinstance(parameter.type, click.Path | click.File):
            parameter.type.convert(value, parameter, context)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_line_parses(page):
    for words in shown(page, "gputally"):
        parse(words)
    for words in mentioned(page, "gputally"):
        parse(words, whole=False)


def test_command_lines_are_found_in_pipes_and_behind_variables_and_other_programs():
    found = [words for page in PAGES for words in shown(page, "gputally")]
    assert ["status", "--from", "-"] in found and ["backup", "/data/backup.duckdb"] in found
    assert ["serve", "accounting"] in [words[:2] for words in found]


@pytest.mark.parametrize(
    "line", ["stats", "status --jsno", "fit --gpus four", "place --format helm", "explain", "status x"]
)
def test_a_wrong_command_line_does_not_parse(line):
    with pytest.raises(click.UsageError):
        parse(line.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_make_target_exists(page):
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    calls = shown(page, "make") + mentioned(page, "make")
    assert {words[0] for words in calls if "=" not in words[0]} <= targets
