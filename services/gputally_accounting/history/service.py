"""History's part of the accounting service."""

import asyncio
from collections.abc import Callable

from nats.aio.client import Client

from gputally_accounting.history.measurements import MeasurementRecorder
from gputally_accounting.history.questions.readers import Readers
from gputally_accounting.history.questions.responder import Responder
from gputally_accounting.history.upkeep import Upkeep
from gputally_accounting.store import Database
from gputally_runtime.messaging.history_requests import Hello
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import together


async def run_history(
    database: Database, connection: Client, settings: Settings, catching_up: Callable[[], list[str] | None] = list
) -> None:
    """Answers questions and keeps the tables until cancelled. Await it before closing the database.

    `catching_up` names the sources whose events are not all recorded yet, or gives None until that is known.
    """

    def hello() -> Hello:
        behind = catching_up()
        return Hello(database.id, database.simulated, upkeep.sources, behind is None, behind or [])

    readers, upkeep = Readers(database, settings), Upkeep(database, settings)
    measurements = MeasurementRecorder(database, connection, settings)
    upkeep.start()
    try:
        measuring = measurements.run(lambda: upkeep.sources)
        await together(Responder(connection, readers, hello).run(), measuring, _raise_when_damaged(database))
    finally:
        upkeep.stop()
        measurements.close()
        readers.close()


async def _raise_when_damaged(database: Database) -> None:
    """So that accounting stops writing to the file, and says why."""
    while not database.damage:
        await asyncio.sleep(0.2)
    raise database.damage
