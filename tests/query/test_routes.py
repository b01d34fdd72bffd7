"""What the routes answer, and what they refuse."""

import asyncio
from urllib.parse import quote

import pytest
from fastapi import FastAPI, Request, Response
from prometheus_client.parser import text_string_to_metric_families

from gputally import HttpClient, InputError, JobShape, NotFoundError
from gputally.base import utc_now
from gputally.demand import WaitingJob
from gputally.reader import all_nodes
from tests.harness import eventually, free_port
from tests.query.rig import Announcer, facts, running_query, served

EKS = "arn:aws:eks:us-east-1:1:cluster/a b%2F?#é"


async def test_fit_takes_the_flags_in_either_spelling(prod, query):
    await prod.show(facts("big", held=2), facts("small", model="T4", memory_gb=16))
    await query.reaches(14)
    for parameters, placements in {
        "gpus=2&min_gpu_memory=80": 3,
        "gpus=2&min-gpu-memory=80": 3,
        "gpus=2&model=nvidia-tesla-t4": 4,
        "gpus=1&cpu=32&memory=1Gi&toleration=a&toleration=b%3Dc": 4,
        "gpus=8&model=&cpu=&kind=&priority=&toleration=&source=": 1,
        "gpus=8&backfill": 1,
        "gpus=9&_=1700000000": 0,
    }.items():
        assert (await query.get(f"/v1/fit?{parameters}"))["placements"] == placements, parameters


async def test_a_wrong_parameter_is_refused_by_name(prod, query):
    await prod.show(facts("a"))
    await query.reaches(8)
    for path, status, words in [
        ("/v1/fit?gpu=8", 400, "did you mean gpus?"),
        ("/v1/fit?gpus=1&gpus=8", 400, "takes one value"),
        ("/v1/fit?gpus=0", 400, "gpus"),
        ("/v1/fit?min_gpu_memory=nan", 400, "min_gpu_memory"),
        ("/v1/fit?memory=lots", 400, "'lots' is not a quantity"),
        ("/v1/availability?kind=half", 400, "'whole'"),
        ("/v1/availability?source=prd", 404, "there are prod"),
        ("/v1/nodes?limit=5001", 400, "5000"),
        ("/v1/nodes?limit=1001&detail=true", 400, "1000"),
        ("/v1/nodes?after=nonsense", 400, "after"),
        ("/v1/findings?limit=1001", 400, "1000"),
        ("/v1/nodes/prod/z", 404, "'z'"),
        ("/v1/nothing", 404, "/openapi.json"),
    ]:
        answer = await query.http.get(path)
        assert (answer.status_code, words in answer.json()["message"]) == (status, True), (path, answer.text)


async def test_the_client_reads_every_route_whatever_the_names(nats, query):
    async with Announcer(nats.url, EKS) as eks:
        eks.ledger.put_waiting(WaitingJob(id="w", shape=JobShape(gpus=4)))
        await eks.show(facts("a/b", held=9), facts("c", held=1), facts(".."))
    await query.reaches(15)
    client = HttpClient(query.url)

    def read():
        assert client.availability(source=EKS, model="h100").free() == 15
        assert [client.node(EKS, name).groups[0].free for name in ("a/b", "c", "..")] == [0, 7, 8]
        assert client.fit(JobShape(gpus=8, toleration=["x"], backfill=True), source=EKS).placements == 1
        assert [finding.code for finding in client.findings(severity="error").findings] == ["overcommitted"]
        assert client.demand(source=EKS).gpus == 4
        first = client.nodes(limit=2)
        assert [node.node for node in first.nodes + client.nodes(after=first.next).nodes] == ["..", "a/b", "c"]
        assert all(node.facts for node in all_nodes(client)) and not first.nodes[0].facts
        with pytest.raises(NotFoundError, match="no source is named"):
            client.demand(source="other")
        with pytest.raises(InputError, match="limit"):
            client.nodes(limit=0)

    await asyncio.to_thread(read)
    assert (await query.get(f"/v1/nodes/{quote(EKS, safe='/')}/c"))["node"] == "c", "a proxy may decode the slash"


