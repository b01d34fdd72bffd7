"""Until when each kind's objects are known. Times are monotonic, so a stepped clock changes nothing."""

from dataclasses import dataclass

from gputally_ingest_kubernetes.records.kinds import NODE

FORBIDDEN = "the account may not list them"
NO_ANSWER = "the API server has not listed them"


@dataclass
class _KindState:
    confirmed: float | None = None
    failure: str | None = None
    failed_at: float = 0
    forbidden: bool = False
    given_up: bool = False


class Freshness:
    """The cluster is fresh while its nodes are. Another kind that fails alone is given up, and the rest go on."""

    def __init__(self, kinds: list[str], limit_seconds: float) -> None:
        self._kinds = {kind: _KindState() for kind in kinds}
        self._limit = limit_seconds
        self._nodes_since = 0.0

    def confirm(self, kind: str, at: float, now: float) -> None:
        state = self._kinds[kind]
        if kind == NODE and state.failure:
            self._nodes_since = now
        self._kinds[kind] = _KindState(max(at, state.confirmed or at))

    def fail(self, kind: str, message: str, forbidden: bool, now: float) -> None:
        state = self._kinds[kind]
        state.failure, state.failed_at, state.forbidden = message, now, forbidden

    def given_up(self) -> dict[str, str]:
        """Why each such kind cannot be read."""
        nodes = self._kinds[NODE]
        for kind, state in self._kinds.items():
            if kind == NODE or not state.failure or nodes.confirmed is None or nodes.failure:
                continue
            # A failure from before the nodes came back was only part of the same outage.
            alone = state.failed_at > self._nodes_since
            overdue = state.confirmed is None or nodes.confirmed - state.confirmed > self._limit / 2
            state.given_up |= state.forbidden or (alone and overdue)
        return {kind: state.failure or "" for kind, state in self._kinds.items() if state.given_up}

    def known_until(self) -> float | None:
        """The moment up to which every change is known; None until all is listed, and while the nodes fail."""
        times = [state.confirmed for state in self._kinds.values() if not state.given_up]
        if self._kinds[NODE].failure or None in times:
            return None
        return min(at for at in times if at is not None)


class OptionalFreshness:
    """The optional kinds never hold up a heartbeat. One that falls behind is left out of the answers instead."""

    def __init__(self, kinds: list[str], limit_seconds: float) -> None:
        self._kinds = {kind: _KindState() for kind in kinds}
        self._limit = limit_seconds

    def confirm(self, kind: str, at: float, now: float) -> None:
        self._kinds[kind] = _KindState(max(at, self._kinds[kind].confirmed or at))

    def fail(self, kind: str, message: str, forbidden: bool, now: float) -> None:
        state = self._kinds[kind]
        state.failure, state.forbidden = message, forbidden

    def all_tried(self) -> bool:
        return all(state.failure or state.confirmed is not None for state in self._kinds.values())

    def causes(self, now: float) -> dict[str, str | None]:
        """Why each kind is not known; None where it is."""
        return {
            kind: FORBIDDEN
            if state.forbidden
            else None
            if state.confirmed is not None and now - state.confirmed < self._limit
            else NO_ANSWER
            for kind, state in self._kinds.items()
        }
