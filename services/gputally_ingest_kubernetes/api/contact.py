"""How far each kind's feed can be vouched for. Times are monotonic, so a stepped clock changes nothing."""

from dataclasses import dataclass

from gputally_ingest_kubernetes.records.kinds import NODE


@dataclass
class _Feed:
    confirmed: float | None = None
    failure: str | None = None
    failed_at: float = 0
    forbidden: bool = False
    given_up: bool = False


class Contact:
    """The cluster is in touch while its nodes are. Another kind that fails alone is given up, and the rest go on."""

    def __init__(self, kinds: list[str], limit_seconds: float) -> None:
        self._feeds = {kind: _Feed() for kind in kinds}
        self._limit = limit_seconds
        self._nodes_since = 0.0

    def confirm(self, kind: str, at: float, now: float) -> None:
        feed = self._feeds[kind]
        if kind == NODE and feed.failure:
            self._nodes_since = now
        self._feeds[kind] = _Feed(max(at, feed.confirmed or at))

    def fail(self, kind: str, message: str, forbidden: bool, now: float) -> None:
        feed = self._feeds[kind]
        feed.failure, feed.failed_at, feed.forbidden = message, now, forbidden

    def given_up(self) -> dict[str, str]:
        """Why each such kind cannot be read."""
        nodes = self._feeds[NODE]
        for kind, feed in self._feeds.items():
            if kind == NODE or not feed.failure or nodes.confirmed is None or nodes.failure:
                continue
            # A failure from before the nodes came back was only part of the same outage.
            alone = feed.failed_at > self._nodes_since
            overdue = feed.confirmed is None or nodes.confirmed - feed.confirmed > self._limit / 2
            feed.given_up |= feed.forbidden or (alone and overdue)
        return {kind: feed.failure or "" for kind, feed in self._feeds.items() if feed.given_up}

    def vouched(self) -> float | None:
        """The moment up to which every change is known; None until all is listed, and while the nodes fail."""
        times = [feed.confirmed for feed in self._feeds.values() if not feed.given_up]
        if self._feeds[NODE].failure or None in times:
            return None
        return min(at for at in times if at is not None)
