"""Passes the scheduler-config service's routes on to it, so that the dashboard has one origin and one sign-in."""

import httpx
from fastapi import APIRouter, Request, Response

from gputally.errors import UnreachableError
from gputally.http_client import HttpClient, path_segment
from gputally_runtime.logs import describe
from gputally_runtime.settings import Settings

_ANSWER_SECONDS = 120

router = APIRouter(include_in_schema=False)


def scheduler_client(settings: Settings) -> httpx.AsyncClient:
    service = HttpClient(
        settings.scheduler_url or f"http://127.0.0.1:{settings.scheduler_port}", settings.http.token_text
    )
    return httpx.AsyncClient(
        base_url=service.url,
        headers=service.headers,
        timeout=httpx.Timeout(_ANSWER_SECONDS, connect=5, pool=5),
        # A proxy named in the environment is for the outside world, not for a sibling service.
        trust_env=False,
        limits=httpx.Limits(max_connections=32, max_keepalive_connections=0),
    )


@router.post("/v1/placement")
async def placement(request: Request) -> Response:
    return await _relay(request, "/v1/placement")


@router.get("/v1/scheduler/capabilities")
async def capabilities(request: Request) -> Response:
    return await _relay(request, "/v1/scheduler/capabilities")


@router.get("/v1/scheduler/openapi.json")
async def scheduler_openapi(request: Request) -> Response:
    return await _relay(request, "/openapi.json")


@router.get("/v1/scheduler/{source:path}/{product}")
async def scheduler(request: Request, source: str, product: str) -> Response:
    return await _relay(request, f"/v1/scheduler/{path_segment(source)}/{path_segment(product)}")


async def _relay(request: Request, path: str) -> Response:
    client: httpx.AsyncClient = request.app.state.scheduler
    try:
        answer = await client.request(
            request.method,
            path,
            params=tuple(request.query_params.multi_items()),
            content=await request.body(),
            headers=[header for header in request.headers.raw if header[0] in (b"content-type", b"accept")],
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UnreachableError(
            f"cannot reach the scheduler-config service at {client.base_url} (scheduler_url): {describe(error)}"
        ) from None
    if answer.status_code in (401, 403):
        # Passed on, this would sign the user out of a service that has let them in.
        raise UnreachableError("the scheduler-config service refused the query service; give both one `http` section")
    kept = {name: answer.headers[name] for name in ("content-type", "content-disposition") if name in answer.headers}
    return Response(answer.content, answer.status_code, kept)
