"""The addresses that the stack listens on."""

import errno
import socket
from collections.abc import Iterable
from typing import NamedTuple

from gputally.errors import InputError


class Address(NamedTuple):
    host: str
    port: int

    @property
    def local_host(self) -> str:
        """How this machine reaches it."""
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)

    @property
    def url_host(self) -> str:
        return f"[{self.local_host}]" if ":" in self.local_host else self.local_host

    def url(self, scheme: str = "http") -> str:
        return f"{scheme}://{self.url_host}:{self.port}"


def require_free(wanted: dict[str, Address]) -> None:
    """`wanted` is keyed by the flag or setting that would change each port."""
    given_by: dict[int, str] = {}
    for flag, address in wanted.items():
        if (other := given_by.setdefault(address.port, flag)) != flag:
            raise InputError(f"port {address.port} is given for both {other} and {flag}")
        try:
            _listen(address).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise InputError(
                    f"port {address.port} is taken on {address.host}; choose another with {flag}"
                ) from None
            why = (error.strerror or str(error)).partition(" (while")[0]
            raise InputError(f"cannot listen on {address.host}, port {address.port} ({flag}): {why}") from None


def spare(host: str, count: int, avoiding: Iterable[Address]) -> list[Address]:
    """Ports of the kernel's choosing."""
    avoided = {address.port for address in avoiding}
    sockets = [_listen(Address(host, 0)) for _ in range(count + len(avoided))]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return [Address(host, port) for port in ports if port not in avoided][:count]


def _listen(address: Address) -> socket.socket:
    return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
