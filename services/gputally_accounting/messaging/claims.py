"""A source belongs to one database, or its hours would be counted twice."""

import json
import socket
from contextlib import suppress
from pathlib import Path

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from gputally import subjects
from gputally.errors import InputError
from gputally.jetstream import request, stored
from gputally_runtime.messaging.permissions import CLAIMANTS, CLAIMS, CLAIMS_STREAM


class ClaimedError(InputError):
    """The source belongs to another database."""


class Claims:
    """A claim outlasts its process, so that a service which is merely down does not lose its sources."""

    def __init__(self, bus: Client, database: str, path: Path, take_over: list[str]) -> None:
        self._bus, self._take_over = bus, take_over
        self._mine = {"database": database, "place": f"{socket.gethostname()}:{path.resolve()}"}
        self._held: set[str] = set()

    async def claim(self, source: str) -> None:
        """May be repeated, as it must be once NATS has lost its store."""
        if (position := await self.check(source)) is not None:
            expected = {"Nats-Expected-Last-Subject-Sequence": str(position)}
            await request(self._bus, f"{CLAIMS}.{subjects.token(source)}", self._mine, expected)
        if source not in self._held:
            await self._bus.subscribe(f"{CLAIMANTS}.{subjects.token(source)}", cb=self._answer)
            self._held.add(source)

    async def check(self, source: str) -> int | None:
        """Raises if the source is another's. Gives the position of the claim to replace, or None if it is ours."""
        last = await stored(self._bus, CLAIMS_STREAM, last_by_subj=f"{CLAIMS}.{subjects.token(source)}")
        theirs = _parse(last.body) if last else {}
        if source not in self._held:
            # Only this reveals a copy of our own database, or a rival whose claim NATS has lost.
            with suppress(errors.NoRespondersError, TimeoutError):
                answer = await self._bus.request(f"{CLAIMANTS}.{subjects.token(source)}", timeout=2)
                raise ClaimedError(
                    f"the source {source} is taken by the accounting service that runs on "
                    f"{answer.data.decode(errors='replace')}; give each service its own accounting.sources"
                )
        # Ours may have moved, and a new file in the old one's place has replaced it.
        ours = any(theirs.get(name) == value for name, value in self._mine.items())
        if theirs and not ours and (source not in self._take_over or source in self._held):
            raise ClaimedError(
                f"the source {source} belongs to the database {theirs.get('place')}; give each service its own "
                "accounting.sources, or name it in accounting.take_over if that database has stopped for good"
            )
        return None if theirs == self._mine else last.position if last else 0

    async def _answer(self, question: Msg) -> None:
        if question.reply:
            await self._bus.publish(question.reply, self._mine["place"].encode())


def _parse(body: bytes) -> dict[str, str]:
    with suppress(ValueError):
        if isinstance(claim := json.loads(body), dict):
            return claim
    return {}
