"""Keeps the recorded waits at hand, so that an answer about a job does not wait for the database."""

import asyncio
import time
from typing import TYPE_CHECKING

from gputally.base import utc_now
from gputally.errors import GputallyError
from gputally.periods import DAY, micros
from gputally_core.catalogue.models import Catalogue
from gputally_core.views.waits import DAYS, Likeness, PastWaits, models_named, size_of
from gputally_query.history.databases import DatabaseFinder
from gputally_runtime.logs import log
from gputally_runtime.messaging.history_requests import Request, Row, Sums
from gputally_runtime.tasks import start_task

if TYPE_CHECKING:
    from gputally_query.live.subscription import Subscription

_FRESH_SECONDS, _RETRY_SECONDS, _USABLE_SECONDS = 300, 30, 86400
_PATIENCE_SECONDS = 2
_BY = ["source", "kind", "gpus", "backfill", "priority", "model", "waited_roughly"]


class KeptWaits:
    def __init__(self, subscription: "Subscription", deadline_seconds: float) -> None:
        self._subscription = subscription
        self._deadline_seconds = deadline_seconds
        self._finder = DatabaseFinder()
        self._waits = PastWaits()
        self._read_at: float | None = None
        self._due = 0.0
        self._reading: asyncio.Task[None] | None = None

    async def get(self) -> PastWaits:
        """Only a question that finds none waits for them, and briefly."""
        now = time.monotonic()
        if self._read_at is not None and now - self._read_at > _USABLE_SECONDS:
            self._waits, self._read_at = PastWaits(), None
        if now >= self._due and (self._reading is None or self._reading.done()):
            self._due, self._reading = now + _RETRY_SECONDS, start_task(self._read())
            if self._read_at is None:
                await asyncio.wait([self._reading], timeout=_PATIENCE_SECONDS)
        return self._waits

    async def _read(self) -> None:
        subscription, now = self._subscription, micros(utc_now())
        try:
            databases = await self._finder.find(
                subscription.connection, subscription.databases(), self._deadline_seconds
            )
            [table] = await databases.ask(Request([Sums("waiting", [now - DAYS * DAY, now], _BY, ["events"])], now))
        except GputallyError as error:
            log.info("no wait estimates for now", cause=str(error))
            return
        self._waits = await asyncio.to_thread(past_waits, table.rows, subscription.site.catalogue)
        self._read_at = time.monotonic()
        self._due = self._due if databases.failed else self._read_at + _FRESH_SECONDS


def past_waits(rows: list[Row], catalogue: Catalogue) -> PastWaits:
    models = {spelling: models_named(spelling, catalogue) for spelling in {row[6] for row in rows}}
    return PastWaits(
        (Likeness(source, kind, size_of(gpus), (backfill, priority), models[model]), seconds, round(jobs))
        for _, source, kind, gpus, backfill, priority, model, seconds, jobs in rows
        if jobs
    )
