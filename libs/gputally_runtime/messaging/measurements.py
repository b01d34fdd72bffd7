"""What an ingest has measured. It travels apart from inventory, because use changes all the time and nodes do not."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from nats.aio.client import Client

from gputally_core.views.privacy import hidden_id
from gputally_runtime.messaging import bus, job_requests

_PATIENCE_SECONDS = 1
NodeUse = Mapping[str, Mapping[str, float]]
"""Utilisation, by node and by holder's id."""


class Place(NamedTuple):
    """What held hours are told apart by."""

    node: str
    vendor: str
    model: str
    memory_gb: float | None
    kind: str
    profile: str | None
    tier: str
    owner_class: str | None
    state: str
    user: str | None
    project: str | None


class MeasuredHours(msgspec.Struct):
    """From ingest to accounting. Times are microseconds since 1970. A large source needs several parts for one span."""

    started: int
    ended: int
    part: int
    rows: list[tuple[Place, int, int, int]]
    """Each place's measured, busy and idle time, in microseconds of one unit."""


def use_subject(source: str) -> str:
    """One token longer than the other questions about jobs, so that it does not wait behind them."""
    return f"{job_requests.subject(source, 'use')}.now"


async def use_now(connection: Client, source: str, nodes: Iterable[str]) -> NodeUse:
    """Asks a source's ingest. It is empty where nothing measures use, and where no answer comes at once."""
    with suppress(*bus.TROUBLE, msgspec.MsgspecError):
        reply = await connection.request(use_subject(source), msgspec.json.encode(list(nodes)), _PATIENCE_SECONDS)
        found = msgspec.json.decode(reply.data, type=dict[str, dict[str, float]])
        # With `hide_names`, accounting hides the ids again.
        return {node: {hidden_id(name): use for name, use in uses.items()} | uses for node, uses in found.items()}
    return {}
