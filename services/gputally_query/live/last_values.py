"""Reads the last values that JetStream keeps, thousands at a time."""

import asyncio
import json
from collections.abc import AsyncGenerator
from uuid import uuid4

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError

from gputally.subjects import AVAILABILITY_STREAM

_BATCH = 250
_ANSWER_SECONDS = 10
_NO_SUCH_STREAM = 10059
_ENDS = ("404", "408")


async def last_values(connection: Client, subject: str | None = None) -> AsyncGenerator[Msg, None]:
    """Every message in the availability stream, or those on `subject`. There are none before the stream is made."""
    name = f"query-{uuid4().hex}"
    consumer = f"{AVAILABILITY_STREAM}.{name}"
    config = {
        "name": name,
        "ack_policy": "none",
        "filter_subject": subject or "",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": 2 * _ANSWER_SECONDS * 10**9,
    }
    request = json.dumps({"stream_name": AVAILABILITY_STREAM, "config": config}).encode()
    try:
        reply = await connection.request(f"$JS.API.CONSUMER.CREATE.{consumer}", request, timeout=_ANSWER_SECONDS)
    except NoRespondersError:
        raise NatsError("JetStream does not answer") from None
    if error := json.loads(reply.data).get("error"):
        if error.get("err_code") == _NO_SUCH_STREAM:
            return
        raise NatsError(f"JetStream: {error.get('description')}")
    arrived: asyncio.Queue[Msg] = asyncio.Queue()
    inbox = connection.new_inbox()
    subscription = await connection.subscribe(inbox, cb=arrived.put)
    pull = json.dumps({"batch": _BATCH, "no_wait": True}).encode()
    try:
        while True:
            await connection.publish(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}", pull, inbox)
            for _ in range(_BATCH):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    message = await arrived.get()
                if status := (message.headers or {}).get("Status"):
                    if status in _ENDS:
                        return
                    raise NatsError(f"JetStream ended the reading of last values with status {status}")
                yield message
                # The reply subject ends in the number of messages that are left.
                if message.reply.endswith(".0"):
                    return
    finally:
        if connection.is_connected:
            await subscription.unsubscribe()
            await connection.publish(f"$JS.API.CONSUMER.DELETE.{consumer}", b"", connection.new_inbox())
