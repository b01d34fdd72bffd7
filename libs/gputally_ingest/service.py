"""What every ingest service does: follow each source, and deliver its events."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from nats.aio.msg import Msg
from pydantic import ValidationError

from gputally import subjects
from gputally.base import SourceType
from gputally.errors import GputallyError
from gputally.inventory import ResendRequested
from gputally.stopping import stop
from gputally_ingest.publisher import Publisher
from gputally_ingest.questions import Responder
from gputally_ingest.telemetry.publisher import MeasuredPublisher
from gputally_runtime import service
from gputally_runtime.backoff import Backoff
from gputally_runtime.health import Readiness
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging import bus
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import start_task

Follower = Callable[[Publisher], Awaitable[None]]
"""Tells a publisher about one source for ever. If it raises or returns, it is called again after a pause."""


def serve(service_name: str, source_type: SourceType, followers: Mapping[str, Follower], settings: Settings) -> None:
    service.run(service_name, settings, partial(ingest, service_name, source_type, followers, settings))


async def ingest(
    service_name: str,
    source_type: SourceType,
    followers: Mapping[str, Follower],
    settings: Settings,
    readiness: Readiness,
) -> None:
    """Sources are followed from the start, so that what happens before NATS is up is kept too."""
    publishers = [_publisher(name, source_type, settings) for name in followers]
    measured = [publisher for publisher in publishers if isinstance(publisher, MeasuredPublisher)]
    reading = [start_task(_follow(followers[publisher.source], publisher)) for publisher in publishers]
    reading += [start_task(publisher.measure()) for publisher in measured]
    tasks: list[asyncio.Task[None]] = []
    connection: bus.Bus | None = None
    questions: bus.Bus | None = None
    disconnected = "not connected to NATS"

    def note_error(error: Exception) -> None:
        nonlocal disconnected
        disconnected = f"not connected to NATS: {describe(error)}"

    def obstacle() -> str | None:
        if not all(each and each.is_connected for each in (connection, questions)):
            return disconnected
        return next(filter(None, (publisher.outbox.obstacle for publisher in publishers)), None)

    readiness.obstacle = obstacle
    try:
        connection = nats = await bus.connect(settings, service_name, on_error=note_error)
        # The outbox pauses the reading of its connection, and a question must not wait for that.
        questions = await bus.connect(settings, service_name, on_error=note_error, quiet=True)
        tasks += [start_task(Responder(publisher, settings).run(questions)) for publisher in publishers]
        for publisher in publishers:
            await nats.subscribe(subjects.resend(publisher.source), cb=partial(_resend, publisher))
            tasks.append(start_task(publisher.outbox.deliver(nats)))
        tasks += [start_task(publisher.deliver(questions)) for publisher in measured]
        log.info("started", sources=len(publishers))
        await asyncio.Event().wait()
    finally:
        await stop(*reading)
        if connection:
            await _drain(publishers, connection)
            await stop(*tasks)
            await asyncio.gather(*(publisher.finish(connection) for publisher in measured))
            await asyncio.gather(*(bus.disconnect(each) for each in (connection, questions) if each))


def _publisher(source: str, source_type: SourceType, settings: Settings) -> Publisher:
    if address := next((spec.prometheus for spec in settings.sources if spec.name == source), None):
        return MeasuredPublisher(source, source_type, settings, address)
    return Publisher(source, source_type, settings)


async def _follow(follower: Follower, publisher: Publisher) -> None:
    if isinstance(publisher, MeasuredPublisher):
        await publisher.first_poll()
    backoff = Backoff(1, 20)
    while True:
        started = time.monotonic()
        try:
            await follower(publisher)
        except GputallyError as error:
            publisher.failed(str(error))
        except Exception as error:
            log.exception("following the source failed", source=publisher.source)
            publisher.failed(f"its ingest failed: {describe(error)}")
        if time.monotonic() - started > 60:
            backoff.reset()
        await backoff.wait()


async def _resend(publisher: Publisher, message: Msg) -> None:
    with suppress(ValidationError):
        publisher.resend(ResendRequested.model_validate_json(message.data))


async def _drain(publishers: list[Publisher], connection: bus.Bus) -> None:
    """Gives the last events a moment to leave."""
    deadline = time.monotonic() + 0.8
    while connection.is_connected and any(p.outbox for p in publishers) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
