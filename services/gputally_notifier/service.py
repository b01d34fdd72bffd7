"""The notifier service."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from nats.aio.msg import Msg
from pydantic import ValidationError

from gputally import subjects
from gputally.availability import SourceSnapshot
from gputally.base import utc_now
from gputally.errors import InputError
from gputally.findings import FindingChanged
from gputally_notifier import state
from gputally_notifier.messages import compose
from gputally_notifier.open_findings import OpenFindings
from gputally_notifier.schedule import Schedule
from gputally_notifier.targets import Target, targets_of
from gputally_runtime import service
from gputally_runtime.background import in_background
from gputally_runtime.backoff import Backoff
from gputally_runtime.health import Readiness
from gputally_runtime.logs import log
from gputally_runtime.messaging import bus
from gputally_runtime.metrics import ERRORS
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import together

_LOOK_SECONDS = 0.5
_UNHEARD_SECONDS = 60
"""Snapshots are repeated every few seconds. A known source that sends none for this long after the start is stale."""


def serve(settings: Settings) -> None:
    service.run("notifier", settings, partial(notify, settings))


async def notify(settings: Settings, readiness: Readiness) -> None:
    if not (targets := targets_of(settings)):
        log.warning("no target is set under `notify`, so there is nothing to do")
        readiness.obstacle = lambda: None
        await asyncio.Event().wait()
    notifier = _Notifier(settings, targets)
    readiness.obstacle = notifier.obstacle
    await together(notifier.listen(), notifier.look(), *map(notifier.deliver, notifier.schedules))


class _Notifier:
    def __init__(self, settings: Settings, targets: list[Target]) -> None:
        self._settings = settings
        try:
            settings.data_path.mkdir(parents=True, exist_ok=True)
            saved = state.load(settings.data_path)
        except OSError as error:
            raise InputError(f"cannot use the data directory {settings.data_path}: {error.strerror}") from None
        self._sources = saved.sources
        self.schedules = {t: Schedule(t.settings, saved.targets.get(state.target_id(t.settings), [])) for t in targets}
        self._findings = OpenFindings()
        self._connection: bus.Bus | None = None
        self._unsaved: str | None = None

    def obstacle(self) -> str | None:
        return self._unsaved if self._connection and self._connection.is_connected else "not connected to NATS"

    async def listen(self) -> None:
        connection = await bus.connect(self._settings, "notifier")
        try:
            await connection.subscribe(subjects.ALL_SOURCES, cb=self._on_snapshot)
            await connection.subscribe(subjects.ALL_FINDINGS, cb=self._on_change)
            self._connection = connection
            log.info("started", targets=len(self.schedules))
            await asyncio.Event().wait()
        finally:
            await bus.disconnect(connection)

    async def look(self) -> None:
        started = time.monotonic()
        while True:
            heard = self._findings.sources
            unheard = self._sources - heard if time.monotonic() - started > _UNHEARD_SECONDS else ()
            found = self._findings.now_open(unheard, utc_now())
            for schedule in self.schedules.values():
                schedule.update(found, self._findings.is_closed, time.time())
            if self._unsaved or heard - self._sources or any(each.unsaved for each in self.schedules.values()):
                self._sources |= heard
                self._save()
            await asyncio.sleep(_LOOK_SECONDS)

    async def deliver(self, target: Target) -> None:
        """Each target has its own loop, so that a dead one holds up no other."""
        schedule, backoff = self.schedules[target], Backoff(2, 300)
        while True:
            if (batch := schedule.batch(time.time())) is None:
                await asyncio.sleep(_LOOK_SECONDS)
            elif await asyncio.wrap_future(in_background(partial(target.send, compose(batch)))):
                schedule.sent(batch, time.time())
                self._save()
                backoff.reset()
                log.info(f"told {target.name}", opened=len(batch.opened), cleared=len(batch.cleared))
            else:
                ERRORS.labels("notify").inc()
                log.warning(f"{target.name} did not accept a message; it will be tried again")
                await backoff.wait()

    async def _on_snapshot(self, message: Msg) -> None:
        with suppress(ValidationError):
            self._findings.put_snapshot(SourceSnapshot.model_validate_json(message.data))

    async def _on_change(self, message: Msg) -> None:
        with suppress(ValidationError):
            self._findings.put_change(FindingChanged.model_validate_json(message.data))

    def _save(self) -> None:
        """A full disk must not stop the messages, which may well be about it."""
        targets = {state.target_id(t.settings): list(each.episodes.values()) for t, each in self.schedules.items()}
        for schedule in self.schedules.values():
            schedule.unsaved = False
        try:
            state.save(self._settings.data_path, state.State(sources=self._sources, targets=targets))
        except OSError as error:
            trouble = f"cannot save what was sent, so a restart may repeat it: {error.strerror}"
            if trouble != self._unsaved:
                log.error(trouble)
            self._unsaved = trouble
        else:
            self._unsaved = None
