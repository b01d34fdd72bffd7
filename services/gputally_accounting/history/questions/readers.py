"""Runs questions on a few threads of their own, each within a deadline, so that they never hold up ingest."""

import asyncio
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec

from gputally.errors import InputError
from gputally_accounting.history.questions.answers import Answer, View
from gputally_accounting.store.database import Cursor, Database, transaction
from gputally_accounting.store.journal import fold
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging.history_requests import Reply, Request
from gputally_runtime.settings import Settings

_MOST_QUEUED = 64


def lower_priority() -> None:
    """Gives the calling thread a smaller share of a busy processor. Only Linux sets priority thread by thread."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(5)


class _Reading:
    def __init__(self, database: Database, request: Request, hide_names: bool) -> None:
        self._database, self._request, self._hide_names = database, request, hide_names
        self._guard = threading.Lock()
        self._cursor: Cursor | None = None
        self._stopped = False

    def run(self) -> bytes:
        with self._database.cursor() as cursor:
            fold(self._database, cursor)
            with transaction(cursor):
                try:
                    self._cursor = cursor
                    tables = self._tables(cursor)
                finally:
                    with self._guard:
                        self._cursor = None
        return msgspec.json.encode({"tables": tables})

    def _tables(self, cursor: Cursor) -> list[Answer]:
        view = View(cursor, self._request.now, hide_names=self._hide_names or self._request.hide_names)
        return [view.answer(question) for question in self._request.questions if not self._stopped]

    def stop(self) -> None:
        with self._guard:
            self._stopped = True
            if self._cursor:
                self._cursor.interrupt()


class Readers:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._threads = ThreadPoolExecutor(settings.history.readers, "history-reader", lower_priority)
        self._queued = 0

    async def answer(self, request: Request) -> bytes:
        """An encoded `Reply`. The deadline includes the wait for a thread."""
        if self._queued >= _MOST_QUEUED:
            return refusal(Reply(refusal="unavailable", message="too many history questions are waiting; ask again"))
        deadline, began = self._settings.history.deadline_seconds, time.monotonic()
        reading = _Reading(self._database, request, self._settings.hide_names)
        work = self._threads.submit(reading.run)
        waiting = asyncio.wrap_future(work)
        self._queued += 1
        try:
            return await asyncio.wait_for(asyncio.shield(waiting), deadline)
        except TimeoutError:
            message = (
                f"the question was stopped after {time.monotonic() - began:.1f} s (`history.deadline_seconds`); "
                "ask for a shorter period or fewer dimensions"
            )
        except InputError as error:
            return refusal(Reply(refusal="bad_request", message=str(error)))
        except Exception as error:
            self._database.note(error)
            message = f"the database could not answer: {describe(error)}"
            log.error("a history question failed", cause=describe(error))
        finally:
            # An interrupt reaches only the statement that is running, so it is repeated until the thread lets go.
            waiting.cancel()
            while not (work.cancel() or work.done()):
                reading.stop()
                await asyncio.sleep(0.01)
            self._queued -= 1
        return refusal(Reply(refusal="unavailable", message=message))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def refusal(reply: Reply) -> bytes:
    return msgspec.json.encode(reply)
