"""Creates gputally's streams, and empties one that is damaged."""

from nats.aio.client import Client

from gputally import subjects
from gputally.jetstream import JetStreamError, Json, request, stream_info
from gputally_runtime.logs import log
from gputally_runtime.messaging.permissions import CLAIMS, CLAIMS_STREAM
from gputally_runtime.metrics import ERRORS
from gputally_runtime.settings.nats import NatsSettings

_NO_ROOM, _ABOVE_STREAM_LIMIT, _NO_PEERS, _SIZE_REQUIRED = 10047, 10122, 10005, 10113
_LEAST_BYTES = 2**23
_SIZES_IF_REQUIRED = {CLAIMS_STREAM: 2**20, subjects.AVAILABILITY_STREAM: 2**27}


def _configurations(nats: NatsSettings) -> dict[str, Json]:
    """The inventory comes last, since it takes what room is left."""
    return {
        CLAIMS_STREAM: {"subjects": [f"{CLAIMS}.*"], "max_msgs_per_subject": 1},
        subjects.AVAILABILITY_STREAM: {
            "subjects": [subjects.ALL_AVAILABILITY, subjects.ALL_DEMAND],
            "max_msgs_per_subject": 1,
        },
        subjects.INVENTORY_STREAM: {
            "subjects": [subjects.ALL_INVENTORY],
            "max_age": int(nats.retention_seconds * 10**9),
            "max_bytes": nats.max_inventory_bytes,
            "duplicate_window": 10**9,
        },
    }


async def ensure_streams(bus: Client, nats: NatsSettings, *, update: bool) -> dict[str, Json]:
    """Creates those that are missing, and returns what NATS says of each. `update` applies changed settings."""
    found = {}
    for name, wanted in _configurations(nats).items():
        if info := await stream_info(bus, name):
            # A service left at the default must not take copies away from the others.
            config = info["config"] | wanted | {"num_replicas": max(nats.replicas, info["config"]["num_replicas"])}
            found[name] = await _configure(bus, "UPDATE", config) if update and config != info["config"] else info
        else:
            fixed = {"name": name, "storage": "file", "num_replicas": nats.replicas}
            found[name] = await _configure(bus, "CREATE", fixed | wanted)
    return found


async def create_measurements(bus: Client, nats: NatsSettings) -> None:
    """Only a site that has a Prometheus gets this stream. Accounting deletes each message once it is recorded."""
    fixed = {"name": subjects.MEASUREMENTS_STREAM, "storage": "file", "num_replicas": nats.replicas}
    limits = {"max_age": int(nats.retention_seconds * 10**9), "max_bytes": nats.max_inventory_bytes // 4}
    await _configure(
        bus, "CREATE", fixed | limits | {"subjects": [subjects.ALL_MEASUREMENTS], "duplicate_window": 10**9}
    )


async def empty_damaged(bus: Client, stream: str) -> None:
    """The database is the record, and everything else in a stream is sent again."""
    ERRORS.labels("damaged_stream").inc()
    log.error("a stream in NATS is damaged, so it is emptied; check NATS's disk", stream=stream)
    try:
        await request(bus, f"$JS.API.STREAM.PURGE.{stream}")
    except JetStreamError as error:
        raise JetStreamError(
            f"the stream {stream} is damaged, and could not be emptied ({error}); run `nats stream purge {stream}`"
        ) from None


async def _configure(bus: Client, verb: str, config: Json) -> Json:
    """NATS reserves a stream's whole size cap. Where it has less room, a smaller stream is better than none."""
    name, shrunk = config["name"], False
    while True:
        size = config.get("max_bytes", -1)
        try:
            info = await request(bus, f"$JS.API.STREAM.{verb}.{name}", config)
        except JetStreamError as error:
            no_room = error.code in (_NO_ROOM, _ABOVE_STREAM_LIMIT) or (
                error.code == _NO_PEERS and "storage" in str(error)
            )
            if error.code == _SIZE_REQUIRED and size < 0:
                config = config | {"max_bytes": _SIZES_IF_REQUIRED[name]}
            elif no_room and size >= _LEAST_BYTES:
                config, shrunk = config | {"max_bytes": size // 2}, True
            else:
                raise
        else:
            if shrunk:
                log.warning("NATS has no room for the whole stream, so it is made smaller", stream=name, using=size)
            return info
