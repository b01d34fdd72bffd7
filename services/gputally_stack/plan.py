"""Which processes `run` starts, and with which settings."""

import os
import re
import sys
from functools import partial

from pydantic import SecretStr

from gputally.errors import InputError
from gputally.hosts import is_loopback, without_credentials
from gputally_runtime.logs import log
from gputally_runtime.messaging.permissions import SUBSCRIBER
from gputally_runtime.settings import Settings
from gputally_runtime.settings.loading import as_environment
from gputally_runtime.settings.nats import NatsSettings
from gputally_schedulers.table import INGEST_SERVICES
from gputally_stack import addresses, nats_binary, nats_config, probes
from gputally_stack.addresses import Address
from gputally_stack.child import Child
from gputally_stack.data_directory import NATS_FOLDER
from gputally_stack.supervisor import Stages

_NATS_COMPLAINT = re.compile(r"[^A-Z]*\[(WRN|ERR|FTL)\] (?!Plaintext passwords)(.*)")


class Plan:
    """Making one checks the ports, and changes nothing."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        host = settings.http.host
        self._query, self._scheduler = Address(host, settings.port), Address(host, settings.scheduler_port)
        self._nats = None if settings.nats.url else Address(settings.run.nats_host, settings.nats.port)
        self._nats_folder = settings.data_path.absolute() / NATS_FOLDER
        wanted = {"--port": self._query, "--scheduler-port": self._scheduler}
        if self._nats:
            wanted["--nats-port"] = self._nats

        types = {source.type for source in settings.sources}
        workers = ["accounting", *(name for name, reads in INGEST_SERVICES.items() if settings.demo or reads in types)]
        workers += ["notifier"] if settings.notify else []
        if first := settings.health_port:
            if first + len(workers) > 65536:
                raise InputError(f"setting health_port: `run` needs {len(workers)} ports from {first} up")
            self._health = {name: Address(host, first + index) for index, name in enumerate(workers)}
            wanted |= {f"health_port (for {name})": address for name, address in self._health.items()}
        addresses.require_free(wanted)
        if not first:
            self._health = dict(zip(workers, addresses.spare(host, len(workers), wanted.values()), strict=True))

    def stages(self) -> Stages:
        """Finds nats-server and writes its configuration, unless NATS is outside."""
        stages, passwords = [], {}
        if self._nats:
            binary = nats_binary.find_or_unpack()
            try:
                passwords = nats_config.write(self._nats_folder, anonymous=is_loopback(self._nats.host))
            except OSError as error:
                raise InputError(f"cannot write in {self._nats_folder}: {error.strerror}") from None
            stages.append([self._nats_server(binary, self._nats, passwords)])
        served = {**self._health, "query": self._query, "scheduler-config": self._scheduler}
        services = [self._service(name, address, passwords.get(name)) for name, address in served.items()]
        # The simulated present follows its past, which accounting writes first. Real ingest waits for nothing.
        later = [child for child in services if self._settings.demo and child.name.startswith("ingest-")]
        return [*stages, [child for child in services if child not in later], later]

    def summary(self) -> str:
        settings = self._settings
        base = self._query.url() + settings.http.path_prefix.rstrip("/")
        nats = self._nats.url("nats") if self._nats else without_credentials(settings.nats_url)
        if self._nats and not is_loopback(self._nats.host):
            nats += f" (user {SUBSCRIBER}; password in {nats_config.password_file(self._nats_folder, SUBSCRIBER)})"
        sources = ", ".join(f"{source.name} ({source.type})" for source in settings.sources)
        rows = {
            "Dashboard": f"{base}/",
            "API": f"{base}/v1/availability (documented at {base}/docs)",
            "Scheduler config": f"{self._scheduler.url()}/openapi.json",
            "NATS": nats,
            "Sources": "a simulated site"
            if settings.demo
            else sources or "none, so only history is served; `gputally run --help` lists the source flags",
            "Data": str(settings.data_path),
            "Service metrics": ", ".join(f"{name} on port {address.port}" for name, address in self._health.items()),
            "Try": f"gputally status --url {base}",
        }
        ready = "gputally is ready. Ctrl-C stops it." if os.isatty(0) else "gputally is ready."
        return "\n".join([ready, *(f"  {key:<17} {text}" for key, text in rows.items())])

    def _nats_server(self, binary: str, address: Address, passwords: dict[str, str]) -> Child:
        flags = ["--config", nats_config.CONFIG_FILE, "--store_dir", str(self._nats_folder)]
        return Child(
            "nats-server",
            [os.path.abspath(binary), *flags, "--addr", address.host, "--port", str(address.port)],
            _without_settings(),
            partial(probes.nats_obstacle, address),
            directory=self._nats_folder,
            # Somebody may have wiped the folder to reset JetStream, while the services still hold their passwords.
            prepare=partial(
                nats_config.write, self._nats_folder, anonymous=is_loopback(address.host), in_use=passwords
            ),
            relay=_relay_nats,
            hang=partial(probes.nats_hang, address, self._nats_folder, self._health.values()),
        )

    def _service(self, name: str, address: Address, password: str | None) -> Child:
        settings, nats = self._settings, self._settings.nats
        if self._nats:
            # Credentials and TLS in the settings are for an outside NATS; how streams are kept still applies.
            own = {
                "url": self._nats.url("nats"),
                "user": password and name,
                "password": password and SecretStr(password),
            }
            nats = NatsSettings(**nats.model_dump(exclude=_ways_in(nats)) | own)
        hosts = settings.http.allowed_hosts
        changes = {
            "nats": NatsSettings() if name == "scheduler-config" else nats,
            "http": settings.http.model_copy(update={"allowed_hosts": hosts and [*hosts, address.url_host]}),
            "notify": settings.notify if name == "notifier" else [],
            "health_port": address.port if name in self._health else None,
            "data_dir": settings.data_path.absolute(),
            "url": self._query.url() + settings.http.path_prefix.rstrip("/"),
            "scheduler_url": self._scheduler.url(),
        }
        environment = _without_settings() | as_environment(settings.model_copy(update=changes))
        if name not in self._health:
            # These two talk only to each other, and a site's proxy cannot reach this machine's loopback.
            environment |= {"no_proxy": "*", "NO_PROXY": "*"}
        return Child(
            name,
            # -P: a stray module in the working directory must not stand in for one of ours.
            [sys.executable, "-P", "-m", "gputally_cli", "serve", name],
            environment,
            partial(probes.http_obstacle, address),
            essential=not name.startswith("ingest-"),
        )


def _ways_in(nats: NatsSettings) -> set[str]:
    return {name for name in type(nats).model_fields if name == "token" or name.endswith(("_file", "_hostname"))}


def _without_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("GPUTALLY_")}


def _relay_nats(line: str) -> None:
    if match := _NATS_COMPLAINT.match(line):
        log.warning(f"nats-server: {match[2]}")
    elif line.startswith("nats-server: "):
        log.warning(line)
