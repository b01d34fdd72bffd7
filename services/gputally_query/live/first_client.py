"""Answers for the client of release 0.1, which refuses a whole answer if one source has a type that it does not know.

That client does not name itself, so a bare `urllib` call looks the same. Nothing is therefore left out: such sources
move to fields that the client ignores.
"""

from typing import TypeVar

from pydantic import ConfigDict
from starlette.requests import HTTPConnection

from gputally.availability import Availability, NodePage
from gputally.base import FIRST_SOURCE_TYPES, Message

Answer = TypeVar("Answer", Availability, NodePage)


class _Split(Message):
    model_config = ConfigDict(extra="allow")


def may_be_first_client(request: HTTPConnection) -> bool:
    """It read events with httpx, and all else with urllib, and never said what it accepts."""
    library = "python-httpx/" if request.url.path.endswith("/v1/events") else "Python-urllib/"
    return request.headers.get("user-agent", "").startswith(library) and request.headers.get("accept", "*/*") == "*/*"


def for_first_client(answer: Answer) -> Message:
    later = {source.name for source in answer.sources if source.type not in FIRST_SOURCE_TYPES}
    if not later:
        return answer
    fields = dict(answer)
    for name in fields.keys() & {"sources", "groups", "findings", "nodes"}:
        items, owner = fields[name], "name" if name == "sources" else "source"
        fields[name] = [item for item in items if getattr(item, owner) not in later]
        fields[f"other_{name}"] = [item for item in items if getattr(item, owner) in later]
    return _Split(**fields)
