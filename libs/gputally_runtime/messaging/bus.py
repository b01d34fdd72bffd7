"""A connection to NATS that never gives up."""

import asyncio
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.protocol.parser import PERMISSIONS_ERR

from gputally.errors import InputError, UnreachableError
from gputally.hosts import without_credentials
from gputally.jetstream import NOT_WORKING
from gputally_runtime.logs import describe, log
from gputally_runtime.messaging.permissions import inbox_prefix
from gputally_runtime.metrics import ERRORS
from gputally_runtime.settings import Settings
from gputally_runtime.settings.nats import NatsSettings

TROUBLE = (errors.Error, OSError, TimeoutError)
"""What a call to NATS or JetStream raises when it is worth trying again."""
_FLOOD_BYTES = 200_000


class Bus(Client):
    """nats-py's client, mended where it would stop reconnecting.

    nats-py has no public way to do that, so pyproject.toml bounds its version, and a test covers each override.
    """

    _refusal: tuple[float, str] | None = None
    """The last time that NATS refused this user a message, by the monotonic clock, and what it said."""
    _received, _flooded_until = 0, 0.0
    _open_requests = 0

    @property
    def reconnects(self) -> int:
        """Rises whenever messages may have been lost on the way."""
        return int(self.stats["reconnects"])

    def explain(self, error: Exception | str, began: float) -> str:
        """Why a call that `began` then has failed. One that NATS refuses looks like one that gets no answer."""
        if self._refusal and self._refusal[0] >= began and str(error).startswith(NOT_WORKING):
            return f"NATS refuses this user: {self._refusal[1]}"
        return error if isinstance(error, str) else describe(error)

    def pause_reading(self, seconds: float) -> None:
        """Messages gather meanwhile, since several at a time cost far less than waking for each.

        It holds up neither a flood nor the answer to a request.
        """
        if self._open_requests:
            return
        now, received = time.monotonic(), self.stats["in_bytes"]
        if received - self._received > _FLOOD_BYTES:
            self._received, self._flooded_until = received, now + seconds
        writer = getattr(self._transport, "_io_writer", None)
        if now > self._flooded_until and writer and self.is_connected and writer.transport.is_reading():
            self._received = received
            writer.transport.pause_reading()
            asyncio.get_running_loop().call_later(seconds, _resume_reading, writer.transport)

    async def request(self, *arguments: Any, **options: Any) -> Msg:
        if writer := getattr(self._transport, "_io_writer", None):
            _resume_reading(writer.transport)
        self._open_requests += 1
        try:
            return await super().request(*arguments, **options)
        finally:
            self._open_requests -= 1

    async def _process_err(self, err_msg: str) -> None:
        if PERMISSIONS_ERR in err_msg or not self.is_connected:
            await super()._process_err(err_msg)
            return
        # The stock client closes for good on errors such as "slow consumer" or "maximum connections exceeded".
        error = errors.Error(f"nats: {err_msg}")
        await self._error_cb(error)
        await self._process_op_err(error)

    async def _attempt_reconnect(self) -> None:
        # The stock client first waits for unsent data to leave, which on a dead link takes a quarter of an hour.
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self._pings_outstanding = 0
        await super()._attempt_reconnect()


