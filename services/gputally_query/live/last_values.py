"""Reads the last values that JetStream keeps, thousands at a time."""

import asyncio
import json
from collections.abc import AsyncGenerator
from uuid import uuid4

from nats.aio.client import Client
from nats.aio.msg import Msg

from gputally import jetstream
from gputally.jetstream import JetStreamError
from gputally.subjects import AVAILABILITY_STREAM

_BATCH = 250
_ANSWER_SECONDS = 10
_ENDS = ("404", "408")


async def last_values(connection: Client, subject: str = "") -> AsyncGenerator[tuple[str, bytes], None]:
    """The subject and body of every last value, or of those on `subject`. There are none before the stream is made."""
    name = f"query-{uuid4().hex}"
    consumer = f"{AVAILABILITY_STREAM}.{name}"
    config = {
        "name": name,
        "ack_policy": "none",
        "filter_subject": subject,
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": 2 * _ANSWER_SECONDS * 10**9,
    }
    try:
        made = await jetstream.create_consumer(connection, AVAILABILITY_STREAM, name, config)
    except JetStreamError as error:
        if error.code == jetstream.TOO_MANY_CONSUMERS:
            # Subscribers have taken them all. This way is slower, and needs none.
            async for stored in jetstream.walk(connection, AVAILABILITY_STREAM, subject or ">"):
                yield stored.subject, stored.body
        elif error.code != jetstream.NO_STREAM:
            raise
        return
    arrived: asyncio.Queue[Msg] = asyncio.Queue()
    inbox = connection.new_inbox()
    subscription = await connection.subscribe(inbox, cb=arrived.put)
    pull = jetstream.pull_request(made, batch=_BATCH) | {"no_wait": True}
    try:
        while True:
            await connection.publish(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}", json.dumps(pull).encode(), inbox)
            for _ in range(pull["batch"]):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    message = await arrived.get()
                if status := (message.headers or {}).get("Status"):
                    if status in _ENDS:
                        return
                    raise JetStreamError(f"JetStream ended the reading of last values with status {status}")
                yield message.subject, message.data
                # The reply subject ends in the number of messages that are left.
                if message.reply.endswith(".0"):
                    return
    finally:
        if connection.is_connected:
            await subscription.unsubscribe()
            await connection.publish(f"$JS.API.CONSUMER.DELETE.{consumer}", b"", connection.new_inbox())
