"""Turns a delivery into an event, or into the reason why it is set aside."""

from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple, get_args

from pydantic import TypeAdapter, ValidationError

from gputally.inventory import Event, InventoryEvent
from gputally_accounting.messaging.consumer import Delivery

EVENT_TYPES = {kind.model_fields["type"].default for kind in get_args(get_args(InventoryEvent)[0])}
_HIGHEST_SERIAL = 2**52
"""Leaves room for every epoch to be outranked."""
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)


class Unreadable(Event):
    """An event of which only the envelope could be read. It still takes its place in the order."""

    type: str


class Arrival(NamedTuple):
    event: Event
    delivery: Delivery


@cache
def event_adapter() -> TypeAdapter[InventoryEvent]:
    return TypeAdapter(InventoryEvent)


def decode(source: str, body: bytes) -> tuple[Event | None, str | None]:
    """The event as far as it can be read, and what is wrong with it."""
    event: Event
    reason = None
    try:
        event = event_adapter().validate_json(body)
    except (ValidationError, OverflowError) as error:
        reason = _first_fault(error)
        try:
            event = Unreadable.model_validate_json(body)
        except (ValidationError, OverflowError):
            return None, reason
    if event.source != source:
        return None, "it names another source than its subject does"
    if event.epoch > _HIGHEST_SERIAL or event.sequence > _HIGHEST_SERIAL or event.at < _EARLIEST:
        return None, "its epoch, sequence or time is out of range"
    return event, reason


def _first_fault(error: ValidationError | OverflowError) -> str:
    if isinstance(error, OverflowError):
        return "a time is out of range"
    fault = error.errors(include_input=False)[0]
    if fault["type"] == "union_tag_invalid":
        return "its type is unknown, and may be a later release's"
    place = ".".join(map(str, fault["loc"]))
    return (f"{place}: {fault['msg']}" if place else fault["msg"])[:300]