async def test_events_carry_changes_nodes_and_expiry(prod, query):
    await prod.show(facts("a\u2028b"))
    await query.reaches(8)
    async with query.events(nodes=True) as event, query.events() as plain:
        assert (await event("availability"))["groups"][0]["free"] == 8
        assert (await event("tick"))["connected"]
        await eventually(lambda: not query.app.state.subscription.cache.changed.is_set())
        await prod.show(facts("a\u2028b", held=9))
        [node] = (await event("nodes"))["nodes"]
        assert (node["node"], node["groups"][0]["free"], node["facts"]) == ("a\u2028b", 0, None)
        await plain("availability", lambda body: body["findings"] and body["groups"][0]["free"] == 0)
        await prod.snapshot(seconds=0.2)
        await plain("availability", lambda body: body["sources"][0]["status"] == "stale")
        await event("resync")


async def test_a_stream_that_does_not_read_holds_only_the_newest(prod, query):
    events = query.app.state.events
    stalled = events.open(wants_nodes=False)
    for held in (1, 2, 3):
        await prod.show(facts("a", held=held))
        await eventually(lambda held=held: f'"free":{8 - held},'.encode() in stalled.unsent["availability"])
    assert b"".join(stalled.unsent.values()).count(b"event: availability") == 1


async def test_streams_beyond_the_limit_are_refused_until_one_closes(nats):
    async with running_query(nats.url, http={"max_event_streams": 2}) as query:
        async with query.events(), query.events():
            refused = await query.http.get("/v1/events")
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
            assert "http.max_event_streams" in refused.json()["message"]
        await eventually(lambda: not query.app.state.events.streams)
        async with query.events() as event:
            assert (await event("availability"))["sources"] == []


async def test_metrics_count_units_and_name_no_node_user_or_invented_model(prod, query):
    for number, shape in enumerate([JobShape(gpus=8, model="h100"), JobShape(model="my-own-9"), JobShape(gpus=2)]):
        prod.ledger.put_waiting(WaitingJob(id=str(number), shape=shape, user="ada", since=utc_now()))
    await prod.show(facts("node-a", held=3), facts("node-b", blocked="cordoned"), facts("node-c", held=9))
    await query.reaches(5)
    await query.http.get("/v1/nodes/prod/node-a")
    text = (await query.http.get("/metrics")).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(name, **labels):
        return [s.value for s in samples if s.name == f"gputally_{name}" and labels.items() <= s.labels.items()]

    assert value("units", model="H100", memory_gb="80", state="free") == [5]
    assert sum(value("units")) == 24
    assert value("unavailable_units", reason="cordoned") == [8]
    assert value("largest_free_block_units") == [5]
    assert value("findings", code="overcommitted") == [1]
    assert value("source_status", status="fresh") == [1]
    assert sum(value("waiting_gpus")) == 11
    assert [value("waiting_jobs_short_of_gpus", model=model) for model in ("H100", "other", "any")] == [[1], [1], [0]]
    assert value("http_requests_total", route="/v1/nodes/{source}/{node}", status="200") == [1]
    assert value("service_lag_seconds", source="prod")
    assert not [word for word in ("node-a", '"ada"', "train", "MY-OWN") if word in text]


async def test_scheduler_routes_are_relayed_with_the_token(nats):
    scheduler = FastAPI()

    @scheduler.api_route("/{path:path}", methods=["GET", "POST"])
    async def echo(request: Request):
        seen = (request.scope["raw_path"], request.scope["query_string"], request.headers["authorization"].encode())
        return Response(b" ".join((*seen, await request.body())), 409, media_type="application/yaml")

    async with (
        served(scheduler) as url,
        running_query(nats.url, scheduler_url=url, http={"token": "secret"}) as query,
    ):
        await query.http.post("/session", json={"token": "secret"})
        answer = await query.http.get("/v1/scheduler/a%2Fb/config?weight=x%3D1&weight=y")
        assert answer.text == "/v1/scheduler/a%2Fb/config weight=x%3D1&weight=y Bearer secret "
        assert (answer.status_code, answer.headers["content-type"]) == (409, "application/yaml")
        assert (await query.http.post("/v1/placement", json={})).text == "/v1/placement  Bearer secret {}"


async def test_a_scheduler_service_that_is_down_is_named(nats):
    async with running_query(nats.url, scheduler_port=free_port()) as query:
        answer = await query.http.post("/v1/placement", json={})
        assert (answer.status_code, "scheduler-config" in answer.json()["message"]) == (503, True)
