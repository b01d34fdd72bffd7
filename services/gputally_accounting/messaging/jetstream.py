"""JetStream's API, asked directly so that nothing is sent which NATS 2.9 would silently ignore."""

import json
from base64 import b64decode
from typing import Any, NamedTuple

from nats import errors
from nats.aio.client import Client

from gputally import subjects
from gputally_runtime.logs import log
from gputally_runtime.messaging.permissions import CLAIMS, CLAIMS_STREAM
from gputally_runtime.settings.nats import NatsSettings

Json = dict[str, Any]
_NO_STREAM, _NO_MESSAGE, _NO_ROOM, _NO_PEERS = 10059, 10037, 10047, 10005
_LEAST_BYTES = 2**23


class Refusal(errors.Error):
    def __init__(self, error: Json) -> None:
        super().__init__(error.get("description"))
        self.code = error.get("err_code")

    def __str__(self) -> str:
        return f"JetStream refused: {self.args[0]}"


class Stored(NamedTuple):
    position: int
    body: bytes


async def ask(bus: Client, subject: str, body: Json | None = None, headers: dict[str, str] | None = None) -> Json:
    if not bus.is_connected:
        raise errors.ConnectionReconnectingError
    try:
        answer = await bus.request(subject, json.dumps(body).encode() if body else b"", timeout=5, headers=headers)
        result: Json = json.loads(answer.data)
    except (errors.NoRespondersError, ValueError):
        raise Refusal({"description": "it is not enabled (start nats-server with -js), or not ready yet"}) from None
    if "error" in result:
        raise Refusal(result["error"])
    return result


def _configurations(nats: NatsSettings) -> dict[str, Json]:
    return {
        subjects.INVENTORY_STREAM: {
            "subjects": [subjects.ALL_INVENTORY],
            "max_age": int(nats.retention_seconds * 10**9),
            "max_bytes": nats.max_inventory_bytes,
            "duplicate_window": 10**9,
        },
        subjects.AVAILABILITY_STREAM: {
            "subjects": [subjects.ALL_AVAILABILITY, subjects.ALL_DEMAND],
            "max_msgs_per_subject": 1,
        },
        CLAIMS_STREAM: {"subjects": [f"{CLAIMS}.*"], "max_msgs_per_subject": 1},
    }


async def ensure_streams(bus: Client, nats: NatsSettings, *, update: bool) -> dict[str, Json]:
    """Creates those that are missing, and returns what NATS says of each. `update` applies changed settings."""
    found = {}
    for name, wanted in _configurations(nats).items():
        try:
            info = await ask(bus, f"$JS.API.STREAM.INFO.{name}")
        except Refusal as refusal:
            if refusal.code != _NO_STREAM:
                raise
            fixed = {"name": name, "storage": "file", "num_replicas": nats.replicas}
            found[name] = await _configure(bus, "CREATE", fixed | wanted)
            continue
        # A service left at the default must not take copies away from the others.
        config = info["config"] | wanted | {"num_replicas": max(nats.replicas, info["config"]["num_replicas"])}
        if update and config != info["config"]:
            info = await _configure(bus, "UPDATE", config)
        found[name] = info
    return found


async def _configure(bus: Client, verb: str, config: Json) -> Json:
    """NATS reserves a stream's whole size cap. Where it has less room, a smaller stream is better than none."""
    wanted = config.get("max_bytes", -1)
    while True:
        try:
            info = await ask(bus, f"$JS.API.STREAM.{verb}.{config['name']}", config)
        except Refusal as refusal:
            no_room = refusal.code == _NO_ROOM or (refusal.code == _NO_PEERS and "storage" in str(refusal))
            if not no_room or config.get("max_bytes", -1) < _LEAST_BYTES:
                raise
            config = config | {"max_bytes": config["max_bytes"] // 2}
        else:
            if config.get("max_bytes", -1) != wanted:
                log.warning("NATS has no room for nats.max_inventory_bytes", using=config["max_bytes"])
            return info


async def subjects_in(bus: Client, stream: str, pattern: str) -> list[str]:
    found: list[str] = []
    while True:
        info = await ask(bus, f"$JS.API.STREAM.INFO.{stream}", {"subjects_filter": pattern, "offset": len(found)})
        found += (page := info["state"].get("subjects") or {})
        if not page or len(found) >= info.get("total", 0):
            return found


async def stored(bus: Client, stream: str, **which: int | str) -> Stored | None:
    """One message, by `seq` or by `last_by_subj`."""
    try:
        message = (await ask(bus, f"$JS.API.STREAM.MSG.GET.{stream}", which))["message"]
    except Refusal as refusal:
        if refusal.code != _NO_MESSAGE:
            raise
        return None
    return Stored(message["seq"], b64decode(message.get("data") or ""))
