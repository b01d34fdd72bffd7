"""Checks NATS: the one that `run` would start, or the one that is running."""

import asyncio
import shutil
import socket
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from uuid import uuid4

from gputally import jetstream, subjects
from gputally.base import utc_now
from gputally.errors import GputallyError
from gputally.hosts import without_credentials
from gputally_cli.doctor.machine import compare_clock
from gputally_runtime.checks import Check
from gputally_runtime.logs import describe
from gputally_runtime.messaging import bus
from gputally_runtime.messaging.permissions import OWN_STREAMS, SUBSCRIBER
from gputally_runtime.settings import Settings
from gputally_schedulers.table import INGEST_SERVICES
from gputally_stack import nats_binary

_TIMEOUT_SECONDS = 5
_OLDEST = (2, 9)
_WRONG_STREAM = 10060
RESTART_NATS = (
    "Free some space on NATS's disk. Then restart NATS; `gputally run`, compose and Helm do so by themselves."
)


def check_nats(settings: Settings) -> list[Check]:
    if not settings.nats.url and not _is_listening(settings.nats.port):
        return [_startable()]

    async def gather() -> list[Check]:
        return [check async for check in _running(settings)]

    return asyncio.run(gather())


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(_TIMEOUT_SECONDS)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _startable() -> Check:
    if binary := nats_binary.installed():
        return Check("NATS", True, f"not running; `gputally run` will start {binary}")
    if shutil.which("apt-get"):
        return Check("NATS", True, "not running; `gputally run` will unpack the system's apt package of nats-server")
    return Check("NATS", False, "nats-server is not on PATH", f"{nats_binary.ADVICE}.")


async def _running(settings: Settings) -> AsyncIterator[Check]:
    try:
        nats = await bus.connect(settings, settings.nats.user or SUBSCRIBER, timeout=_TIMEOUT_SECONDS)
    except GputallyError as error:
        yield Check("NATS", False, str(error), _remedy(str(error), settings))
        return
    try:
        version = nats.connected_server_version
        found = f"{version.major}.{version.minor}.{version.patch} at {without_credentials(settings.nats_url)}"
        recent = (version.major, version.minor) >= _OLDEST
        yield Check("NATS", recent, found, "" if recent else "Upgrade nats-server to 2.9 or later.")
        async for check in _jetstream(nats, settings):
            yield check
    finally:
        await bus.disconnect(nats)


def _remedy(fault: str, settings: Settings) -> str:
    if "authoriz" in fault.lower():
        return "Set nats.user with nats.password, or nats.credentials_file, to what the server knows."
    if any(word in fault.lower() for word in ("certificate", "ssl", "tls")):
        return "Set nats.tls_ca_file to the server's CA; and nats.tls_cert_file, if it requires a certificate."
    if settings.nats.url and any(word in fault.lower() for word in ("pipe", "reset", "eof", "lost", "empty")):
        # A server that refuses a client often hangs up before its reason can be read.
        return "NATS disconnected: check nats.user and nats.password, nats.credentials_file, and nats.tls_cert_file."
    if not settings.nats.url:
        return f"Something else listens on port {settings.nats.port}; choose another with --nats-port."
    return "Check nats.url, that the server is running, and any firewall before it."


async def _jetstream(nats: bus.Bus, settings: Settings) -> AsyncIterator[Check]:
    began, user = time.monotonic(), settings.nats.user or ""
    try:
        if user in INGEST_SERVICES:
            yield await _publishing(nats)
        elif user != "notifier":  # which uses no stream
            async for check in _streams(nats, user):
                yield check
    except bus.TROUBLE as error:
        cause = nats.explain(error, began)
        if cause != describe(error):
            remedy = "Give the user what `gputally nats-config` lists."
        elif isinstance(error, jetstream.DisabledError):
            remedy = "Start nats-server with --jetstream, and enable it for this account."
        else:
            remedy = RESTART_NATS
        yield Check("JetStream", False, cause, remedy)


async def _publishing(nats: bus.Bus) -> Check:
    """An ingest's user may only publish. A message that names the wrong stream is answered, and not stored."""
    try:
        await jetstream.request(nats, subjects.inventory("doctor", "probe"), headers={"Nats-Expected-Stream": "none"})
    except jetstream.DisabledError:
        return Check("JetStream", True, "this user may publish; accounting will create the stream when it starts")
    except jetstream.JetStreamError as error:
        if error.code != _WRONG_STREAM:
            raise
    return Check("JetStream", True, "this user may publish, and the stream answers")


async def _streams(nats: bus.Bus, user: str) -> AsyncIterator[Check]:
    stream = subjects.AVAILABILITY_STREAM
    if not (info := await jetstream.stream_info(nats, stream)):
        yield Check("JetStream", True, "enabled; accounting will create the streams when it starts")
        return
    offline = [peer["name"] for peer in info.get("cluster", {}).get("replicas") or [] if peer.get("offline")]
    readable = OWN_STREAMS if user == "accounting" else (stream,)
    if offline:
        yield Check("JetStream", False, f"replicas are offline: {', '.join(offline)}", "Start those NATS servers.")
    elif damaged := [name for name in readable if await jetstream.is_damaged(nats, name)]:
        remedy = "Start accounting, which empties a damaged stream. Then check NATS's disk."
        yield Check("JetStream", False, f"the stream {damaged[0]} is damaged", remedy)
    else:
        copies = info["config"]["num_replicas"]
        yield Check("JetStream", True, f"{info['state']['messages']} last values; copies kept: {copies}")
    # Before 2.10, the server tells its time only by dating a consumer. Accounting's user may not make one.
    if user != "accounting":
        with suppress(*bus.TROUBLE):
            name, asked = f"doctor-{uuid4().hex}", utc_now()
            config = {"name": name, "deliver_policy": "new", "ack_policy": "explicit", "inactive_threshold": 10**9}
            made = await jetstream.create_consumer(nats, stream, name, config)
            yield compare_clock("NATS", datetime.fromisoformat(made["created"]), asked, utc_now())
