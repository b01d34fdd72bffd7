"""Finds the accounting databases, and puts questions to all of them."""

import asyncio
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import NoRespondersError

from gputally import subjects
from gputally.errors import InputError, UnreachableError
from gputally_runtime.messaging import bus
from gputally_runtime.messaging.history_requests import (
    ASK,
    EVERY_DATABASE,
    HELLO,
    MORE,
    PAGE,
    Hello,
    Reply,
    Request,
    Table,
)
from gputally_runtime.messaging.permissions import HISTORY_INBOX

_HELLO_SECONDS = 4
_LATE_REPLY_SECONDS = 0.1
_STARTING_UNTIL = time.monotonic() + 5
_REMEMBERED_SECONDS = 3600
_LONGEST_REFUSAL = 10_000


class _RawTable(msgspec.Struct):
    rows: list[msgspec.Raw]
    thinned: bool = False


class _RawReply(msgspec.Struct):
    tables: list[_RawTable]


@dataclass
class Replies:
    """What the databases answered, as it came, so that another process can do the decoding."""

    questions: int
    pages: list[list[bytes]]

    @property
    def size(self) -> int:
        return sum(len(page) for pages in self.pages for page in pages)

    def tables(self) -> list[Table]:
        """For each question, the rows of every database together. It gives up the pages, since both are large."""
        merged = [Table([]) for _ in range(self.questions)]
        while self.pages:
            reply = msgspec.json.decode(b"".join(self.pages.pop(0)), type=_RawReply)
            for table, part in zip(merged, reply.tables, strict=True):
                # Rows repeat a few names. Sharing those as each row is decoded halves the memory.
                rows = map(msgspec.json.decode, part.rows)
                table.rows += ([sys.intern(cell) if type(cell) is str else cell for cell in row] for row in rows)
                table.thinned |= part.thinned
        return merged


@dataclass
class Databases:
    """The databases that one HTTP request asks. One that fails is left out from then on, and the answer says so."""

    connection: Client | None
    deadline_seconds: float
    present: dict[str, Hello] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    """Why each database gave no answer."""
    sources: dict[str, set[str]] = field(default_factory=dict)
    """Those that each database is known to hold."""

    @property
    def missing_sources(self) -> list[str]:
        return sorted(source for database in self.failed for source in self.sources.get(database, ()))

    async def ask(self, request: Request) -> list[Table]:
        return (await self.fetch(request)).tables()

    async def fetch(self, request: Request) -> Replies:
        body = msgspec.json.encode(request)
        replies = await asyncio.gather(*(self._ask_one(database, body) for database in self.present))
        for database, reply in zip(list(self.present), replies, strict=True):
            if isinstance(reply, Reply):
                if reply.refusal == "bad_request":
                    raise InputError(reply.message)
                self.failed[database] = reply.message
                del self.present[database]
        self.require_one()
        return Replies(len(request.questions), [reply for reply in replies if isinstance(reply, list)])

    def require_one(self) -> None:
        if not self.present:
            cause = next(iter(self.failed.values()), "no accounting service answers")
            raise UnreachableError(f"history is not available: {cause}")

    async def _ask_one(self, database: str, body: bytes) -> list[bytes] | Reply:
        """The pages of its answer, or its refusal."""
        assert self.connection
        try:
            # Accounting's own deadline comes first, and says more.
            page = await _request(self.connection, subjects.history(database, ASK), body, self.deadline_seconds + 5)
            pages = [page.data]
            while token := (page.headers or {}).get(MORE):
                page = await _request(self.connection, subjects.history(database, PAGE), token.encode(), _HELLO_SECONDS)
                pages.append(page.data)
            short = sum(map(len, pages)) <= _LONGEST_REFUSAL
            return reply if short and (reply := msgspec.json.decode(b"".join(pages), type=Reply)).refusal else pages
        except (*bus.TROUBLE, msgspec.DecodeError):
            return Reply(refusal="unavailable", message="accounting stopped answering")


