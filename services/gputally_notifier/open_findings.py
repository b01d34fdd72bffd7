"""Which findings are open, by what accounting publishes."""

from collections.abc import Iterable
from datetime import datetime

from gputally.availability import SourceSnapshot, stale_finding
from gputally.findings import Finding, FindingChanged
from gputally.latest import LatestSnapshots

Key = tuple[str, str, str, str]
_MOST_CLOSED = 50_000


class OpenFindings:
    """A snapshot has only the worst findings of a source that has very many. The changes give the rest."""

    def __init__(self) -> None:
        self._latest = LatestSnapshots()
        self._by_source: dict[str, dict[Key, Finding]] = {}
        self._complete: set[str] = set()
        self._closed: dict[str, dict[Key, None]] = {}
        """Of each source that is not complete, the last findings that were heard to close."""

    @property
    def sources(self) -> set[str]:
        """Those that have been heard of, retired ones too."""
        return set(self._latest.by_source)

    def put_snapshot(self, snapshot: SourceSnapshot) -> None:
        if not self._latest.put(snapshot):
            return
        source, listed = snapshot.source, {finding.key: finding for finding in snapshot.findings}
        if sum(snapshot.finding_counts.values()) <= len(snapshot.findings):
            self._by_source[source] = listed
            self._complete.add(source)
            self._closed.pop(source, None)
        else:
            self._by_source.setdefault(source, {}).update(listed)
            self._complete.discard(source)

    def put_change(self, change: FindingChanged) -> None:
        findings = self._by_source.setdefault(change.source, {})
        if change.change == "opened":
            findings[change.key] = Finding.model_validate(dict(change))
        elif change.change == "closed":
            findings.pop(change.key, None)
            closed = self._closed.setdefault(change.source, {})
            closed[change.key] = None
            if len(closed) > _MOST_CLOSED:
                del closed[next(iter(closed))]

    def now_open(self, unheard: Iterable[str], now: datetime) -> dict[Key, Finding]:
        """A source whose snapshot has expired is stale, even if accounting is not there to say so."""
        self._latest.expire()
        stale = [stale_finding(source, now, "accounting has sent nothing about it") for source in unheard]
        for snapshot in self._latest.by_source.values():
            stale += [finding for finding in snapshot.findings[:1] if finding.code == "stale_source"]
        found = {finding.key: finding for finding in stale}
        return found | {key: each for findings in self._by_source.values() for key, each in findings.items()}

    def is_closed(self, key: Key) -> bool:
        """For one that is not open now. It takes evidence: a source that is silent or stale clears nothing."""
        snapshot = self._latest.by_source.get(source := key[0])
        if snapshot is None or (snapshot.status == "stale" and not snapshot.retired):
            return False
        return source in self._complete or key[2] == "stale_source" or key in self._closed.get(source, ())
