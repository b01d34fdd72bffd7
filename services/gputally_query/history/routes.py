"""`/v1/usage`, `/v1/cost`, `/v1/history` and `/v1/report`."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from gputally.base import utc_now
from gputally.cost import CostAnswer, CostQuestion, HolderFilters
from gputally.errors import InputError
from gputally.history import (
    IDLE_BELOW,
    Answer,
    Heatmap,
    HeatmapQuestion,
    History,
    HistoryQuestion,
    Period,
    ShapeHistory,
    ShapeQuestion,
    Timeline,
    TimelineQuestion,
    Usage,
    UsageQuestion,
)
from gputally.report import Report, ReportQuestion
from gputally.utilisation import UtilisationAnswer
from gputally_query.history.cost.breakdown import cost_questions, costs_of
from gputally_query.history.cost.focus import focus_rows
from gputally_query.history.cost.held import holders_question, priced
from gputally_query.history.databases import DatabaseFinder
from gputally_query.history.recording import Recording
from gputally_query.history.report.sections import report_of
from gputally_query.history.report.utilisation import Held, held_question, measured_uses
from gputally_query.history.responses import csv_file
from gputally_query.history.scope import HistoryQuery, Scope, resume
from gputally_query.history.series import Axis, heatmap_of, history_of, history_questions, history_rows
from gputally_query.history.shapes import shape_history
from gputally_query.history.timeline import timeline_of
from gputally_query.history.usage import calendar_edges, dimensions_in, plan_usage, write_usage
from gputally_query.history.waiting import waiting_filters
from gputally_query.history.worker import Worker
from gputally_query.reporting.page import as_page
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.messaging.history_requests import Observed
from gputally_runtime.web import json_response
from gputally_runtime.web.refusals import Refusal

router = APIRouter(tags=["history"])
_LARGE_REPLY_BYTES = 200_000
_ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
_ALSO_HTML: dict[int | str, dict[str, Any]] = {200: {"content": {"text/html": {"schema": {"type": "string"}}}}}
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}


@router.get("/v1/usage", response_model=Usage, responses=_ALSO_CSV, summary="Exact GPU-hours over a period")
async def usage(request: Request, question: Annotated[UsageQuestion, Query()]) -> Response:
    by, scope, prices = dimensions_in(question), _scope(request, question), request.app.state.prices
    offset = resume(scope, question.after)
    async with _turn(request, scope, None) as query:
        plan = plan_usage(query, prices, question, by)
        replies = await query.fetch(*plan.sums, Observed(query.start, query.end))
        write = partial(write_usage, query.detached(), prices, plan, offset, replies)
        worker: Worker = request.app.state.history_worker
        return await (worker.call(write) if replies.size > _LARGE_REPLY_BYTES else asyncio.to_thread(write))


@router.get("/v1/cost", response_model=CostAnswer, responses=_ALSO_CSV, summary="Cost by project, user and model")
async def cost(request: Request, question: Annotated[CostQuestion, Query()]) -> Response:
    scope, prices = _scope(request, question), request.app.state.prices
    if question.format == "focus" and not prices.currency:
        raise InputError("format: a FOCUS file needs prices; give the query service the setting `prices.rates`")
    async with _turn(request, scope, None) as query:
        if question.format == "focus":
            days = holders_question(query, prices.cut(calendar_edges(query, ["day"])))
            [table] = await query.ask(days)
            rows = focus_rows(query, prices, days.edges, priced(prices, days, table))
            return await asyncio.to_thread(csv_file, "focus", Answer(**query.heading()), rows)
        held, states, observed = await query.ask(*cost_questions(query, prices), Observed(query.start, query.end))
        costs = await asyncio.to_thread(costs_of, query, prices, [held, states], question.top)
        recorded = Recording(query, observed, (row[1] for row in states.rows)).share((query.start, query.end))
        return json_response(CostAnswer(**query.heading(), **dict(costs), recorded=recorded))


@router.get(
    "/v1/history", response_model=History, responses=_ALSO_CSV, summary="States, backfill and waiting over time"
)
async def history(request: Request, question: Annotated[HistoryQuestion, Query()]) -> Response:
    async with _turn(request, _scope(request, question), 7) as query:
        axis, queued = Axis(query, question.step, 370), await waiting_filters(query, (query.start, query.end))
        answer = await asyncio.to_thread(
            history_of, query, axis, await query.ask(*history_questions(query, axis, queued))
        )
        if question.format == "csv":
            return await asyncio.to_thread(csv_file, "history", answer, history_rows(answer))
        return json_response(answer)


@router.get("/v1/history/heatmap", response_model=Heatmap, summary="States over time, node by node")
async def heatmap(request: Request, question: Annotated[HeatmapQuestion, Query()]) -> Response:
    scope = _scope(request, question)
    if question.search:
        scope.filters["search"] = question.search
    offset = resume(scope, question.after)
    async with _turn(request, scope, 7) as query:
        return json_response(await heatmap_of(query, Axis(query, question.step, 96), offset, question.limit))


@router.get("/v1/history/timeline", response_model=Timeline, summary="One node's changes and holders")
async def timeline(request: Request, question: Annotated[TimelineQuestion, Query()]) -> Response:
    async with _turn(request, _scope(request, question), 7) as query:
        return json_response(await timeline_of(query))


@router.get("/v1/history/shape", response_model=ShapeHistory, summary="How often, and when, a job's shape was free")
async def shape(request: Request, question: Annotated[ShapeQuestion, Query()]) -> Response:
    async with _turn(request, _scope(request, question), 28) as query:
        return json_response(await shape_history(query, question))


@router.get("/v1/history/utilisation", response_model=UtilisationAnswer, summary="How much held GPUs were used")
async def utilisation(request: Request, question: Annotated[HolderFilters, Query()]) -> Response:
    """Measured hours, mean use and idle hours, by user and project. It covers seven days unless `start` is given."""
    async with _turn(request, _scope(request, question), 7) as query:
        [held] = await query.ask(held_question(query, [query.start, query.end]))
        uses = await asyncio.to_thread(measured_uses, map(Held.of, held.rows), question.top)
        return json_response(UtilisationAnswer(**query.heading(), **dict(uses)))


@router.get("/v1/report", response_model=Report, responses=_ALSO_HTML, summary="A report, as JSON or as a web page")
async def report(request: Request, question: Annotated[ReportQuestion, Query()]) -> Response:
    async with _turn(request, _scope(request, question), None) as query:
        settings = request.app.state.settings
        idle_below = settings.telemetry.idle_below if any(s.prometheus for s in settings.sources) else IDLE_BELOW
        answer = await report_of(query, request.app.state.prices, question.top, idle_below)
        if question.format == "html":
            return HTMLResponse(await asyncio.to_thread(as_page, answer, None), headers=_PAGE_HEADERS)
        return json_response(answer)


def _scope(request: Request, question: Period) -> Scope:
    settings = request.app.state.settings
    return Scope.of(question, settings, load_catalogue(settings), utc_now())


@asynccontextmanager
async def _turn(request: Request, scope: Scope, usual_days: int | None) -> AsyncIterator[HistoryQuery]:
    """Only a few requests are worked on at once, which bounds memory and leaves time for current availability."""
    state = request.app.state
    deadline = state.settings.history.deadline_seconds
    finder: DatabaseFinder = state.history_databases
    databases = await finder.find(state.subscription.connection, state.subscription.databases(), deadline)
    try:
        async with asyncio.timeout(deadline):
            await state.history_turns.acquire()
    except TimeoutError:
        busy = f"the query service is busy with other history requests, and this one waited {deadline:g} s; ask again"
        raise Refusal(503, busy, {"Retry-After": str(math.ceil(deadline))}) from None
    try:
        yield await scope.settle(databases, usual_days)
    finally:
        state.history_turns.release()