def _resume_reading(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        transport.resume_reading()


async def connect(
    settings: Settings,
    service_name: str,
    *,
    timeout: float | None = None,
    on_reconnect: Callable[[], object] | None = None,
    on_error: Callable[[Exception], object] | None = None,
    quiet: bool = False,
) -> Bus:
    """Waits for NATS: for ever, or for `timeout` seconds and then raises UnreachableError.

    `on_error` hears of slow consumers and refused subjects, which the client reports in no other way.
    A service's second connection is `quiet`, so that an outage is logged once.
    """
    servers = _servers(settings.nats_url)
    shown = without_credentials(",".join(servers))
    bus = Bus()
    said_at: dict[str, float] = {}
    last_error = "no answer"

    async def failed(error: Exception) -> None:
        nonlocal last_error
        last_error = describe(error)
        if f"{PERMISSIONS_ERR} for publish" in last_error:
            bus._refusal = time.monotonic(), last_error.removeprefix("nats: ")
        ERRORS.labels("nats").inc()
        kind, now = type(error).__name__, time.monotonic()
        if timeout is None and not quiet and now - said_at.get(kind, -30) >= 30:
            said_at[kind] = now
            log.warning("trouble with NATS", url=shown, error=last_error)
        if on_error:
            on_error(error)

    async def reconnected() -> None:
        said_at.clear()
        if not quiet:
            log.info("reconnected to NATS", url=shown)
        if on_reconnect:
            on_reconnect()

    options = credentials(settings.nats)
    try:
        async with asyncio.timeout(timeout):
            await bus.connect(
                servers,
                name=f"gputally-{service_name}",
                inbox_prefix=inbox_prefix(service_name),
                error_cb=failed,
                reconnected_cb=reconnected,
                max_reconnect_attempts=-1,
                reconnect_time_wait=1,
                connect_timeout=5,
                ping_interval=5,
                max_outstanding_pings=3,
                flush_timeout=5,
                **options,
            )
    except TimeoutError:
        await disconnect(bus)
        raise UnreachableError(f"cannot reach NATS at {shown}: {last_error}") from None
    except (errors.Error, ValueError, PermissionError) as error:
        raise InputError(f"cannot use NATS at {shown}: {describe(error)}") from None
    return bus


async def disconnect(bus: Client) -> None:
    """Closes the connection, without waiting long for a server that has hung."""
    with suppress(*TROUBLE, AssertionError, AttributeError):
        async with asyncio.timeout(1):
            await bus.close()


def _servers(urls: str) -> list[str]:
    servers = []
    for url in (part.strip() for part in urls.split(",")):
        try:
            parts = urlsplit(url if "://" in url else f"nats://{url}")
            usable = parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError("setting nats.url: must look like nats://HOST:PORT or tls://HOST:PORT")
        servers.append(parts.geturl())
    return servers


def credentials(nats: NatsSettings) -> dict[str, Any]:
    for name in ("password_file", "credentials_file", "nkey_file", "tls_ca_file", "tls_cert_file", "tls_key_file"):
        if path := getattr(nats, name):
            try:
                path.open("rb").close()
            except OSError as error:
                raise InputError(f"setting nats.{name}: cannot read {path}: {error.strerror}") from None
    if nats.credentials_file and b"BEGIN USER NKEY SEED" not in nats.credentials_file.read_bytes():
        raise InputError(f"setting nats.credentials_file: {nats.credentials_file} holds no user seed")
    seed = nats.nkey_file.read_bytes().strip() if nats.nkey_file else None
    if seed is not None and not (seed.startswith(b"SU") and seed.isalnum()):
        raise InputError(f"setting nats.nkey_file: {nats.nkey_file} holds no user seed")
    password = nats.password.get_secret_value() if nats.password else None
    if nats.password_file:
        password = nats.password_file.read_text(errors="replace").strip()
    return {
        "user": nats.user,
        "password": password,
        "token": nats.token and nats.token.get_secret_value(),
        "user_credentials": str(nats.credentials_file) if nats.credentials_file else None,
        "nkeys_seed_str": seed.decode() if seed else None,
        "tls": _tls(nats),
        "tls_hostname": nats.tls_hostname,
    }


def _tls(nats: NatsSettings) -> ssl.SSLContext | None:
    if not (nats.tls_ca_file or nats.tls_cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=nats.tls_ca_file)
        if nats.tls_cert_file:
            context.load_cert_chain(nats.tls_cert_file, nats.tls_key_file, password="")
    except OSError as error:
        raise InputError(f"the nats.tls_* files are not usable PEM files: {describe(error)}") from None
    return context
