"""The columns that history is cut by and the amounts that it sums, as SQL. Values reach SQL only as parameters."""

from typing import NamedTuple

from gputally.errors import InputError
from gputally.history import IDLE_BELOW
from gputally_accounting.store.schema import TOPICS
from gputally_core.views.privacy import HIDDEN, NAMELESS_REASON
from gputally_runtime.messaging.history_requests import Filters

_UNIT = ("vendor", "model", "memory_gb", "kind", "profile", "tier", "owner_class")


class Rollup(NamedTuple):
    table: str
    hourly: bool
    columns: tuple[str, ...]
    amounts: tuple[str, ...]


_STATE_AMOUNTS = ("unit_us", "offered_us")
ROLLUPS: dict[str, list[Rollup]] = {
    "state": [
        Rollup("daily_totals", False, (*_UNIT, "state", "reason"), _STATE_AMOUNTS),
        Rollup("hourly_totals", True, (*_UNIT, "state", "reason"), _STATE_AMOUNTS),
        Rollup("daily_states", False, ("node", "device", *_UNIT, "state", "reason"), _STATE_AMOUNTS),
    ],
    "holder": [
        Rollup(
            "daily_holders",
            False,
            ("node", *_UNIT, "state", "user", "project"),
            ("unit_us", "measured_us", "busy_us", "idle_us", "events"),
        )
    ],
    "waiting": [Rollup("hourly_waiting", True, ("kind", "model"), ("unit_us", "job_us"))],
    "finding": [],
}
"""By topic, the smallest first."""
MEASURED = Rollup("measured_hours", False, ROLLUPS["holder"][0].columns, ("measured_us", "busy_us", "idle_us"))
"""What Prometheus measured. It adds to the holders' amounts, which have only what a scheduler measured itself."""

# An interval's amounts within one segment of time, `length` long, that ends at `hi`.
_EVENTS = "if(ended <= hi, events, 0)::DOUBLE"
AMOUNTS: dict[str, dict[str, str]] = {
    "state": {"unit_us": "units * length", "offered_us": "if(unrecorded, 0, backfill_available) * length"},
    "holder": {
        "unit_us": "units * length",
        "measured_us": "if(utilisation IS NULL, 0, units) * length",
        "busy_us": "coalesce(utilisation, 0) * units * length",
        "idle_us": f"if(utilisation < {IDLE_BELOW}, units, 0) * length",
        "events": _EVENTS,
    },
    "waiting": {"unit_us": "gpus * length * jobs", "job_us": "jobs * length", "events": _EVENTS},
    "finding": {"open_us": "length"},
}

# Measures that are `unit_us` in some states only.
_IN_STATES = {"held_us": "state IN ('allocated', 'backfill')", "known_us": "state <> 'unknown'"}

_WAITED = "greatest(1, (ended - coalesce(since, started)) / 1e6)"
_DERIVED = {
    "memory_band": (
        "memory_gb",
        """CASE WHEN memory_gb <= 16 THEN '0-16' WHEN memory_gb <= 32 THEN '17-32' WHEN memory_gb <= 48 THEN '33-48'
        WHEN memory_gb <= 80 THEN '49-80' WHEN memory_gb > 80 THEN '81+' END""",
    ),
    "waited": ("since", f"if(events > 0, round({_WAITED}, least(0, 2 - floor(log10({_WAITED})))::INT), NULL)"),
    "waited_roughly": ("since", f"if(events > 0, round({_WAITED}, least(0, 1 - floor(log10({_WAITED})))::INT), NULL)"),
    "backfill": ("shape", "coalesce((shape ->> 'backfill')::BOOLEAN, false)"),
    "priority": ("shape", "coalesce((shape ->> 'priority')::BIGINT, 0)"),
}
_FILTERS = {
    "min_memory_gb": ("memory_gb", "memory_gb >= ?"),
    "search": ("node", "contains(lower(node), lower(?))"),
    "model": ("model", "upper(model) = upper(?)"),
    "profile": ("profile", "lower(profile) = lower(?)"),
}
_WHEN_UNRECORDED = {"state": "'unknown'", "reason": "'stale_source'", "backfill_available": "0"}


def needed_columns(topic: str, names: list[str]) -> set[str]:
    """The stored columns behind some dimensions, filters and measures."""
    columns = set()
    for name in names:
        if name in _IN_STATES:
            columns.add("state")
        elif name != "source" and name not in AMOUNTS[topic]:
            columns.add((_DERIVED.get(name) or _FILTERS.get(name) or (name,))[0])
    if unknown := columns - TOPICS[topic].keys():
        raise InputError(f"this database keeps no {min(unknown)!r} for {topic} intervals")
    return columns


def amount_behind(measure: str) -> str:
    return "unit_us" if measure in _IN_STATES else measure


def stored(topic: str, column: str) -> str:
    """A column of an interval, as it must be read in a segment of time that may be unrecorded."""
    if topic == "state" and column in _WHEN_UNRECORDED:
        return f"if(unrecorded, {_WHEN_UNRECORDED[column]}, {column})"
    return f'"{column}"'


def dimension(name: str, hide_names: bool) -> str:
    if hide_names and name in ("user", "workload"):
        return f"""if("{name}" IS NULL, NULL, '{HIDDEN}')"""
    if hide_names and name == "message":
        return f"if(code = 'held_but_idle', '{HIDDEN}', message)"
    if hide_names and name in ("holder", "job"):
        return f"md5({name})"
    if hide_names and name == "reason":
        return f"if(NOT regexp_full_match(reason, '[a-z_]+|{NAMELESS_REASON}'), '{HIDDEN}', reason)"
    return _DERIVED[name][1] if name in _DERIVED else f'"{name}"'


def total(measure: str) -> str:
    return f"sum(if({_IN_STATES[measure]}, unit_us, 0))" if measure in _IN_STATES else f"sum({measure})"


def condition(filters: Filters) -> tuple[str, list[object]]:
    """Its names must have passed `needed_columns`."""
    terms = [
        f"{dimension(name, False)} IN (SELECT unnest(?::VARCHAR[]))"
        if isinstance(value, list)
        else _FILTERS[name][1]
        if name in _FILTERS
        else f"{dimension(name, False)} = ?"
        for name, value in filters.items()
    ]
    return " AND ".join(terms) or "true", list(filters.values())
