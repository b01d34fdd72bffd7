"""When each source was being recorded. Outside those times, history has a gap."""

from collections.abc import Iterable

from gputally.history import Share
from gputally.periods import HOUR
from gputally_core.spans import Span, joined, length, overlap
from gputally_query.history.scope import HistoryQuery
from gputally_runtime.messaging.history_requests import Table


class Recording:
    def __init__(self, query: HistoryQuery, observed: Table, sources: Iterable[str]) -> None:
        """`observed` answers `Observed`. `sources` have units that the question is about; if none has, all count."""
        named = query.scope.filters.get("source")
        self.sources = sorted(set(sources) or ({named} if named else {row[0] for row in observed.rows}))
        self.spans = {name: joined((r[1], r[2]) for r in observed.rows if r[0] == name) for name in self.sources}
        self.queues = {
            name: joined((r[1], r[2]) for r in observed.rows if r[0] == name and r[3]) for name in self.sources
        }
        """The times at which each source's waiting jobs were all known."""

    def share(self, period: Span, source: str | None = None) -> Share:
        """Of one source, or of any."""
        spans = self.spans[source] if source else joined(span for each in self.spans.values() for span in each)
        whole = period[1] - period[0]
        return Share(percent=100 * time_in(period, spans) / whole, of="period_hours", of_hours=whole / HOUR)


def time_in(period: Span, spans: list[Span]) -> int:
    return length(overlap([period], spans))
