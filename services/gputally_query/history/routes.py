"""`/v1/usage`, `/v1/history` and `/v1/report`."""

import asyncio
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from gputally.base import utc_now
from gputally.errors import InputError
from gputally.history import (
    DIMENSIONS,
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
    UsageRow,
)
from gputally.report import Report, ReportQuestion
from gputally_core.csv_text import csv_text
from gputally_query.history.databases import DatabaseFinder
from gputally_query.history.report import report_of
from gputally_query.history.scope import HistoryQuery, Scope, next_page, resume
from gputally_query.history.series import Axis, heatmap_of, history_of, history_questions, history_rows
from gputally_query.history.shapes import shape_history
from gputally_query.history.timeline import timeline_of
from gputally_query.history.usage import dimensions_in, hours_by
from gputally_query.history.waiting import waiting_filters
from gputally_query.reporting.page import as_page
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.web import json_response

router = APIRouter(tags=["history"])
_ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
_ALSO_HTML: dict[int | str, dict[str, Any]] = {200: {"content": {"text/html": {"schema": {"type": "string"}}}}}
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}


@router.get("/v1/usage", response_model=Usage, responses=_ALSO_CSV, summary="Exact GPU-hours over a period")
async def usage(request: Request, question: Annotated[UsageQuestion, Query()]) -> Response:
    by, scope = dimensions_in(question), _scope(request, question)
    if question.user and scope.hide_names:
        raise InputError("user: names are hidden by the `hide_names` setting")
    offset = resume(scope, question.after)
    query = await _query(request, scope, None)
    hours = await hours_by(query, question, by)
    names = [*hours.columns, "gpu_hours"]

    def respond() -> Response:
        if question.format == "csv":
            return _csv(
                f"usage-by-{'-'.join(by or ['kind'])}", Answer(**query.heading()), csv_text([names, *hours.rows])
            )
        page = hours.rows[offset : offset + question.limit]
        answer = Usage(
            **query.heading(),
            recorded=hours.recorded,
            by=by,
            basis="holders" if hours.of_holders else "states",
            rows=[UsageRow(**dict(zip(names, row, strict=True))) for row in page],
            totals=hours.totals,
            total_rows=len(hours.rows),
            next=next_page(query, offset + question.limit, len(hours.rows)),
        )
        body = answer.model_dump_json(exclude={"rows": {"__all__": set[str](DIMENSIONS) - {*names}}})
        return Response(body, media_type="application/json")

    return await asyncio.to_thread(respond)


@router.get(
    "/v1/history", response_model=History, responses=_ALSO_CSV, summary="States, backfill and waiting over time"
)
async def history(request: Request, question: Annotated[HistoryQuestion, Query()]) -> Response:
    query = await _query(request, _scope(request, question), 7)
    axis = Axis(query, question.step, 370)
    tables = await query.ask(*history_questions(query, axis, await waiting_filters(query, (query.start, query.end))))
    answer = await asyncio.to_thread(history_of, query, axis, tables)
    if question.format == "csv":
        return _csv("history", answer, csv_text(history_rows(answer)))
    return json_response(answer)


@router.get("/v1/history/heatmap", response_model=Heatmap, summary="States over time, node by node")
async def heatmap(request: Request, question: Annotated[HeatmapQuestion, Query()]) -> Response:
    scope = _scope(request, question)
    if question.search:
        scope.filters["search"] = question.search
    offset = resume(scope, question.after)
    query = await _query(request, scope, 7)
    return json_response(await heatmap_of(query, Axis(query, question.step, 96), offset, question.limit))


@router.get("/v1/history/timeline", response_model=Timeline, summary="One node's changes and holders")
async def timeline(request: Request, question: Annotated[TimelineQuestion, Query()]) -> Response:
    return json_response(await timeline_of(await _query(request, _scope(request, question), 7)))


@router.get("/v1/history/shape", response_model=ShapeHistory, summary="How often, and when, a job's shape was free")
async def shape(request: Request, question: Annotated[ShapeQuestion, Query()]) -> Response:
    query = await _query(request, _scope(request, question), 28)
    return json_response(await shape_history(query, question, load_catalogue(request.app.state.settings)))


@router.get("/v1/report", response_model=Report, responses=_ALSO_HTML, summary="A report, as JSON or as a web page")
async def report(request: Request, question: Annotated[ReportQuestion, Query()]) -> Response:
    answer = await report_of(await _query(request, _scope(request, question), None), question.top)
    if question.format == "html":
        return HTMLResponse(await asyncio.to_thread(as_page, answer, None), headers=_PAGE_HEADERS)
    return json_response(answer)


def _scope(request: Request, question: Period) -> Scope:
    settings = request.app.state.settings
    return Scope.of(question, settings, load_catalogue(settings), utc_now())


async def _query(request: Request, scope: Scope, usual_days: int | None) -> HistoryQuery:
    state = request.app.state
    if not hasattr(state, "history_databases"):
        state.history_databases = DatabaseFinder()
    finder: DatabaseFinder = state.history_databases
    deadline = state.settings.history.deadline_seconds
    return await scope.settle(
        await finder.find(state.subscription.connection, state.subscription.databases(), deadline), usual_days
    )


def _csv(name: str, answer: Answer, text: str) -> Response:
    """CSV has no place for notes, so its name and a header say what JSON would."""
    marks = "-simulated" * answer.simulated + "-incomplete" * (not answer.complete)
    start, end = (moment.astimezone(ZoneInfo(answer.timezone)) for moment in (answer.start, answer.end))
    file_name = f"gputally-{name}-{start:%Y%m%d}-{end:%Y%m%d}{marks}.csv"
    headers = {
        "Content-Disposition": f'attachment; filename="{file_name}"',
        "Gputally-Complete": str(answer.complete).lower(),
    }
    return Response(text, media_type="text/csv", headers=headers)
