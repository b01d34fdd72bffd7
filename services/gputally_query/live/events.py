"""Server-sent events. Each is serialised once for all streams, and a slow stream skips to the newest."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from fastapi import Response
from pydantic import Field
from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from gputally.availability import NodeSnapshot
from gputally.base import Message, Time, utc_now
from gputally_query.live.cache import Changes
from gputally_query.live.first_client import for_first_client, may_be_first_client
from gputally_query.live.subscription import Subscription
from gputally_runtime.metrics import LATENCY
from gputally_runtime.tasks import start_task
from gputally_runtime.web import Refusal
from gputally_runtime.web.sessions import is_let_in

_WORST_FINDINGS = 10
_TICK_SECONDS = 5
_CHUNK_BYTES = 1 << 16
_MOST_NODES = 2000
"""More changed nodes than this are announced as a `resync`."""
_MOST_UNSENT_BYTES = 4 << 20


class Notice(Message):
    """The events `findings` and `resync`: what the reader holds is out of date."""

    as_of: Time


class Tick(Message):
    """The event `tick`, by which a reader knows that the stream is alive."""

    as_of: Time
    connected: bool = Field(description="False while the service has lost NATS, and so hears of no change")


class NodesChanged(Message):
    """The event `nodes`: each as `/v1/nodes` lists it without `detail`, or `gone`."""

    as_of: Time
    nodes: list[NodeSnapshot]


def _frame(name: str, body: Message) -> bytes:
    return f"event: {name}\ndata: {body.model_dump_json()}\n\n".encode()


class _Stream:
    def __init__(self, wants_nodes: bool, first: dict[str, bytes], first_client: bool) -> None:
        self.wants_nodes = wants_nodes
        self.first_client = first_client
        self.unsent = first
        self.unsent_nodes: list[bytes] = []
        """All streams share these frames, so a backlog costs each of them next to nothing."""
        self.ended = False
        self.waking = asyncio.Event()
        self.waking.set()

    def offer(self, frames: dict[str, bytes], nodes: bytes, resync: bytes) -> None:
        """Each event but `nodes` tells the whole truth, so it replaces the one of its name that has yet to leave."""
        self.unsent.update(frames)
        if self.wants_nodes and nodes:
            if nodes is resync or sum(map(len, self.unsent_nodes)) > _MOST_UNSENT_BYTES:
                self.unsent["resync"], self.unsent_nodes = resync, []
            else:
                self.unsent_nodes.append(nodes)
        if self.unsent or self.unsent_nodes:
            self.waking.set()

    def take(self) -> Iterator[bytes]:
        """What is unsent, in chunks small enough that a client which does not read holds little memory."""
        frames, self.unsent, self.unsent_nodes = [*self.unsent.values(), *self.unsent_nodes], {}, []
        if frames and sum(map(len, frames)) <= _CHUNK_BYTES:
            frames = [b"".join(frames)]
        return (frame[start : start + _CHUNK_BYTES] for frame in frames for start in range(0, len(frame), _CHUNK_BYTES))

    def end(self) -> None:
        self.ended = True
        self.waking.set()


class Events:
    def __init__(self, subscription: Subscription, most_streams: int) -> None:
        self.streams: set[_Stream] = set()
        self._subscription = subscription
        self._most_streams = most_streams

    async def run(self) -> None:
        cache = self._subscription.cache
        next_tick = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(next_tick - time.monotonic()):
                    await cache.changed.wait()
            changes = cache.take_changes()
            if tick := time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_SECONDS
            if self.streams:
                with LATENCY.labels("events").time():
                    self._broadcast(changes, tick)
            # A change after a quiet spell leaves at once. Under load the pause bounds the CPU that streams take.
            await asyncio.sleep(min(max(0.1, 0.002 * len(self.streams)), 1))

    def open(self, wants_nodes: bool, first_client: bool = False) -> _Stream:
        if len(self.streams) >= self._most_streams:
            raise Refusal(429, f"{self._most_streams} event streams are open already (http.max_event_streams)")
        frames = self._frames(Changes(availability=True, demand=True), True, first_client)
        stream = _Stream(wants_nodes, frames, first_client)
        self.streams.add(stream)
        return stream

    def end_all(self) -> None:
        self._most_streams = 0
        for stream in self.streams:
            stream.end()

    def _broadcast(self, changes: Changes, tick: bool) -> None:
        frames = {old: self._frames(changes, tick, old) for old in {stream.first_client for stream in self.streams}}
        resync, nodes = _frame("resync", Notice(as_of=utc_now())), b""
        if changes.all_nodes or len(changes.nodes) > _MOST_NODES:
            nodes = resync
        elif changes.nodes and any(stream.wants_nodes for stream in self.streams):
            nodes = self._node_frame(changes)
        for stream in self.streams:
            stream.offer(frames[stream.first_client], nodes, resync)

    def _frames(self, changes: Changes, tick: bool, first_client: bool) -> dict[str, bytes]:
        site, now = self._subscription.site, utc_now()
        bodies: dict[str, Message] = {}
        if changes.availability:
            whole = site.availability(now)
            whole = whole.model_copy(update={"findings": whole.findings[:_WORST_FINDINGS]})
            bodies["availability"] = for_first_client(whole) if first_client else whole
        if changes.demand:
            bodies["demand"] = site.demand(now)
        if changes.findings:
            bodies["findings"] = Notice(as_of=now)
        if tick:
            bodies["tick"] = Tick(as_of=now, connected=self._subscription.connected)
        return {name: _frame(name, body) for name, body in bodies.items()}

    def _node_frame(self, changes: Changes) -> bytes:
        cache, now = self._subscription.cache, utc_now()
        known = {name for name, snapshot in cache.site.sources.items() if snapshot.holds_at(now)} - cache.doubted
        nodes = [
            (node if node.source in known else node.expired()).model_copy(update={"facts": None, "units": []})
            for node in changes.nodes.values()
        ]
        return _frame("nodes", NodesChanged(as_of=now, nodes=nodes))


class EventResponse(Response):
    media_type = "text/event-stream"

    def __init__(self, events: Events, wants_nodes: bool, status_code: int = 200) -> None:
        self._events = events
        self._wants_nodes = wants_nodes
        self.status_code = status_code
        self.background = None
        # nginx would otherwise hold events back until its buffer is full.
        self.init_headers({"X-Accel-Buffering": "no", "Cache-Control": "no-store, no-transform"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stream = self._events.open(self._wants_nodes, may_be_first_client(HTTPConnection(scope)))

        async def notice_departure() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            stream.end()

        watcher = start_task(notice_departure())
        try:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            await self._write(stream, HTTPConnection(scope), send)
        finally:
            self._events.streams.discard(stream)
            watcher.cancel()

    async def _write(self, stream: _Stream, client: HTTPConnection, send: Send) -> None:
        """A client that stops reading keeps its place among the streams, until the server drops its connection."""
        while not stream.ended:
            await stream.waking.wait()
            stream.waking.clear()
            if not is_let_in(client, client.app.state.settings.http):
                break
            for chunk in stream.take():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})
