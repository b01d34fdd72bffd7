"""JetStream's API, asked directly so that nothing is sent which NATS 2.9 would silently ignore."""

import json
from base64 import b64decode
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from nats import errors
from nats.aio.client import Client

Json = dict[str, Any]
NO_STREAM, NO_MESSAGE, TOO_MANY_CONSUMERS = 10059, 10037, 10026
NOT_WORKING = "JetStream does not"
"""Begins every message about a JetStream that hangs, is switched off or stores nothing."""
WHY_SILENT = "NATS may be overloaded. Or its disk may be full, or may have been"
_ANSWER_SECONDS = 8


class JetStreamError(errors.Error):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class DisabledError(JetStreamError):
    """Nothing listens for the request."""


class Stored(NamedTuple):
    position: int
    subject: str
    body: bytes


async def request(client: Client, subject: str, body: Json | None = None, headers: Json | None = None) -> Json:
    if not client.is_connected:
        raise errors.ConnectionReconnectingError
    try:
        reply = await client.request(subject, json.dumps(body or {}).encode(), _ANSWER_SECONDS, headers=headers)
        answer: Json = json.loads(reply.data)
    except (errors.NoRespondersError, ValueError):
        raise DisabledError(f"{NOT_WORKING} answer: it is not enabled (nats-server -js), or not ready yet") from None
    except TimeoutError:
        raise JetStreamError(f"{NOT_WORKING} answer; {WHY_SILENT}") from None
    if error := answer.get("error"):
        raise JetStreamError(f"JetStream refused: {error.get('description')}", error.get("err_code"))
    return answer


async def stream_info(client: Client, stream: str) -> Json | None:
    """None if there is no such stream."""
    return await _unless(NO_STREAM, client, f"$JS.API.STREAM.INFO.{stream}")


async def create_consumer(client: Client, stream: str, name: str, config: Json) -> Json:
    subject = ".".join(filter(None, ("$JS.API.CONSUMER.CREATE", stream, name, config.get("filter_subject"))))
    return await request(client, subject, {"stream_name": stream, "config": config})


def pull_request(consumer: Json, **wanted: int) -> dict[str, int]:
    """The `batch`, `max_bytes` and `expires` to ask for, within the limits that the server gave the consumer."""
    names = {"batch": "max_batch", "max_bytes": "max_bytes", "expires": "max_expires"}
    return {name: min(value, consumer["config"].get(names[name]) or value) for name, value in wanted.items()}


async def stored(client: Client, stream: str, **which: int | str) -> Stored | None:
    """One message, by `seq`, `last_by_subj`, or `seq` with `next_by_subj`."""
    if answer := await _unless(NO_MESSAGE, client, f"$JS.API.STREAM.MSG.GET.{stream}", which):
        message = answer["message"]
        return Stored(message["seq"], message["subject"], b64decode(message.get("data") or ""))
    return None


async def walk(client: Client, stream: str, pattern: str) -> AsyncIterator[Stored]:
    """The messages on `pattern`, one request each. It needs no consumer."""
    position = 0
    while message := await stored(client, stream, seq=position + 1, next_by_subj=pattern):
        yield message
        position = message.position


async def subjects_in(client: Client, stream: str, pattern: str) -> list[str]:
    found: list[str] = []
    while True:
        page_request = {"subjects_filter": pattern, "offset": len(found)}
        info = await request(client, f"$JS.API.STREAM.INFO.{stream}", page_request)
        found += (page := info["state"].get("subjects") or {})
        if not page or len(found) >= info.get("total", 0):
            return found


async def is_damaged(client: Client, stream: str) -> bool:
    """Whether its newest message cannot be read. NATS skips damage in older blocks of a stream by itself.

    NATS 2.9 goes on writing to a damaged newest block, and says that it has stored what nobody can read.
    """
    # One miss may only mean that the message was replaced, or expired, at that moment.
    for _ in range(3):
        if await stored(client, stream, last_by_subj=">"):
            return False
        info = await stream_info(client, stream)
        if not (info and info["state"]["messages"]):
            return False
    return True


async def _unless(code: int, client: Client, subject: str, body: Json | None = None) -> Json | None:
    try:
        return await request(client, subject, body)
    except JetStreamError as error:
        if error.code != code:
            raise
        return None
