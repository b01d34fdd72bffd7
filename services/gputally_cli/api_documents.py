"""Writes the OpenAPI and AsyncAPI documents from the models: `python -m gputally_cli.api_documents docs`."""

import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gputally import inventory, subjects
from gputally.availability import Availability, ModelSnapshot, NodeSnapshot, SourceSnapshot
from gputally.demand import Demand, DemandSnapshot
from gputally.findings import FindingChanged
from gputally_query import app as query
from gputally_query.live.events import NodesChanged, Notice, Tick
from gputally_runtime.settings import Settings
from gputally_scheduler_config import app as scheduler_config


class _Channel(NamedTuple):
    server: str
    address: str
    description: str
    messages: dict[str, type[BaseModel]]


def _subject(template: str, description: str, *messages: type[BaseModel]) -> _Channel:
    """`template` is a subject made from names such as `{source}`, whose braces were escaped on the way."""
    return _Channel("nats", subjects.name_of(template), description, {each.__name__: each for each in messages})


_KEPT = f"The stream {subjects.AVAILABILITY_STREAM} keeps the last."
_CHANNELS = {
    "source": _subject(
        subjects.source("{source}"), f"A source's counts, on each change and as a refresh. {_KEPT}", SourceSnapshot
    ),
    "model": _subject(subjects.model("{model}", "{source}"), f"The same, for one model. {_KEPT}", ModelSnapshot),
    "node": _subject(
        subjects.node("{source}", "{node}"), f"One node, sent before the snapshot that covers it. {_KEPT}", NodeSnapshot
    ),
    "findings": _subject(subjects.findings("{source}"), "A finding opened or closed.", FindingChanged),
    "demand": _subject(subjects.demand("{source}"), f"Waiting GPU jobs, summed by shape. {_KEPT}", DemandSnapshot),
    "inventory": _subject(
        subjects.inventory("{source}", "{type}"),
        "From ingest to accounting. Subscribers may neither read nor write it. Nodes and waiting jobs are "
        "compressed, unless `nats.compress_events` is false.",
        *get_args(get_args(inventory.InventoryEvent)[0]),
    ),
    "resend": _subject(subjects.resend("{source}"), "From accounting to ingest.", inventory.ResendRequested),
    "events": _Channel(
        "http",
        "/v1/events",
        "Server-sent events, each named as its message here. `nodes` and `resync` need `?nodes=true`.",
        {
            "availability": Availability,
            "demand": Demand,
            "findings": Notice,
            "tick": Tick,
            "nodes": NodesChanged,
            "resync": Notice,
        },
    ),
}


def asyncapi() -> dict[str, Any]:
    models = dict.fromkeys(model for channel in _CHANNELS.values() for model in channel.messages.values())
    references, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    channels = {
        name: {
            "address": channel.address,
            "description": channel.description,
            "servers": [{"$ref": f"#/servers/{channel.server}"}],
            "parameters": {
                parameter: {"description": "Each byte outside `A-Z a-z 0-9 _ -` is written `%XX`"}
                for parameter in re.findall(r"\{(\w+)\}", channel.address)
            },
            "messages": {
                key: {"name": key, "payload": references[model, "validation"]}
                for key, model in channel.messages.items()
            },
        }
        for name, channel in _CHANNELS.items()
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "gputally",
            "version": "1",
            "description": "Messages may gain fields, so ignore those that you do not know. "
            "Once a source's `valid_until` has passed, take all its units as unknown.",
        },
        "defaultContentType": "application/json",
        "servers": {
            "nats": {"host": "127.0.0.1:4222", "protocol": "nats"},
            "http": {"host": "127.0.0.1:8080", "protocol": "http"},
        },
        "channels": channels,
        "operations": {name: {"action": "send", "channel": {"$ref": f"#/channels/{name}"}} for name in channels},
        "components": {"schemas": schemas["$defs"]},
    }


def documents() -> dict[str, str]:
    """The text of each, by its file's name."""
    trees = {
        "asyncapi.json": asyncapi(),
        "openapi-query.json": query.build_app(Settings()).openapi(),
        "openapi-scheduler-config.json": scheduler_config.build_app(Settings()).openapi(),
    }
    return {name: json.dumps(tree, indent=1, ensure_ascii=False) + "\n" for name, tree in trees.items()}


if __name__ == "__main__":
    for file_name, text in documents().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
