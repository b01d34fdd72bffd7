"""The routes for current availability. Each answers from memory, and applies `valid_until` at that moment."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Path, Query, Request, Response

from gputally.availability import Availability, NodeDetail, NodePage
from gputally.base import utc_now
from gputally.demand import Demand
from gputally.findings import FindingPage
from gputally_core.views.site import Site
from gputally_query.live.events import EventResponse
from gputally_query.live.first_client import for_first_client, may_be_first_client
from gputally_query.live.use import node_with_use
from gputally_query.questions import FindingsQuestion, GroupsQuestion, NodesQuestion, Question
from gputally_runtime.web import json_response

router = APIRouter(tags=["Availability"])


def _site(request: Request) -> Site:
    site: Site = request.app.state.subscription.site
    return site


@router.get("/v1/availability", response_model=Availability, summary="Units by source, type, tier and state")
async def availability(request: Request, question: Annotated[GroupsQuestion, Query()]) -> Response:
    """The same as `gputally status --json`. The units of a source whose `valid_until` has passed are unknown."""
    answer = _site(request).availability(utc_now(), **dict(question))
    return json_response(for_first_client(answer) if may_be_first_client(request) else answer)


@router.get("/v1/nodes", response_model=NodePage, summary="GPU nodes, by source and name")
async def nodes(request: Request, question: Annotated[NodesQuestion, Query()]) -> Response:
    answer = _site(request).nodes(utc_now(), **dict(question))
    return json_response(for_first_client(answer) if may_be_first_client(request) else answer)


@router.get(
    "/v1/nodes/{source:path}/{node}", response_model=NodeDetail, summary="One node, and where its counts come from"
)
async def node(
    request: Request, source: Annotated[str, Path(description="Percent-encode any slash")], node: str
) -> Response:
    """The same as `gputally explain --json`."""
    # Routing sees the decoded path, in which a slash inside a name looks like the one between the two.
    segments = request.scope["raw_path"].decode("latin-1").split("/")[3:]
    if len(segments) == 2:
        source, node = map(unquote, segments)
    return json_response(
        await node_with_use(request.app.state.subscription, _site(request).node(utc_now(), source, node))
    )


@router.get("/v1/findings", response_model=FindingPage, summary="Open findings, the worst first")
async def findings(request: Request, question: Annotated[FindingsQuestion, Query()]) -> Response:
    return json_response(_site(request).findings(utc_now(), **dict(question)))


@router.get("/v1/demand", response_model=Demand, summary="Waiting GPU jobs, summed by shape")
async def demand(request: Request, question: Annotated[Question, Query()]) -> Response:
    return json_response(_site(request).demand(utc_now(), source=question.source))


@router.get("/v1/events", response_class=EventResponse, summary="Changes, as server-sent events")
async def events(
    request: Request, nodes: Annotated[bool, Query(description="Adds the events `nodes` and `resync`")] = False
) -> Response:
    """`availability` (as `/v1/availability`, with the ten worst findings) and `demand` come at once, on each change
    and when a source expires. `findings` says that `/v1/findings` has changed. `tick` comes every five seconds.
    `nodes` carries the nodes that changed, and `resync` says to read `/v1/nodes` again."""
    return EventResponse(request.app.state.events, nodes)
