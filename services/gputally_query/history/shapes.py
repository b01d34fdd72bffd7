"""How often, and at which hours, a job of some shape could have started."""

from collections import Counter
from collections.abc import Iterable
from zoneinfo import ZoneInfo

from gputally.fit import JobShape
from gputally.history import ShapeHistory, ShapeQuestion
from gputally.periods import HOUR, SECOND, local, moment_of
from gputally_core.fit.matching import Wanted
from gputally_core.spans import Span, joined, length, overlap, without
from gputally_core.wording import duration
from gputally_query.history.scope import LEFT_OUT, HistoryQuery
from gputally_runtime.messaging.history_requests import Observed, Stretches, Sums

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CAVEATS = [
    "Free means that the smallest job could have started: a larger need for CPU or memory was not checked.",
    "Tolerations, quotas and the jobs ahead in the queue were not checked.",
]
_WORTH_SAYING = 0.1


async def shape_history(query: HistoryQuery, question: ShapeQuestion) -> ShapeHistory:
    given = question.model_dump(include=JobShape.model_fields.keys() & {*question.model_fields_set}, exclude_none=True)
    wanted = Wanted.of(JobShape(**given), query.scope.catalogue)
    filters = {**query.scope.filters, "kind": wanted.kind}
    if question.min_gpu_memory:
        filters["min_memory_gb"] = question.min_gpu_memory
    span = query.start, query.end
    stretches, holding, windows = await query.ask(
        Stretches(*span, question.gpus, filters, question.project),
        Sums("state", [*span], ["source"], ["unit_us"], filters),
        Observed(*span),
        if_thinned=LEFT_OUT,
    )
    # Where no source has such units, "never" is the answer for all the time that was observed.
    sources = {row[1] for row in holding.rows} or {filters.get("source") or row[0] for row in windows.rows}
    observed = joined((start, end) for source, start, end, _, kept in windows.rows if kept and source in sources)
    available = list(overlap(joined((start, end) for start, end in stretches.rows), observed))
    seen, had = (_by_hour_of_week(spans, query.scope.zone) for spans in (observed, available))

    def share(cells: Iterable[tuple[int, int]]) -> float | None:
        cells = list(cells)
        whole = sum(seen[cell] for cell in cells)
        return sum(had[cell] for cell in cells) / whole if whole else None

    answer = ShapeHistory(
        **query.heading(),
        description=f"{wanted.units(question.gpus)} on one node",
        summary="",
        share=share(seen),
        observed_hours=length(observed) / HOUR,
        available_hours=length(available) / HOUR,
        longest_wait_hours=max((end - start for start, end in without(observed, available)), default=0) / HOUR,
        last_available=moment_of(available[-1][1]) if available else None,
        by_hour=[share((day, hour) for day in range(7)) for hour in range(24)],
        by_weekday=[share((day, hour) for hour in range(24)) for day in range(7)],
        by_weekday_and_hour=[[share([(day, hour)]) for hour in range(24)] for day in range(7)],
        caveats=_CAVEATS,
    )
    return answer.model_copy(update={"summary": _summary(answer, "was" if question.gpus == 1 else "were")})


def _by_hour_of_week(spans: list[Span], zone: ZoneInfo) -> Counter[tuple[int, int]]:
    sums: Counter[tuple[int, int]] = Counter()
    for start, end in spans:
        while start < end:
            clock = local(start, zone)
            until = min(end, start + HOUR - (clock.minute * 60 + clock.second) * SECOND - clock.microsecond)
            sums[clock.weekday(), clock.hour] += until - start
            start = until
    return sums


def _summary(answer: ShapeHistory, were: str) -> str:
    if answer.share is None:
        return "Nothing was observed in this period."
    observed = f"the {duration(answer.observed_hours * 3600)} observed"
    if answer.share in (0, 1):
        return f"{answer.description} {were} {'free throughout' if answer.share else 'never free in'} {observed}."
    if answer.share > 0.99 and answer.longest_wait_hours < 1 / 60:
        return f"{answer.description} {were} free throughout {observed}, but for gaps of under a minute."
    percent = "under 1%" if answer.share < 0.01 else "over 99%" if answer.share > 0.99 else f"{answer.share:.0%}"
    text = f"{answer.description} {were} free for {percent} of {observed}"
    hours = [(share, hour) for hour, share in enumerate(answer.by_hour) if share is not None]
    days = [(share, day) for day, share in enumerate(answer.by_weekday) if share is not None]
    best = []
    if len(hours) == 24 and max(hours)[0] - min(hours)[0] >= _WORTH_SAYING:
        best.append(f"around {max(hours)[1]:02}:00 {answer.timezone} ({max(hours)[0]:.0%})")
    if len(days) == 7 and max(days)[0] - min(days)[0] >= _WORTH_SAYING:
        best.append(f"on {_WEEKDAYS[max(days)[1]]}s ({max(days)[0]:.0%})")
    text += f", most often {' and '.join(best)}" if best else ""
    return f"{text}. The longest gap was {duration(answer.longest_wait_hours * 3600)}."
