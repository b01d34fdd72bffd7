"""The scheduler-config service's routes. It knows nothing but the query service's API."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from fastapi import FastAPI, Path, Query, Response
from pydantic import ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from gputally import HttpClient
from gputally.base import Message
from gputally.capabilities import Capabilities
from gputally.errors import GputallyError
from gputally.scheduling import (
    Generated,
    ManifestOptions,
    MutatorOptions,
    PackingOptions,
    Placement,
    PlacementRequest,
    Preview,
)
from gputally_runtime.settings import Settings
from gputally_runtime.web import Refusal, create_app, json_response
from gputally_scheduler_config.capabilities import capabilities
from gputally_scheduler_config.documents import comments
from gputally_scheduler_config.inventory import read_cluster
from gputally_scheduler_config.packing.config import config
from gputally_scheduler_config.packing.manifests import manifests
from gputally_scheduler_config.packing.mutator import mutator
from gputally_scheduler_config.packing.preview import preview
from gputally_scheduler_config.placement.planning import plan

# Each request holds every node of a source in memory.
_AT_ONCE, _MOST_WAITING = 2, 100
_YAML = "application/yaml"
_GENERATED: dict[str, Any] = {
    "tags": ["Bin packing"],
    "response_model": Generated,
    "responses": {200: {"content": {_YAML: {"schema": {"type": "string"}}}}},
}

Result = TypeVar("Result")
SourceName = Annotated[str, Path(min_length=1, max_length=200, description="A Kubernetes source")]


class _Eager(Message):
    # Built late, a model takes FastAPI's alias for its own, and pydantic warns.
    model_config = ConfigDict(defer_build=False)


class _Output(_Eager):
    format: Literal["yaml", "json"] = Field("yaml", description="In YAML, the notes are comments at the top")


class _ConfigQuery(PackingOptions, _Output): ...


class _ManifestsQuery(ManifestOptions, _Output): ...


class _MutatorQuery(MutatorOptions, _Output): ...


class _PreviewQuery(PackingOptions, _Eager): ...


class _Queue:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._waiting = 0

    async def run(self, work: Callable[[], Result]) -> Result:
        if self._waiting >= _MOST_WAITING:
            raise Refusal(429, f"{_MOST_WAITING} requests are waiting already; try again shortly")
        self._waiting += 1
        try:
            async with self._turns:
                return await run_in_threadpool(work)
        finally:
            self._waiting -= 1


def _generated(answer: Generated, output: _Output) -> Response:
    if output.format == "json":
        return json_response(answer)
    return Response(comments(answer.notes) + answer.text, media_type=f"{_YAML}; charset=utf-8")


def build_app(settings: Settings) -> FastAPI:
    site = HttpClient(settings.query_url, settings.http.token_text)
    queue = _Queue()

    async def not_ready() -> str | None:
        try:
            await run_in_threadpool(lambda: site.findings(limit=1))
        except GputallyError as error:
            return str(error)
        return None

    app = create_app(
        settings,
        service="scheduler-config",
        title="gputally scheduler-config",
        description="Bin packing and job descriptions, generated from a cluster's observed inventory.",
        not_ready=not_ready,
    )

    @app.get("/v1/scheduler/{source:path}/config", summary="A KubeSchedulerConfiguration that packs", **_GENERATED)
    async def scheduler_config(source: SourceName, options: Annotated[_ConfigQuery, Query()]) -> Response:
        return _generated(await queue.run(lambda: config(read_cluster(site, source), options)), options)

    @app.get("/v1/scheduler/{source:path}/manifests", summary="All that runs bp-scheduler", **_GENERATED)
    async def scheduler_manifests(source: SourceName, options: Annotated[_ManifestsQuery, Query()]) -> Response:
        return _generated(await queue.run(lambda: manifests(read_cluster(site, source), options)), options)

    @app.get("/v1/scheduler/{source:path}/mutator", summary="The rule that sends pods to bp-scheduler", **_GENERATED)
    async def scheduler_mutator(source: SourceName, options: Annotated[_MutatorQuery, Query()]) -> Response:
        return _generated(await queue.run(lambda: mutator(read_cluster(site, source), options)), options)

    @app.get(
        "/v1/scheduler/{source:path}/preview",
        tags=["Bin packing"],
        summary="Fragmentation now, and had the present workload been packed",
        response_model=Preview,
    )
    async def scheduler_preview(source: SourceName, options: Annotated[_PreviewQuery, Query()]) -> Response:
        return json_response(await queue.run(lambda: preview(read_cluster(site, source), options)))

    @app.get(
        "/v1/scheduler/capabilities",
        tags=["Placement"],
        summary="The job formats of each source, and whether it can be packed",
        response_model=Capabilities,
    )
    async def scheduler_capabilities() -> Response:
        return json_response(await run_in_threadpool(capabilities, site))

    @app.post(
        "/v1/placement", tags=["Placement"], summary="A job description that will schedule", response_model=Placement
    )
    async def placement(request: PlacementRequest) -> Response:
        return json_response(await queue.run(lambda: plan(site, request, settings).placement))

    return app
