"""Flags as a checked request."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gputally.errors import InputError

Request = TypeVar("Request", bound=BaseModel)


def from_flags(request: type[Request], flags: Mapping[str, object]) -> Request:
    """Takes the flags that were given, and that the request has a field for."""
    given = {name: value for name, value in flags.items() if name in request.model_fields and value not in (None, ())}
    try:
        return request.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {fault['msg'].removeprefix('Value error, ')}") from None
