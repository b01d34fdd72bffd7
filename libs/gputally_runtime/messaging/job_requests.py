"""What the query service asks an ingest about jobs, by request and reply. No stream keeps these subjects."""

from collections.abc import Callable
from typing import Self

from nats.aio.client import Client
from pydantic import ValidationError

from gputally import subjects
from gputally.base import Message
from gputally.errors import GputallyError, InputError, NotFoundError, UnreachableError
from gputally.jobs import JobFilter
from gputally_runtime.messaging import bus
from gputally_schedulers.judging import JobQuestion, Judgement, WaitingList

JUDGE, WAITING = "judge", "waiting"
SECONDS = 10
"""How long an ingest may take over one question, with its time in the queue."""
_ERRORS: dict[str, type[GputallyError]] = {"not_found": NotFoundError, "bad_request": InputError}


def subject(source: str, question: str = "*") -> str:
    return f"{subjects.PREFIX}.jobs.{subjects.token(source)}.{question}"


class Reply(Message):
    judgement: Judgement | None = None
    waiting: WaitingList | None = None
    error: str = "unavailable"
    message: str = "its ingest gave no answer"

    @classmethod
    def of(cls, error: GputallyError) -> Self:
        code = next((code for code, kind in _ERRORS.items() if isinstance(error, kind)), "unavailable")
        return cls(error=code, message=str(error))

    def refusal(self) -> GputallyError:
        return _ERRORS.get(self.error, UnreachableError)(self.message)


class IngestsOnNats:
    def __init__(self, connection: Callable[[], Client]) -> None:
        self._connection = connection

    async def judge(self, source: str, question: JobQuestion) -> Judgement:
        if (reply := await self._ask(subject(source, JUDGE), question)).judgement is None:
            raise reply.refusal()
        return reply.judgement

    async def waiting(self, source: str, wanted: JobFilter) -> WaitingList:
        if (reply := await self._ask(subject(source, WAITING), wanted)).waiting is None:
            raise reply.refusal()
        return reply.waiting

    async def _ask(self, to: str, question: Message) -> Reply:
        body = question.model_dump_json(exclude_defaults=True).encode()
        try:
            return Reply.model_validate_json((await self._connection().request(to, body, SECONDS + 2)).data)
        except (*bus.TROUBLE, ValidationError):
            raise UnreachableError("its ingest does not answer") from None
