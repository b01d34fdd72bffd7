"""What is wrong with one field of a request, in plain words."""

from collections.abc import Mapping
from typing import Any

_WORDS = {
    "missing": "this is required",
    "extra_forbidden": "there is no such field",
    "int_parsing": "enter a whole number",
    "int_from_float": "enter a whole number",
    "int_type": "enter a whole number",
    "int_parsing_size": "enter a smaller number",
    "float_parsing": "enter a number",
    "float_type": "enter a number",
    "finite_number": "enter a number",
    "bool_parsing": "enter true or false",
    "bool_type": "enter true or false",
    "string_type": "enter text",
    "string_too_short": "this cannot be empty",
    "string_too_long": "use at most {max_length:,} characters",
    "list_type": "give a list",
    "too_long": "give at most {max_length:,}",
    "literal_error": "choose {expected}",
    "greater_than_equal": "enter {ge:.15g} or more",
    "greater_than": "enter more than {gt:.15g}",
    "less_than_equal": "enter {le:.15g} or less",
    "less_than": "enter less than {lt:.15g}",
}


def plain_words(fault: Mapping[str, Any]) -> str:
    """`fault` is one of pydantic's `errors()`."""
    if words := _WORDS.get(fault["type"]):
        return words.format_map(fault.get("ctx", {}))
    return str(fault["msg"]).removeprefix("Value error, ")
