"""Asks the stack's processes whether they work."""

import http.client
import json
import shutil
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gputally.jetstream import NOT_WORKING
from gputally_stack.addresses import Address
from gputally_stack.data_directory import FULL_BELOW_BYTES

STARTING = "it is starting"


def nats_obstacle(address: Address) -> str | None:
    try:
        with socket.create_connection((address.local_host, address.port), timeout=1) as connection:
            return None if connection.recv(4096).startswith(b"INFO") else "it does not answer as NATS"
    except TimeoutError:
        return "it does not answer"
    except OSError:
        return STARTING


def http_obstacle(address: Address) -> str | None:
    connection = http.client.HTTPConnection(address.local_host, address.port, timeout=1)
    try:
        connection.request("GET", "/readyz")
        response = connection.getresponse()
        if response.status == 200:
            return None
        said = response.read().decode(errors="replace")
        # The HTTP services refuse in JSON, and the other services' health ports in plain text.
        if response.headers.get_content_type() == "application/json":
            said = json.loads(said).get("message", "")
        return said.strip() or "not ready"
    except (OSError, ValueError, http.client.HTTPException):
        return STARTING
    finally:
        connection.close()


def nats_hang(address: Address, store: Path, writers: Iterable[Address]) -> str | None:
    """Why NATS needs a restart. After one failed write it stores nothing more, even once the disk has room.

    Only the services that write to it can tell. While the disk is still full, a restart would not help.
    """
    with suppress(OSError):
        if shutil.disk_usage(store).free < FULL_BELOW_BYTES:
            return None
    if obstacle := nats_obstacle(address):
        return None if obstacle == STARTING else obstacle
    obstacles = (http_obstacle(writer) or "" for writer in writers)
    return next((obstacle for obstacle in obstacles if obstacle.startswith(NOT_WORKING)), None)
