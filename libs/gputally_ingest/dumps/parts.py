"""What the parsers yield, and what a scheduler says about its own dumps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Object = dict[str, Any]
Part = tuple[Literal["item", "list", "value"], Any, Object]
"""What a parser yields, so that a long list is never held whole.

("item", x, fields) is one of a document's `items`, with the document's fields so far; ("list", count, fields) ends
such a document; ("value", x, {}) is any other document, or an element of a top-level array.
"""


@dataclass(frozen=True)
class DumpFormat:
    command: str
    """The command that saves a dump."""
    recognises: Callable[[Part], bool]
    """Whether a part shows that its file is from this scheduler."""
    objects: Callable[[Iterator[Part]], Iterator[Object]]
    """From a file's parts to the objects that the scheduler's reader takes."""
    parsers: dict[str, Callable[[Iterator[str]], Iterator[Part]]] = field(default_factory=dict)
    """Its own text formats, beside JSON and YAML, each by a pattern for the start of its data."""
    unusable: dict[str, str] = field(default_factory=dict)
    """Patterns for the start of output that lacks what is needed, each with what that output is."""
    long_lists: tuple[str, ...] = ()
    """Fields of a JSON document that may be too long to hold. Their items come first, as documents of a few each."""
    error: Callable[[str], Object] | None = None
    """Makes an object of an error message among the data, so that the reader knows that something is missing."""
