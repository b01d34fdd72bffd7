"""Answers the query service's questions about one source's jobs."""

import asyncio

from nats.aio.msg import Msg
from pydantic import ValidationError

from gputally.errors import GputallyError, UnreachableError
from gputally.jobs import JobFilter
from gputally_ingest.publisher import Publisher
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.logs import log
from gputally_runtime.messaging import bus, job_requests
from gputally_runtime.messaging.job_requests import Reply
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion, Judgement, WaitingList
from gputally_schedulers.listing import waiting_page

_MOST_QUEUED = 32


class Responder:
    """It answers one question at a time, so that their cost is bounded."""

    def __init__(self, publisher: Publisher, settings: Settings) -> None:
        self._publisher = publisher
        self._catalogue = load_catalogue(settings)
        self._queue: asyncio.Queue[tuple[float, Msg]] = asyncio.Queue(_MOST_QUEUED)

    async def run(self, connection: bus.Bus) -> None:
        await connection.subscribe(job_requests.subject(self._publisher.source), cb=self._take)
        while True:
            deadline, message = await self._queue.get()
            await _send(message, await self._reply(message, deadline))

    async def _take(self, message: Msg) -> None:
        try:
            self._queue.put_nowait((asyncio.get_running_loop().time() + job_requests.SECONDS, message))
        except asyncio.QueueFull:
            await _send(message, Reply.of(UnreachableError("its ingest has too many questions; try again")))

    async def _reply(self, message: Msg, deadline: float) -> Reply:
        try:
            if not self._publisher.in_touch:
                raise UnreachableError("its ingest is out of touch with the scheduler")
            async with asyncio.timeout_at(deadline):
                await asyncio.sleep(0)  # One that has waited too long ends here.
                if message.subject.endswith(f".{job_requests.WAITING}"):
                    return Reply(waiting=await self._waiting(JobFilter.model_validate_json(message.data)))
                return Reply(judgement=await self._judge(JobQuestion.model_validate_json(message.data)))
        except GputallyError as error:
            return Reply.of(error)
        except TimeoutError:
            return Reply.of(UnreachableError(f"it took more than {job_requests.SECONDS} s"))
        except Exception as error:
            # Only the type: the text of an error may quote the job file.
            log.error("could not answer a question", source=self._publisher.source, error=type(error).__name__)
            cause = "understand the question" if isinstance(error, ValidationError) else "answer; see its log"
            return Reply.of(UnreachableError(f"its ingest could not {cause}"))

    async def _waiting(self, wanted: JobFilter) -> WaitingList:
        return await waiting_page(self._publisher.source, self._publisher.waiting.values(), wanted, self._catalogue)

    async def _judge(self, question: JobQuestion) -> Judgement:
        if self._publisher.judge is None:
            raise UnreachableError("its ingest is still reading it")
        if name := self._publisher.hidden_names.get(question.waiting or ""):
            question = question.model_copy(update={"waiting": name})
        return await self._publisher.judge.judge(question)


async def _send(message: Msg, reply: Reply) -> None:
    try:
        await message.respond(reply.model_dump_json(exclude_defaults=True).encode())
    except bus.TROUBLE as error:
        log.warning("could not send an answer", error=type(error).__name__)
