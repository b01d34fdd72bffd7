"""Questions about a user's own job. Only an ingest holds the raw objects that they need, so the ingest answers."""

import asyncio
import time
from typing import NamedTuple, Protocol

from pydantic import Field

from gputally.base import Message
from gputally.fit import FitAnswer, JobShape
from gputally.inventory import Observation

MOST_COPIES = 10_000
"""The most pods, processes or nodes in one job that is judged."""
_SLICE_SECONDS = 0.001


class JobQuestion(Message):
    """It has one of `text`, `shape` and `waiting`."""

    text: str | None = Field(None, repr=False, description="A job file. It may hold secrets: never log or store it")
    shape: JobShape | None = Field(None, description="A job that flags describe")
    waiting: str | None = Field(None, description="A job that the scheduler has already, by its name or hidden id")
    copies: int = Field(1, ge=1, le=MOST_COPIES, description="With `shape`: this many must start at once")
    namespace: str | None = None
    user: str | None = None
    limit: int = Field(100, ge=0, description="The most nodes to list")


class Judgement(Message):
    """One source's answer. `answer.placements` counts whole jobs for a file, and copies for a shape."""

    answer: FitAnswer
    shape: JobShape | None = Field(None, description="Its largest part as flags: to find like jobs and other sources")
    copies: int = Field(1, description="How many parts of that shape it has")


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

    def __init__(self) -> None:
        self._due = time.monotonic() + _SLICE_SECONDS

    async def pause(self) -> None:
        if time.monotonic() > self._due:
            await asyncio.sleep(0)
            self._due = time.monotonic() + _SLICE_SECONDS
