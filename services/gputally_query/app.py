"""Wires the query service together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from gputally_core.views.site import Site
from gputally_query import dashboard, jobs, relay, routes
from gputally_query.history import routes as history
from gputally_query.history.cost.prices import PriceList
from gputally_query.history.databases import DatabaseFinder
from gputally_query.history.past_waits import KeptWaits
from gputally_query.history.worker import Worker
from gputally_query.live.events import Events
from gputally_query.live.subscription import Subscription
from gputally_query.metrics import SiteCollector
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_runtime.web import create_app
from gputally_schedulers.table import traits_of


def build_app(settings: Settings) -> FastAPI:
    """Does no I/O. It answers once `app.state.subscription.run()` and `app.state.events.run()` are running."""
    catalogue = load_catalogue(settings)
    subscription = Subscription(settings, Site(catalogue, traits_of))
    events = Events(subscription, settings.http.max_event_streams)
    scheduler, worker = relay.scheduler_client(settings), Worker()

    async def not_ready() -> str | None:
        return subscription.not_ready()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with scheduler:
            yield
        worker.stop()

    app = create_app(
        settings,
        service="query",
        title="gputally query service",
        description="Which GPUs are free now, why the others are not, and how they were used.",
        not_ready=not_ready,
        lifespan=lifespan,
    )
    app.state.subscription, app.state.events, app.state.scheduler = subscription, events, scheduler
    app.state.history_worker, app.state.history_databases = worker, DatabaseFinder()
    # One more than accounting works on, so that it reads the next answer while this service writes the last.
    app.state.history_turns = asyncio.Semaphore(settings.history.readers + 1)
    app.state.prices = PriceList(settings, catalogue)
    app.state.waits = KeptWaits(subscription, settings.history.deadline_seconds)
    app.state.registry.register(SiteCollector(subscription, events))
    for router in (routes.router, jobs.router, relay.router, history.router, dashboard.router):
        app.include_router(router)
    return app
