"""Which waiting jobs a question is about, and how many units they wanted on average."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gputally_core.spans import Span
from gputally_query.history.recording import Recording, time_in
from gputally_query.history.scope import HistoryQuery, named_by
from gputally_runtime.messaging.history_requests import Sums

_FILTERS = ("source", "kind", "user", "project")
"""With the model. A waiting job is on no node and in no tier."""


async def waiting_filters(query: HistoryQuery, period: Span) -> dict[str, Any]:
    """A job's model is stored as the job spelled it, so a model's filter is the list of its stored spellings."""
    asked = query.scope.filters
    filters = {name: value for name, value in asked.items() if name in _FILTERS}
    if "model" not in asked:
        return filters
    [stored] = await query.ask(Sums("waiting", [*period], ["model"], ["unit_us"], filters))

    catalogue = query.scope.catalogue

    def accepts(spelling: str) -> bool:
        named = named_by(spelling, catalogue)
        return named.get("model", "").upper() == asked["model"].upper() and all(
            named[name] == asked[name] for name in ("memory_gb", "profile") if name in named and name in asked
        )

    return filters | {"model": sorted({m for _, m, _ in stored.rows if m and any(map(accepts, catalogue.split(m)))})}


class Queues(NamedTuple):
    recording: Recording
    extents: Mapping[str, Span]

    def is_partial(self, step: Span) -> bool:
        """Whether some source's queue went unrecorded for most of the step. One that is never read does not count."""
        recording = self.recording
        return any(
            2 * time_in(step, recording.queues[name] or recording.spans[name]) < time_in(step, [self.extents[name]])
            for name in recording.sources
            if name in self.extents
        )

    def is_known(self, step: Span) -> bool:
        return any(time_in(step, spans) for spans in self.recording.queues.values())


def mean_wanted(recording: Recording, step: Span, unit_us: Mapping[str, float]) -> float:
    """Each source's mean is over the time that it was recorded, so that an outage does not count as an empty queue."""
    return sum(
        amount / recorded
        for source, amount in unit_us.items()
        if (recorded := time_in(step, recording.spans.get(source, [])))
    )
