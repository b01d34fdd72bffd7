"""The thread that folds the journal, rolls up days, applies retention and makes the copies that are asked for."""

import threading
import time
from contextlib import suppress

import duckdb

from gputally.base import utc_now
from gputally.periods import micros, zone_named
from gputally_accounting.history.copies import serve_copies
from gputally_accounting.history.questions.readers import lower_priority
from gputally_accounting.history.questions.windows import read_histories
from gputally_accounting.history.rollups import roll_up, thin
from gputally_accounting.store.database import Cursor, Database
from gputally_runtime.logs import describe, log
from gputally_runtime.settings import Settings

_LOOK_SECONDS = 0.5
_FOLD_SECONDS = 10
_THIN_SECONDS = 3600
_CHECKPOINT_SECONDS = 60


class Upkeep(threading.Thread):
    def __init__(self, database: Database, settings: Settings) -> None:
        super().__init__(name="history-upkeep", daemon=True)
        self.sources: list[str] = []
        self._database, self._settings = database, settings.history
        self._stopping = threading.Event()
        self._cursor = database.cursor()
        self._fold_at = self._thin_at = 0.0
        self._log_bytes, self._log_began = 0, time.monotonic()

    def run(self) -> None:
        lower_priority()
        while not (self._stopping.is_set() or self._database.damage):
            try:
                self._work(self._cursor)
            except Exception as error:
                self._database.note(error)
                if not self._stopping.is_set():
                    log.error("the maintenance of history failed", cause=describe(error))
            self._stopping.wait(_LOOK_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        while self.is_alive():
            with suppress(duckdb.Error):
                self._cursor.interrupt()
            self.join(0.01)
        self._cursor.close()

    def _work(self, cursor: Cursor) -> None:
        self._database.commits.drain()
        serve_copies(self._database, cursor)
        if time.monotonic() < self._fold_at:
            return
        self._fold_at = time.monotonic() + _FOLD_SECONDS
        self.sources = list(read_histories(cursor))
        if roll_up(self._database, cursor, zone_named(self._settings.timezone), most_days=4):
            # There may be more. The pause between two lots lets readers in.
            self._fold_at = self._thin_at = 0
        elif self._settings.keep_detail_days and time.monotonic() >= self._thin_at:
            self._thin_at = time.monotonic() + _THIN_SECONDS
            if days := thin(self._database, cursor, micros(utc_now()), self._settings.keep_detail_days):
                log.info("old intervals deleted, and their rollups kept", days=days)
        self._checkpoint(cursor)

    def _checkpoint(self, cursor: Cursor) -> None:
        """DuckDB keeps in memory all that its log holds, and by itself empties that only at 16 MiB."""
        size = self._database.log_bytes()
        if not size or size < self._log_bytes:
            self._log_began = time.monotonic()
        elif time.monotonic() - self._log_began >= _CHECKPOINT_SECONDS:
            # It is refused while another transaction is writing, and tried again after the next fold.
            with self._database.upkeep, suppress(duckdb.TransactionException):
                cursor.execute("CHECKPOINT")
                size, self._log_began = 0, time.monotonic()
        self._log_bytes = size
