"""The database: its file, its schema, and the recording of intervals."""

from gputally_accounting.store.database import Database
from gputally_accounting.store.journal import Batch
from gputally_accounting.store.recorder import Recorder

__all__ = ["Batch", "Database", "Recorder"]