async def _request(connection: Client, subject: str, body: bytes, timeout: float) -> Msg:
    """As `Client.request`, but with the inbox on which accounting may answer."""
    subscription = await connection.subscribe(f"{HISTORY_INBOX}.{uuid4().hex}")
    try:
        await connection.publish(subject, body, reply=subscription.subject)
        answer = await subscription.next_msg(timeout)
    finally:
        with suppress(*bus.TROUBLE):
            await subscription.unsubscribe()
    if not answer.data:
        raise NoRespondersError
    return answer


class DatabaseFinder:
    """Source snapshots name most databases. One that holds only imported history is found by a broadcast."""

    def __init__(self) -> None:
        self._heard: dict[str, tuple[float, Hello]] = {}
        self._connection: Client | None = None
        self._inbox = ""
        self._replied = asyncio.Event()

    async def find(self, connection: Client, named: Mapping[str, str | None], deadline_seconds: float) -> Databases:
        """`named` gives the database of each live source."""
        while True:
            databases = await self._greet_all(connection, Databases(connection, deadline_seconds), named)
            # The services start together, and accounting may be a moment behind.
            if databases.present or time.monotonic() > _STARTING_UNTIL:
                databases.require_one()
                return databases
            await asyncio.sleep(_LATE_REPLY_SECONDS)

    async def _greet_all(self, connection: Client, databases: Databases, named: Mapping[str, str | None]) -> Databases:
        for source, database in named.items():
            if database:
                databases.sources.setdefault(database, set()).add(source)
        with suppress(*bus.TROUBLE):
            await self._broadcast(connection, wait=not databases.sources and not self._heard)
        now = time.monotonic()
        self._heard = {name: heard for name, heard in self._heard.items() if now - heard[0] < _REMEMBERED_SECONDS}
        for database, (_, hello) in self._heard.items():
            databases.sources.setdefault(database, set()).update(name for name in hello.sources if not named.get(name))
        hellos = await asyncio.gather(*(self._greet(connection, database) for database in databases.sources))
        # One that was new to us may have answered the call meanwhile.
        databases.present = {name: heard[1] for name, heard in self._heard.items() if name not in databases.sources}
        for database, answer in zip(databases.sources, hellos, strict=True):
            if answer:
                databases.present[database] = answer
        taken_over = {source for hello in databases.present.values() for source in hello.sources}
        for database, sources in databases.sources.items():
            if database not in databases.present and (sources - taken_over or database in named.values()):
                databases.failed[database] = "accounting does not answer"
        return databases

    async def _broadcast(self, connection: Client, wait: bool) -> None:
        if connection is not self._connection:
            self._connection, self._inbox, wait = connection, f"{HISTORY_INBOX}.{uuid4().hex}", True
            await connection.subscribe(f"{self._inbox}.*", cb=self._hear)
        self._replied.clear()
        # With `allow_responses`, NATS lets accounting answer a reply subject once, so requests must not share one.
        await connection.publish(subjects.history(EVERY_DATABASE, HELLO), b"", reply=f"{self._inbox}.{uuid4().hex}")
        if wait:
            # Where nobody is listening, NATS itself replies at once.
            await asyncio.wait_for(self._replied.wait(), _HELLO_SECONDS)
            if self._heard:
                await asyncio.sleep(_LATE_REPLY_SECONDS)

    async def _hear(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            hello = msgspec.json.decode(message.data, type=Hello)
            self._heard[hello.database] = time.monotonic(), hello
        self._replied.set()

    @staticmethod
    async def _greet(connection: Client, database: str) -> Hello | None:
        """Tells a stopped service from a slow question in seconds, instead of at the deadline."""
        try:
            reply = await _request(connection, subjects.history(database, HELLO), b"", _HELLO_SECONDS)
            return msgspec.json.decode(reply.data, type=Hello)
        except (*bus.TROUBLE, msgspec.DecodeError):
            return None
