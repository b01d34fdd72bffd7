"""Builds the part of a FastAPI application that both services have."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Depends, FastAPI, Response
from prometheus_client import REGISTRY, CollectorRegistry, disable_created_metrics, generate_latest
from pydantic import BaseModel
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import Lifespan

from gputally_runtime.settings import Settings
from gputally_runtime.settings.http import require_protection
from gputally_runtime.web import sessions
from gputally_runtime.web.guard import Guard
from gputally_runtime.web.meter import Meter
from gputally_runtime.web.parameters import FlagSpelling, refuse_stray_parameters
from gputally_runtime.web.refusals import ErrorBody, Refusal, handle_refusals

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class Health(BaseModel):
    service: str
    status: str = "ok"


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the token, which is checked before routing, where FastAPI cannot see it."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        # FastAPI gives a refusal the media type of the route's own answer.
        for route in (route for methods in document["paths"].values() for route in methods.values()):
            refusal = route["responses"]["default"]
            refusal["content"] = {"application/json": next(iter(refusal["content"].values()))}
        return document


def create_app(
    settings: Settings,
    *,
    service: str,
    title: str,
    description: str = "",
    not_ready: Callable[[], Awaitable[str | None]],
    lifespan: Lifespan[FastAPI] | None = None,
) -> FastAPI:
    """`not_ready` says why the service cannot give current answers, or None if it can."""
    require_protection(settings.http)
    app = _Application(
        title=title,
        description=description,
        version="1",
        lifespan=lifespan,
        # FastAPI's own pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        # Its redirects are absolute, and so wrong behind a proxy.
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(refuse_stray_parameters)],
        responses={"default": {"model": ErrorBody, "description": "A refusal"}},
    )
    app.state.settings = settings
    app.state.signed_out = set()
    app.state.registry = registry = CollectorRegistry()
    disable_created_metrics()  # type: ignore[no-untyped-call]
    handle_refusals(app)
    app.add_middleware(FlagSpelling)
    app.add_middleware(GZipMiddleware, minimum_size=32_768, compresslevel=1)
    app.add_middleware(Guard, http=settings.http)
    app.add_middleware(Meter, registry=registry)
    app.include_router(sessions.router)

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", tags=["Operations"], summary="Whether the process answers")
    async def healthz() -> Health:
        return Health(service=service)

    @app.head("/readyz", include_in_schema=False)
    @app.get("/readyz", tags=["Operations"], summary="Whether it can give current answers; if not, 503 and why")
    async def readyz() -> Health:
        if reason := await not_ready():
            raise Refusal(503, reason)
        return Health(service=service)

    @app.get(
        "/metrics",
        tags=["Operations"],
        summary="Metrics for Prometheus",
        response_class=Response,
        responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
    )
    async def metrics() -> Response:
        return Response(generate_latest(registry) + generate_latest(REGISTRY), media_type=_PROMETHEUS_TEXT)

    return app


def json_response(body: BaseModel) -> Response:
    """Skips FastAPI's second validation of an answer. Declare the route's `response_model` for the documents."""
    return Response(body.model_dump_json(), media_type="application/json")
