"""What waiting jobs wanted and how long they waited, by model and by project."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from gputally.base import KINDS, Kind
from gputally.periods import HOUR
from gputally.report import Wanted
from gputally_core.catalogue.models import Catalogue
from gputally_core.spans import Span
from gputally_core.views.waits import models_named, quantile
from gputally_runtime.messaging.history_requests import Question, Row, Sums, Table


def demand_questions(period: Span, filters: dict[str, Any]) -> list[Question]:
    by = (["kind", name, "waited_roughly"] for name in ("model", "project"))
    return [Sums("waiting", [*period], each, ["unit_us", "events"], filters) for each in by]


def demand_sections(tables: list[Table], catalogue: Catalogue, top: int) -> dict[str, Any]:
    by_model, by_project = tables
    models = {spelling: models_named(spelling, catalogue) for spelling in {row[2] for row in by_model.rows}}
    return {
        "demand_by_model": _ranked(by_model.rows, lambda spelling: models[spelling] or None, top),
        "demand_by_project": _ranked(by_project.rows, lambda project: project, top),
    }


def _ranked(rows: list[Row], name_of: Callable[[str | None], str | None], top: int) -> list[Wanted]:
    wanted: dict[tuple[Kind, str | None], float] = defaultdict(float)
    waits: dict[tuple[Kind, str | None], Counter[float]] = defaultdict(Counter)
    for _, kind, value, seconds, unit_us, jobs in rows:
        wanted[key := (kind, name_of(value))] += unit_us
        if jobs:
            waits[key][seconds] += round(jobs)
    most_first = sorted(wanted, key=lambda key: (-wanted[key], key[1] or ""))
    return [
        Wanted(
            kind=kind,
            name=key[1],
            gpu_hours=wanted[key] / HOUR,
            jobs_left=waits[key].total(),
            median_seconds=quantile(waits[key], 0.5) if waits[key] else None,
            p90_seconds=quantile(waits[key], 0.9) if waits[key] else None,
        )
        for kind in KINDS
        for key in [key for key in most_first if key[0] == kind][:top]
    ]
