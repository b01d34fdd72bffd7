"""Answers history requests on NATS, in pages that fit a message."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from gputally import subjects
from gputally.stopping import stop
from gputally_accounting.history.questions.readers import Readers, refusal
from gputally_runtime.messaging import bus
from gputally_runtime.messaging.history_requests import ASK, EVERY_DATABASE, HELLO, MORE, PAGE, Hello, Reply, Request
from gputally_runtime.tasks import start_task

_PAGE_BYTES = 900_000
_KEPT_SECONDS = 60


class Responder:
    def __init__(self, connection: Client, readers: Readers, hello: Callable[[], Hello]) -> None:
        self._connection, self._readers, self._hello = connection, readers, hello
        self._answering: set[asyncio.Task[None]] = set()
        self._unsent: dict[str, tuple[float, memoryview]] = {}

    async def run(self) -> None:
        names = (subjects.history(self._hello().database), subjects.history(EVERY_DATABASE, HELLO))
        subscriptions = [await self._connection.subscribe(name, cb=self._take) for name in names]
        try:
            while True:
                await asyncio.sleep(_KEPT_SECONDS)
                self._unsent = {token: rest for token, rest in self._unsent.items() if rest[0] > time.monotonic()}
        finally:
            for subscription in subscriptions:
                with suppress(*bus.TROUBLE):
                    await subscription.unsubscribe()
            await stop(*self._answering)

    async def _take(self, message: Msg) -> None:
        verb = message.subject.rpartition(".")[2]
        if not message.reply:
            return
        if verb == HELLO:
            await self._send(message, msgspec.json.encode(self._hello()))
        elif verb == PAGE:
            rest = self._unsent.pop(message.data.decode(errors="replace"), None)
            await self._send(message, rest[1] if rest else b"")
        elif verb == ASK:
            task = start_task(self._answer(message))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    async def _answer(self, message: Msg) -> None:
        try:
            request = msgspec.json.decode(message.data, type=Request)
        except msgspec.DecodeError as error:
            text = f"accounting does not understand the question ({error}); run one version of gputally throughout"
            await self._send(message, refusal(Reply(refusal="unavailable", message=text)))
        else:
            await self._send(message, await self._readers.answer(request))

    async def _send(self, message: Msg, body: bytes | memoryview) -> None:
        size, headers = min(_PAGE_BYTES, self._connection.max_payload - 1024), None
        if len(body) > size:
            headers = {MORE: secrets.token_hex(12)}
            self._unsent[headers[MORE]] = time.monotonic() + _KEPT_SECONDS, memoryview(body)[size:]
        with suppress(*bus.TROUBLE):
            await self._connection.publish(message.reply, bytes(body[:size]), headers=headers)
