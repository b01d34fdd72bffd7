"""The newest snapshot of each source, for as long as it holds."""

import time

from gputally.availability import SourceSnapshot
from gputally.base import utc_now


class LatestSnapshots:
    """A snapshot expires at its `valid_until`, and also once the time that it had left when it was made has passed.

    The second rule needs no agreement between clocks, so a reader whose clock is slow never revives old figures.
    """

    def __init__(self) -> None:
        self.by_source: dict[str, SourceSnapshot] = {}
        self._deadlines: dict[str, float] = {}

    def put(self, snapshot: SourceSnapshot) -> bool:
        """False if a later one is held already."""
        held = self.by_source.get(snapshot.source)
        if held and not _follows(snapshot, held):
            return False
        deadline = time.monotonic() + (snapshot.valid_until - snapshot.as_of).total_seconds()
        if held and (held.as_of, held.valid_until) == (snapshot.as_of, snapshot.valid_until):
            deadline = min(deadline, self._deadlines[snapshot.source])
        self._deadlines[snapshot.source] = deadline
        self.by_source[snapshot.source] = snapshot if self._left(snapshot) > 0 else _expired(snapshot)
        return True

    def expire(self) -> list[SourceSnapshot]:
        """Makes stale those whose time has come, and returns them."""
        due = [_expired(s) for s in self.by_source.values() if s.status != "stale" and self._left(s) <= 0]
        self.by_source.update({snapshot.source: snapshot for snapshot in due})
        return due

    def seconds_left(self) -> float:
        """Until the next one expires."""
        return min((self._left(s) for s in self.by_source.values() if s.status != "stale"), default=float("inf"))

    def _left(self, snapshot: SourceSnapshot) -> float:
        by_the_wall = (snapshot.valid_until - utc_now()).total_seconds()
        return min(by_the_wall, self._deadlines[snapshot.source] - time.monotonic())


def _expired(snapshot: SourceSnapshot) -> SourceSnapshot:
    return snapshot.at(snapshot.valid_until)


def _follows(snapshot: SourceSnapshot, held: SourceSnapshot) -> bool:
    if (snapshot.epoch, snapshot.sequence) >= (held.epoch, held.sequence):
        return True
    # Accounting may start again from a lower epoch, on a restored database. Its word counts once the old has lapsed.
    return snapshot.epoch < held.epoch and held.status == "stale" and snapshot.as_of > held.as_of
