"""The accounting service: applies inventory events, keeps the database, and publishes availability."""

import asyncio
import gc
import sys
import time
from contextlib import suppress

import duckdb

from gputally.errors import GputallyError
from gputally_accounting.history.service import run_history
from gputally_accounting.memory import watch_memory
from gputally_accounting.processor import EventProcessor
from gputally_accounting.registry import SourceRegistry
from gputally_accounting.store import Database, Recorder
from gputally_core.catalogue.models import Catalogue
from gputally_runtime import service
from gputally_runtime.backoff import Backoff
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.garbage import collect_garbage
from gputally_runtime.health import Readiness
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging import bus
from gputally_runtime.metrics import ERRORS
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import together


def serve(settings: Settings) -> None:
    # History's threads run Python too, and each step of a change waits this long for its turn.
    sys.setswitchinterval(0.0005)
    service.run("accounting", settings, lambda ready: together(run_accounting(settings, ready), collect_garbage()))


async def run_accounting(settings: Settings, readiness: Readiness) -> None:
    """After a failed commit, memory is ahead of the record. So everything is dropped, and loaded again from there."""
    catalogue, backoff = load_catalogue(settings), Backoff(0.5, 15)
    database = await asyncio.to_thread(Database.open, settings.data_path, settings)
    while True:
        started = time.monotonic()
        try:
            await _work(database, settings, catalogue, readiness)
        except (duckdb.Error, OSError) as error:
            database.note(error)
            _complain(readiness, error)
        finally:
            with suppress(duckdb.Error):
                database.close()
        gc.collect()
        if time.monotonic() - started > 60:
            backoff.reset()
        database = await _reopen(settings, readiness, backoff)


async def _reopen(settings: Settings, readiness: Readiness, backoff: Backoff) -> Database:
    while True:
        await backoff.wait()
        try:
            return await asyncio.to_thread(Database.open, settings.data_path, settings)
        except GputallyError as error:
            _complain(readiness, error)


def _complain(readiness: Readiness, error: Exception) -> None:
    cause = f"the database cannot be used: {describe(error)[:1000]}"
    readiness.obstacle = lambda: cause
    ERRORS.labels("database").inc()
    log.error(cause, meanwhile="events wait in NATS")


async def _work(database: Database, settings: Settings, catalogue: Catalogue, readiness: Readiness) -> None:
    recorder = Recorder(database)
    readiness.obstacle = lambda: "not connected to NATS"
    nats = await bus.connect(settings, "accounting")
    try:
        with database.cursor() as cursor:
            processor = EventProcessor(nats, cursor, database.commits, recorder, keep_bodies=not settings.hide_names)
            registry = SourceRegistry(nats, database, recorder, processor, settings, catalogue)
            readiness.obstacle = lambda: (
                (registry.obstacle or processor.obstacle) if nats.is_connected else "not connected to NATS"
            )
            history = run_history(
                database, nats, settings, lambda: None if registry.obstacle else processor.catching_up()
            )
            await together(processor.run(), registry.run(), history, watch_memory(database))
    finally:
        await bus.disconnect(nats)
