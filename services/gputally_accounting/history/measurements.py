"""Moves measured hours from their stream to their table, and keeps that table small. No count depends on it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

import duckdb
import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from gputally import subjects
from gputally.base import utc_now
from gputally.jetstream import request, stream_info, subjects_in, walk
from gputally.periods import DAY, HOUR, SECOND, micros
from gputally_accounting.history.questions.measures import MEASURED
from gputally_accounting.messaging.streams import create_measurements
from gputally_accounting.store.database import Cursor, Database, transaction
from gputally_runtime.background import in_background
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging.bus import TROUBLE
from gputally_runtime.messaging.measurements import MeasuredHours
from gputally_runtime.metrics import ERRORS
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import wait_for

_STREAM = subjects.MEASUREMENTS_STREAM
_LOOK_SECONDS, _MERGE_SECONDS = 10, 3600
_CLOCK_TOLERANCE = 60 * SECOND
_COLUMNS = ", ".join(f'"{column}"' for column in MEASURED.columns)


class MeasurementRecorder:
    def __init__(self, database: Database, connection: Client, settings: Settings) -> None:
        self._database, self._connection, self._settings = database, connection, settings
        self._wake = asyncio.Event()
        self._wanted = any(spec.prometheus for spec in settings.sources)
        """A site without a Prometheus needs neither the stream nor the right to make it."""
        self._merge_at = 0.0
        self._cursor = database.cursor()
        self._work: Future[None] | None = None

    def close(self) -> None:
        """Cancelling `run` does not end its thread, and the database cannot be closed while that works."""
        while self._work and not self._work.done():
            with suppress(duckdb.Error):
                self._cursor.interrupt()
            wait([self._work], 0.01)
        self._cursor.close()

    async def run(self, sources: Callable[[], list[str]]) -> None:
        """`sources` gives those of this database. Others' messages stay in the stream."""
        await self._connection.subscribe(subjects.ALL_MEASUREMENTS, cb=self._notice)
        said = None
        while True:
            await wait_for(self._wake, _LOOK_SECONDS)
            if not self._wanted:
                continue
            try:
                await self._look(sources())
                said = None
            except (*TROUBLE, duckdb.Error) as error:
                self._database.note(error)
                if said != (said := describe(error)):
                    ERRORS.labels("measurements").inc()
                    log.warning("measured hours cannot be recorded for now", cause=said)
                await asyncio.sleep(1)

    async def _notice(self, _: Msg) -> None:
        self._wanted = True
        self._wake.set()

    async def _look(self, sources: list[str]) -> None:
        if not await stream_info(self._connection, _STREAM):
            await create_measurements(self._connection, self._settings.nats)
        waiting = await subjects_in(self._connection, _STREAM, subjects.ALL_MEASUREMENTS)
        for source in sources:
            if (subject := subjects.measurements(source)) in waiting:
                async for message in walk(self._connection, _STREAM, subject):
                    await self._in_thread(record, source, message.body)
                    done = {"filter": subject, "seq": message.position + 1}
                    await request(self._connection, f"$JS.API.STREAM.PURGE.{_STREAM}", done)
        if time.monotonic() >= self._merge_at:
            self._merge_at = time.monotonic() + _MERGE_SECONDS
            await self._in_thread(merge_days, micros(utc_now()))

    async def _in_thread(self, work: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            with self._database.upkeep, transaction(self._cursor):
                work(self._cursor, *arguments)

        self._work = in_background(run)
        await asyncio.shield(asyncio.wrap_future(self._work))


def record(cursor: Cursor, source: str, body: bytes) -> None:
    """A message that comes again, or whose time another ingest has covered, adds nothing."""
    try:
        hours = msgspec.json.decode(body, type=MeasuredHours)
        usable = 0 < hours.started < hours.ended <= min(hours.started + HOUR, micros(utc_now()) + _CLOCK_TOLERANCE)
    except msgspec.MsgspecError:
        usable = False
    if not usable:
        ERRORS.labels("measurements").inc()
        log.warning("measured hours were malformed or dated ahead, and are left out", source=source)
        return
    span, last = [source, hours.started, hours.ended], "FROM measured_until WHERE source = ?"
    for started, ended, part in cursor.execute(f"SELECT started, ended, part {last}", [source]).fetchall():
        if hours.started < ended and not ((hours.started, hours.ended) == (started, ended) and hours.part > part):
            return
    cursor.execute(f"DELETE {last}", [source])
    cursor.execute("INSERT INTO measured_until VALUES (?, ?, ?, ?)", [*span, hours.part])
    values = ", ".join(f"item[{n}]" for n in range(1, len(MEASURED.columns) + len(MEASURED.amounts) + 1))
    cursor.execute(
        f"""INSERT INTO measured_hours SELECT ?, ?, ?, {values}, false
        FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS item)""",
        [*span, msgspec.json.encode([(*place, *amounts) for place, *amounts in hours.rows]).decode()],
    )


def merge_days(cursor: Cursor, now: int) -> None:
    """A day that was rolled up and ended a day ago keeps one row for each node, type, user and project."""
    old = f"""NOT m.merged AND d.source = m.source AND d.started <= m.started AND m.ended <= d.ended
        AND d.ended <= {now - DAY}"""
    sums = ", ".join(f"sum({amount})" for amount in MEASURED.amounts)
    cursor.execute(
        f"""INSERT INTO measured_hours SELECT m.source, min(m.started) AS first, max(m.ended), {_COLUMNS}, {sums}, true
        FROM measured_hours m JOIN rolled_days d ON {old} GROUP BY m.source, d.started, {_COLUMNS} ORDER BY first;
        DELETE FROM measured_hours m USING rolled_days d WHERE {old}"""
    )
