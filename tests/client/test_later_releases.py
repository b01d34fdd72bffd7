"""A client of today reads what a later release sends."""

import json
from datetime import timedelta
from importlib import import_module
from pkgutil import iter_modules
from typing import Literal, get_args, get_origin

import gputally
from gputally.base import MayGrow, Message, utc_now
from gputally.history import Period
from gputally.jobs import JobFilter
from gputally.scheduling import MutatorOptions, PackingOptions

REQUESTS = (Period, gputally.JobShape, JobFilter, PackingOptions, MutatorOptions)


def is_closed(annotation):
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return len(parts) > 1
    return not any(isinstance(part, MayGrow) for part in parts) and any(map(is_closed, parts))


def test_no_answer_has_a_closed_enumeration():
    modules = [import_module(f"gputally.{module.name}") for module in iter_modules(gputally.__path__)]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    closed = {
        (message, name)
        for message in classes
        if issubclass(message, Message)
        for name, field in message.model_fields.items()
        if is_closed(field.rebuild_annotation())
    }
    assert (gputally.JobShape, "kind") in closed
    assert {(message, name) for message, name in closed if not issubclass(message, REQUESTS)} == set()


def test_new_values_are_kept_or_read_cautiously():
    now, until = utc_now(), utc_now() + timedelta(minutes=1)
    sent = {
        "source": "new",
        "type": "pbs",
        "status": "warming",
        "as_of": now.isoformat(),
        "valid_until": until.isoformat(),
        "groups": [{"source": "new", "kind": "pooled", "tier": "spot", "total": 4, "free": 4}],
        "findings": [{"code": "new", "severity": "critical", "message": "A new finding"}],
    }
    read = gputally.Availability.of([gputally.SourceSnapshot.model_validate_json(json.dumps(sent))], now)
    assert (read.sources[0].type, read.sources[0].status) == ("pbs", "degraded")
    assert (read.groups[0].kind, read.groups[0].tier, read.free()) == ("pooled", "spot", 0)
    assert read.findings[0].severity == "warning"
    assert gputally.Availability.model_validate_json(read.model_dump_json(warnings="error")) == read


def test_a_new_verdict_is_never_a_yes():
    nothing = dict.fromkeys(["placements", "placements_by_eviction", "unknown_nodes"], 0)
    assert gputally.FitAnswer(**nothing, caveats=[], nodes=[], why_not=[], verdict="soon").verdict == "unknown"


def test_a_client_tells_its_version():
    assert gputally.HttpClient("http://127.0.0.1:1").headers["User-Agent"] == f"gputally/{gputally.__version__}"
