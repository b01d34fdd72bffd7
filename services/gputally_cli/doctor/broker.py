"""Checks NATS: the one that `run` would start, or the one that is running."""

import asyncio
import shutil
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from nats.js.api import AckPolicy, DeliverPolicy
from nats.js.errors import NotFoundError

from gputally import subjects
from gputally.base import utc_now
from gputally.errors import GputallyError
from gputally_cli.doctor.machine import compare_clock
from gputally_runtime.checks import Check
from gputally_runtime.logs import describe, without_credentials
from gputally_runtime.messaging import bus
from gputally_runtime.messaging.permissions import SUBSCRIBER
from gputally_runtime.settings import Settings
from gputally_stack import nats_binary

_TIMEOUT_SECONDS = 5
_OLDEST = (2, 9)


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
    refusals: list[Exception] = []
    try:
        nats = await bus.connect(
            settings, settings.nats.user or SUBSCRIBER, timeout=_TIMEOUT_SECONDS, on_error=refusals.append
        )
    except GputallyError as error:
        yield Check("NATS", False, str(error), _remedy(str(error), settings))
        return
    try:
        version = nats.connected_server_version
        found = f"{version.major}.{version.minor}.{version.patch} at {without_credentials(settings.nats_url)}"
        recent = (version.major, version.minor) >= _OLDEST
        yield Check("NATS", recent, found, "" if recent else "Upgrade nats-server to 2.9 or later.")
        # An ingest's user may only publish, which cannot be tried without disturbing its source.
        if not (settings.nats.user or "").startswith("ingest-"):
            async for check in _jetstream(nats, settings, refusals):
                yield check
    finally:
        await bus.disconnect(nats)


def _remedy(fault: str, settings: Settings) -> str:
    if "authoriz" in fault.lower():
        return "Set nats.user with nats.password, or nats.credentials_file, to what the server knows."
    if any(word in fault.lower() for word in ("certificate", "ssl", "tls")):
        return "Set nats.tls_ca_file to the server's CA; and nats.tls_cert_file, if it demands a certificate."
    if settings.nats.url and any(word in fault.lower() for word in ("pipe", "reset", "eof", "lost", "empty")):
        # A server that refuses a client often hangs up before its reason can be read.
        return "The server hung up: check nats.user and nats.password, nats.credentials_file, and nats.tls_cert_file."
    if not settings.nats.url:
        return f"Something else listens on port {settings.nats.port}; choose another with --nats-port."
    return "Check nats.url, that the server is running, and any firewall before it."


async def _jetstream(nats: bus.Bus, settings: Settings, refusals: list[Exception]) -> AsyncIterator[Check]:
    manager, stream = nats.jsm(timeout=_TIMEOUT_SECONDS), subjects.AVAILABILITY_STREAM
    try:
        await manager.account_info()
        info = await manager.stream_info(stream)
    except NotFoundError:
        yield Check("JetStream", True, "enabled; accounting will create the streams when it starts")
        return
    except bus.TROUBLE as error:
        if refusals:
            yield Check("JetStream", False, describe(refusals[-1]), "Give the user what `gputally nats-config` lists.")
        else:
            remedy = "Start nats-server with --jetstream, and enable it for this account."
            yield Check("JetStream", False, f"it does not answer ({describe(error)})", remedy)
        return
    behind = [peer.name or "?" for peer in (info.cluster and info.cluster.replicas) or [] if peer.offline]
    if behind:
        yield Check("JetStream", False, f"replicas are offline: {', '.join(behind)}", "Start those NATS servers again.")
    else:
        yield Check("JetStream", True, f"{info.state.messages} last values; copies kept: {info.config.num_replicas}")
    # Before 2.10, the server tells its time only by dating a consumer. Accounting's user may not make one.
    if settings.nats.user != "accounting":
        with suppress(*bus.TROUBLE):
            asked = utc_now()
            consumer = await manager.add_consumer(
                stream, deliver_policy=DeliverPolicy.NEW, ack_policy=AckPolicy.EXPLICIT, inactive_threshold=1
            )
            yield compare_clock("NATS", consumer.created, asked, utc_now())
