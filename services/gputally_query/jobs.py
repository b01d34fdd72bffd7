"""The routes about users' jobs: will it start, why does it wait, and who else is there?"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Path, Query, Request, Response

from gputally.base import utc_now
from gputally.errors import InputError
from gputally.fit import FitAnswer, JobShape
from gputally.jobs import ANY_SOURCE, JobPage
from gputally_query.live.use import jobs_with_use
from gputally_query.questions import FileQuestion, FitQuestion, JobsQuestion, Wait
from gputally_runtime.messaging.job_requests import IngestsOnNats
from gputally_runtime.web import Refusal, json_response
from gputally_schedulers.answers import JobAnswers
from gputally_schedulers.listing import job_page

router = APIRouter(tags=["Jobs"])

_MOST_WAITING = 100
_SECONDS_BETWEEN_TRIES, _REST_FACTOR = 1, 5
_waiting: set[Request] = set()


def _ingests(request: Request) -> IngestsOnNats:
    return IngestsOnNats(lambda: request.app.state.subscription.connection)


def _answers(request: Request) -> JobAnswers:
    state = request.app.state
    return JobAnswers(state.subscription.site, _ingests(request), utc_now, state.waits.get)


@router.get("/v1/fit", response_model=FitAnswer, summary="Whether and where a job can start now, or why not")
async def fit(request: Request, question: Annotated[FitQuestion, Query()]) -> Response:
    """The same as `gputally fit --json`. Parameters may be spelled as its flags, as in `min-gpu-memory`."""
    shape = JobShape.model_construct(**{name: getattr(question, name) for name in JobShape.model_fields})
    shape.check_units()
    options = question.model_dump(include={"source", "limit", "copies", "namespace"})
    return await _until_yes(request, partial(_answers(request).fit, shape, **options), question.wait)


@router.post("/v1/fit", response_model=FitAnswer, summary="Whether a job file would start now, or why not")
async def fit_file(request: Request, file: FileQuestion, wait: Annotated[Wait, Query()] = 0) -> Response:
    """The same as `gputally fit --file JOB --json`. The file is judged, and never submitted, stored or logged."""
    try:
        file.model_dump_json()
    except ValueError:
        raise InputError("the body is not valid Unicode") from None
    return await _until_yes(request, partial(_answers(request).fit_file, file), wait)


@router.get("/v1/jobs", response_model=JobPage, summary="Who holds GPUs and who waits")
async def jobs(request: Request, question: Annotated[JobsQuestion, Query()]) -> Response:
    """The same as `gputally jobs --json`."""
    subscription = request.app.state.subscription
    page = await job_page(subscription.site, _ingests(request), utc_now(), question)
    return json_response(await jobs_with_use(subscription, page))


@router.get("/v1/jobs/{source}/{job:path}", response_model=FitAnswer, summary="Why a waiting job waits")
async def why(
    request: Request,
    source: Annotated[str, Path(description=f"Percent-encode any slash. `{ANY_SOURCE}` is whichever has the job")],
    job: Annotated[str, Path(description="As `/v1/jobs` names it, or the name of what owns it")],
    limit: Annotated[int, Query(ge=0, le=1000, description="The most nodes to list")] = 100,
) -> Response:
    """The same as `gputally why JOB --json`."""
    # Routing sees the decoded path, in which a slash inside the source's name looks like the one after it.
    source, _, job = map(unquote, request.scope["raw_path"].decode("latin-1").partition("/v1/jobs/")[2].partition("/"))
    return json_response(await _answers(request).why(job, source=None if source == ANY_SOURCE else source, limit=limit))


async def _until_yes(request: Request, ask: Callable[[], Awaitable[FitAnswer]], seconds: float) -> Response:
    asked_at, answer = time.monotonic(), await ask()
    deadline = asked_at + seconds
    if seconds and answer.verdict != "yes" and len(_waiting) >= _MOST_WAITING:
        raise Refusal(429, f"{_MOST_WAITING} requests are waiting already; ask again without `wait`")
    _waiting.add(request)
    try:
        while answer.verdict != "yes" and (left := deadline - time.monotonic()) > 0:
            # An ingest answers one question at a time, so those who wait must leave room for those who ask.
            await asyncio.sleep(min(left, max(_SECONDS_BETWEEN_TRIES, _REST_FACTOR * (time.monotonic() - asked_at))))
            if await request.is_disconnected():
                break
            asked_at, answer = time.monotonic(), await ask()
    finally:
        _waiting.discard(request)
    return json_response(answer)
