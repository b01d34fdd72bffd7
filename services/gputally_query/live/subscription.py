"""Fills the cache from NATS: changes as they come, and last values whenever some may have been missed."""

import asyncio
import time
from contextlib import aclosing, suppress

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import SlowConsumerError
from pydantic import ValidationError

from gputally import subjects
from gputally.availability import NodeSnapshot, SourceSnapshot
from gputally.base import utc_now
from gputally.demand import DemandSnapshot
from gputally.errors import UnreachableError
from gputally.stopping import stop
from gputally_core.views.site import Site
from gputally_query.live.cache import SnapshotCache
from gputally_query.live.jetstream_watch import JetStreamWatch
from gputally_query.live.last_values import last_values
from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging import bus
from gputally_runtime.metrics import ERRORS, EVENTS, LAG, LATENCY
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import start_task

_SOURCE = subjects.source("")
_NODE = subjects.ALL_NODES.removesuffix("*.*")
_DEMAND = subjects.demand("")
_CLOCK_CHECK_SECONDS = 1.0
_GATHER_SECONDS = 0.04


class Subscription:
    def __init__(self, settings: Settings, site: Site) -> None:
        self.cache = SnapshotCache(site)
        self._settings = settings
        self._bus: bus.Bus | None = None
        self._jetstream = JetStreamWatch()
        self._loaded = False
        self._trouble: str | None = None
        self._missed = True
        self._sent, self._asking_until = 0, 0.0
        self._needed = asyncio.Event()
        self._heard: dict[str, dict[str, NodeSnapshot]] | None = None
        """While last values are read: the newest of each node's messages since the reading began."""
        self.cache.on_doubt = self._needed.set

    @property
    def site(self) -> Site:
        """Refuses until the first reading, when an answer would wrongly say that there are no GPUs."""
        if not self._loaded:
            raise UnreachableError(f"the query service has no figures yet: {self.not_ready()}")
        return self.cache.site

    @property
    def connected(self) -> bool:
        return self._bus is not None and self._bus.is_connected

    @property
    def connection(self) -> Client:
        if self._bus is None or not self.connected:
            raise UnreachableError("the query service is not connected to NATS")
        return self._bus

    def databases(self) -> dict[str, str | None]:
        """The accounting database that holds each source's history."""
        return {name: snapshot.database for name, snapshot in self.cache.site.sources.items()}

    def not_ready(self) -> str | None:
        if not self.connected:
            return "it is not connected to NATS"
        return self._jetstream.obstacle if self._loaded else self._trouble or "it is reading the last values from NATS"

    async def run(self) -> None:
        self._bus = await bus.connect(self._settings, "query", on_reconnect=self._miss, on_error=self._on_error)
        timers = start_task(self._expire_for_ever()), start_task(self._jetstream.run(self._bus))
        try:
            # One subscription carries nodes and sources, because only that keeps them in the order sent.
            await self._bus.subscribe(subjects.ALL_AVAILABILITY, cb=self._on_change)
            await self._bus.subscribe(subjects.ALL_DEMAND, cb=self._on_change)
            await self._reload_for_ever(self._bus)
        finally:
            await stop(*timers)
            await bus.disconnect(self._bus)

    def _miss(self) -> None:
        self._missed = True
        self._needed.set()

    def _on_error(self, error: Exception) -> None:
        if isinstance(error, SlowConsumerError) and not self._missed:
            self.cache.doubt_all()
            self._miss()

    async def _expire_for_ever(self) -> None:
        while True:
            self.cache.site.settle()
            await asyncio.sleep(min(self.cache.expire(), _CLOCK_CHECK_SECONDS))

    async def _reload_for_ever(self, connection: Client) -> None:
        backoff = Backoff(0.1, 10)
        while True:
            if not (self._missed or self.cache.doubted):
                backoff.reset()
                self._needed.clear()
                await self._needed.wait()
            if not connection.is_connected:
                await asyncio.sleep(0.1)
                continue
            await self._reload(connection)
            if self._missed or self.cache.doubted:
                self._needed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(backoff.next()):
                        await self._needed.wait()

    async def _reload(self, connection: Client) -> None:
        everything, self._missed = self._missed, False
        try:
            with LATENCY.labels("last_values").time():
                if everything:
                    await self._read(connection, "")
                else:
                    # A stale source's nodes are unknown anyway, and nobody may be there to complete them.
                    sources = self.cache.site.sources
                    for source in [name for name in self.cache.doubted if sources[name].status != "stale"]:
                        log.info("a node's message was lost; reading its source again", source=source)
                        ERRORS.labels("lost_message").inc()
                        await self._read(connection, f"{_NODE}{subjects.token(source)}.*")
        except bus.TROUBLE as error:
            self._missed |= everything
            self._trouble = f"it cannot read the last values from NATS: {describe(error)}"
            ERRORS.labels("last_values").inc()
            log.warning("cannot read the last values", error=describe(error))
        else:
            self._loaded = True

    async def _read(self, connection: Client, subject: str) -> None:
        heard: dict[str, dict[str, NodeSnapshot]] = {}
        self._heard = heard
        try:
            async with aclosing(last_values(connection, subject)) as messages:
                # Sources go last, as they did when sent, so that each is compared with all of its nodes.
                sources = []
                async for message in messages:
                    if message[0].startswith(_SOURCE):
                        sources.append(message)
                    else:
                        self._apply(*message)
            for message in sources:
                self._apply(*message)
            for source in self.cache.doubted & heard.keys():
                self.cache.adopt(source, heard[source].values())
        finally:
            self._heard = None

    async def _on_change(self, message: Msg) -> None:
        self._jetstream.heard_a_change()
        self._let_changes_gather()
        if (applied := self._apply(message.subject, message.data)) is not None:
            EVENTS.labels(applied.source).inc()
            if isinstance(applied, SourceSnapshot):
                LAG.labels(applied.source).set(max(0, (utc_now() - applied.as_of).total_seconds()))

    def _let_changes_gather(self) -> None:
        """The first after a quiet spell is read at once. So is everything, while answers to requests are expected."""
        assert self._bus
        if (sent := self._bus.stats["out_msgs"]) != self._sent:
            self._sent, self._asking_until = sent, time.monotonic() + _GATHER_SECONDS
        elif time.monotonic() > self._asking_until:
            self._bus.pause_reading(_GATHER_SECONDS)

    def _apply(self, subject: str, body: bytes) -> SourceSnapshot | NodeSnapshot | DemandSnapshot | None:
        try:
            if subject.startswith(_NODE):
                node = NodeSnapshot.model_validate_json(body)
                self._note(node)
                self.cache.put_node(node)
                return node
            if subject.startswith(_SOURCE):
                snapshot = SourceSnapshot.model_validate_json(body)
                self.cache.put_source(snapshot)
                return snapshot
            if subject.startswith(_DEMAND):
                demand = DemandSnapshot.model_validate_json(body)
                self.cache.put_demand(demand)
                return demand
        except ValidationError as error:
            ERRORS.labels("malformed_message").inc()
            log.warning("ignored a malformed message", subject=subject, error=error.errors()[0]["msg"])
        return None

    def _note(self, node: NodeSnapshot) -> None:
        if self._heard is not None:
            nodes = self._heard.setdefault(node.source, {})
            other = nodes.get(node.node, node)
            nodes[node.node] = max(node, other, key=lambda each: (each.epoch, each.sequence))
