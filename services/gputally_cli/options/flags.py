"""Flags as a checked request, and a request's fields as flags."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import click
from pydantic import BaseModel, ValidationError

from gputally.errors import InputError
from gputally_runtime.validation import plain_words

Request = TypeVar("Request", bound=BaseModel)
PORT = click.IntRange(1, 65535)


def from_flags(request: type[Request], flags: Mapping[str, object]) -> Request:
    """Takes the flags that were given, and that the request has a field for."""
    given = {name: value for name, value in flags.items() if name in request.model_fields and value not in (None, ())}
    try:
        return request.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {plain_words(fault)}") from None


def as_flags(message: str) -> str:
    """Messages name a request's fields, as `kind` or `kind=whole`. This spells those that the command has as flags."""
    flags = {flag for parameter in click.get_current_context().command.params for flag in parameter.opts}

    def spelled(field: re.Match[str]) -> str:
        if field[0] == "`command`":
            return "the command after `--`"
        if (flag := f"--{field[1].replace('_', '-')}") not in flags:
            return field[0]
        return flag if field[2] is None else f"{flag} {shlex.quote(field[2])}"

    return re.sub(r"`([a-z_]+)(?:=([^`]*))?`", spelled, message)


@contextmanager
def errors_as_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(as_flags(str(error))) from None
