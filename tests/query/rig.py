"""Publishes real tallies on a real NATS, losing what a test tells it to, and serves the query service beside it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import httpx
import nats
import uvicorn

from gputally import subjects
from gputally.availability import NodeSnapshot
from gputally.base import utc_now
from gputally.facts import Device, Holder, NodeFacts, Slot
from gputally.http_link import server_sent_events
from gputally.inventory import SourceReport
from gputally.stopping import stop
from gputally_core.views.ledger import Ledger
from gputally_query.app import build_app
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import supervised
from gputally_schedulers.table import traits_of
from tests.harness import eventually


def facts(name, gpus=8, held=0, model="H100", memory_gb=80, **more):
    resource = "nvidia.com/gpu"
    device = Device(id=resource, resource=resource, count=gpus, vendor="nvidia", model=model, memory_gb=memory_gb)
    holders = [Holder(id=f"{name}-job", workload="train", user="ada", units={resource: held})] if held else []
    room = Slot(name=name, cpu_milli=64_000, memory_bytes=2**39, jobs=100)
    return NodeFacts(name=name, devices=[device], holders=holders, slots=[room], physical_gpus=gpus, **more)


class Announcer:
    """One source's messages, in accounting's order: nodes, then the snapshot that covers them."""

    def __init__(self, url, source="prod", epoch=1, type="kubernetes"):
        self.url, self.source, self.epoch, self.sequence = url, source, epoch, 0
        self.ledger = Ledger(source, traits_of(type), Settings().rules, load_catalogue(Settings()))
        self.connection = None

    async def connect(self):
        await self.close()
        self.connection = await nats.connect(self.url, allow_reconnect=False, error_cb=_ignore)
        await self.connection.jetstream().add_stream(
            name=subjects.AVAILABILITY_STREAM,
            subjects=[subjects.ALL_AVAILABILITY, subjects.ALL_DEMAND],
            max_msgs_per_subject=1,
        )
        return self

    async def close(self):
        if self.connection:
            with suppress(Exception):
                await self.connection.close()

    async def __aenter__(self):
        return await self.connect()

    async def __aexit__(self, *_):
        await self.close()

    def stamped(self, message):
        self.sequence += 1
        return message.model_copy(update={"epoch": self.epoch, "sequence": self.sequence})

    async def send(self, subject, message):
        await self.connection.jetstream().publish(subject, message.model_dump_json().encode(), timeout=60)
        return message

    async def node(self, node_facts, *, lost=False):
        message = self.stamped(self.ledger.put(node_facts, utc_now()))
        return message if lost else await self.send(subjects.node(self.source, message.node), message)

    async def gone(self, name, *, lost=False):
        self.ledger.remove(name)
        if not lost:
            message = NodeSnapshot(source=self.source, node=name, as_of=utc_now(), gone=True)
            await self.send(subjects.node(self.source, name), self.stamped(message))

    async def snapshot(self, seconds=600, *, clock_ahead=0):
        now = utc_now() + timedelta(seconds=clock_ahead)
        until = now + timedelta(seconds=seconds)
        message = self.ledger.snapshot(now=now, valid_until=until, report=SourceReport(), last_heartbeat=now)
        await self.send(subjects.demand(self.source), self.stamped(self.ledger.demand(now, until)))
        return await self.send(subjects.source(self.source), self.stamped(message))

    async def show(self, *nodes, **options):
        for node_facts in nodes:
            await self.node(node_facts)
        return await self.snapshot(**options)


async def _ignore(_):
    pass


class _Server(uvicorn.Server):
    async def main_loop(self):
        """Leaves at once, where uvicorn's own would nap first."""
        await self.leaving.wait()


@asynccontextmanager
async def served(app, port=0):
    """The URL of an application on loopback, in this event loop."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
        server.leaving = asyncio.Event()
        task = asyncio.create_task(server._serve([listener]))
        try:
            await eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.leaving.set()
            await task


class Query:
    def __init__(self, app, url, http):
        self.app, self.url, self.http = app, url, http

    async def get(self, path, **parameters):
        return (await self.http.get(path, params=parameters or None)).raise_for_status().json()

    async def counts(self):
        """Free units by the snapshots, and by the nodes."""
        groups, fit = (await self.get("/v1/availability"))["groups"], await self.get("/v1/fit")
        return sum(group["free"] for group in groups), fit["placements"]

    async def reaches(self, free, placements=None):
        wanted = free, free if placements is None else placements

        async def agree():
            if (seen := await self.counts()) != wanted:
                raise ValueError(seen)
            return True

        await eventually(agree, f"the counts {wanted}", ignoring=(ValueError, httpx.HTTPStatusError))

    @asynccontextmanager
    async def events(self, **parameters):
        async with self.http.stream("GET", "/v1/events", params=parameters) as response:
            stream = server_sent_events(response.raise_for_status())

            async def next_named(wanted, where=lambda _: True):
                async with asyncio.timeout(90):
                    async for name, data in stream:
                        if name == wanted and where(body := json.loads(data)):
                            return body
                raise AssertionError(f"the stream ended before {wanted}")

            try:
                yield next_named
            finally:
                await stream.aclose()


@asynccontextmanager
async def running_query(nats_url, *, port=0, ready=True, **settings):
    app = build_app(Settings(nats={"url": nats_url}, **settings))
    jobs = [asyncio.create_task(supervised(app.state.subscription.run(), app.state.events.run()))]
    try:
        async with served(app, port) as url, httpx.AsyncClient(base_url=url, timeout=90, verify=False) as http:
            if ready:
                await eventually(lambda: app.state.subscription.not_ready() is None, "the query service to be ready")
            try:
                yield Query(app, url, http)
            finally:
                app.state.events.end_all()
    finally:
        failed = [job for job in jobs if job.done()]
        await stop(*jobs)
        for job in failed:
            job.result()
