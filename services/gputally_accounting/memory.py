"""Shows what DuckDB holds, and gives memory that is no longer used back to the system."""

import asyncio
import ctypes

from prometheus_client import Gauge

from gputally_accounting.store import Database

_CACHE = Gauge("gputally_service_database_cache_bytes", "What DuckDB holds in memory, up to history.memory_mb")
_EVERY_SECONDS = 15


async def watch_memory(database: Database) -> None:
    # glibc keeps what a thread has freed for that thread, so each checkpoint and question would ratchet it up.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        with database.cursor() as cursor:
            [(held,)] = cursor.execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()").fetchall()
        _CACHE.set(held)
        if trim:
            await asyncio.to_thread(trim, 0)
        await asyncio.sleep(_EVERY_SECONDS)
