"""Questions about a user's own job. Only an ingest holds the raw objects that they need, so the ingest answers."""

import asyncio
import time
from typing import NamedTuple, Protocol

from pydantic import Field

from gputally.base import Message
from gputally.fit import MOST_COPIES, FitAnswer, JobShape
from gputally.inventory import Observation
from gputally.jobs import Job, JobFilter

_SLICE_SECONDS = 0.001


class JobQuestion(Message):
    """It has one of `text`, `shape` and `waiting`."""

    text: str | None = Field(None, repr=False, description="A job file. It may hold secrets: never log or store it")
    shape: JobShape | None = Field(None, description="A job that flags describe. Only its admission is judged")
    waiting: str | None = Field(None, description="A job that the scheduler has already, by the name that `why` takes")
    copies: int = Field(1, ge=1, le=MOST_COPIES, description="With `shape`: this many must start at once")
    namespace: str | None = None
    user: str | None = None
    limit: int = Field(100, ge=0, description="The most nodes to list")


class Judgement(Message):
    """One source's answer.

    For a file, `answer.placements` counts whole jobs. For a shape, it counts the copies that admission and the queue
    would let in, and `shape` has the defaults that admission adds; the core then tries that shape on the nodes.
    """

    answer: FitAnswer
    shape: JobShape | None = Field(
        None, description="Its largest part as flags: to find similar jobs and other sources"
    )
    copies: int = Field(1, description="How many parts of that shape it has")
    hopeless: bool = Field(False, description="Waiting would not help, whatever the reason: it is held, or too large")

    def with_answer(self, **changes: object) -> "Judgement":
        return self.model_copy(update={"answer": self.answer.model_copy(update=changes)})


class Judge(Protocol):
    async def judge(self, question: JobQuestion) -> Judgement:
        """Answers from memory. It shares the ingest's event loop, so long loops await `Pace.pause`.

        A bad file raises `InputError`, with the line and the cause. A job that does not exist raises `NotFoundError`.
        """


class OpenSource(NamedTuple):
    """A source that was read once, with all that judging needs."""

    observation: Observation
    judge: Judge


class Pace:
    """Lets inventory events and heartbeats pass during a long piece of work."""

    def __init__(self, *, rests: bool = False) -> None:
        """`rests`: a pause really sleeps, so that the threads that read changes get the interpreter at once."""
        self._rest = _SLICE_SECONDS / 2 if rests else 0
        self._due = time.monotonic() + _SLICE_SECONDS

    async def pause(self) -> None:
        if time.monotonic() > self._due:
            await asyncio.sleep(self._rest)
            self._due = time.monotonic() + _SLICE_SECONDS


class WaitingList(Message):
    """A page of one source's waiting jobs."""

    jobs: dict[str, Job] = Field(description="By a key that gives their order")
    total: int


class Ingests(Protocol):
    """Puts questions to each source's ingest. One that does not answer raises `UnreachableError`."""

    async def judge(self, source: str, question: JobQuestion) -> Judgement: ...

    async def waiting(self, source: str, wanted: JobFilter) -> WaitingList:
        """Here `wanted.after` is a key of an earlier list."""
