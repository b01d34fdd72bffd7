"""What a request must pass before any route sees it: its host, its token and its size."""

import asyncio
from fnmatch import fnmatchcase

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gputally.hosts import is_loopback
from gputally_runtime.settings.http import HttpSettings
from gputally_runtime.web.refusals import Refusal, refusal_response
from gputally_runtime.web.sessions import CHALLENGE, is_let_in

LONGEST_URL = 16_384
_BODY_SECONDS = 30
_PROBES = ("/healthz", "/readyz")
# The dashboard's files hold no site data, and its sign-in form is among them.
_WITHOUT_TOKEN = (*_PROBES, "/session", "/", "/docs")
_DEFAULT_HEADERS = {
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, http: HttpSettings) -> None:
        self._app = app
        self._http = http
        self._prefix = http.path_prefix.rstrip("/")
        self._allowed_hosts = [_host_name(host) for host in http.allowed_hosts]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_defaults(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        try:
            connection = HTTPConnection(scope)
            # The dashboard's relative links need the final slash.
            if self._prefix and scope["path"] == self._prefix:
                query = scope["query_string"].decode("latin-1")
                app = RedirectResponse(f"{self._prefix}/?{query}".removesuffix("?"), 308)
            else:
                self._strip_prefix(scope)
                self._check(connection)
                receive = await self._bounded(connection, receive)
        except Refusal as refusal:
            app = refusal_response(refusal.status, str(refusal), refusal.headers)
        await app(scope, receive, send_with_defaults)

    def _strip_prefix(self, scope: Scope) -> None:
        if self._prefix and scope["path"].startswith(f"{self._prefix}/"):
            scope["path"] = scope["path"].removeprefix(self._prefix)
            scope["raw_path"] = scope["raw_path"].removeprefix(self._prefix.encode())

    def _check(self, connection: HTTPConnection) -> None:
        path = connection.scope["path"]
        if len(path) + len(connection.scope["query_string"]) > LONGEST_URL:
            raise Refusal(414, f"the URL is longer than {LONGEST_URL} bytes")
        host = _host_name(connection.headers.get("host", "localhost"))
        if not self._answers_to(host, path):
            raise Refusal(403, f"this service does not answer to the host {host[:200]!r}; add it to http.allowed_hosts")
        if not (path in _WITHOUT_TOKEN or path.startswith("/static/") or is_let_in(connection, self._http)):
            given = "authorization" in connection.headers
            message = "that is not the token" if given else "send the token, as `Authorization: Bearer TOKEN`"
            raise Refusal(401, message, CHALLENGE)

    def _answers_to(self, host: str, path: str) -> bool:
        """A page on another site can point its own name at 127.0.0.1, and would then read what the user can."""
        if is_loopback(host) or any(fnmatchcase(host, allowed) for allowed in self._allowed_hosts):
            return True
        # A kubelet probes by the pod's address, which nobody can list beforehand.
        return not is_loopback(self._http.host) and (not self._allowed_hosts or path in _PROBES)

    async def _bounded(self, connection: HTTPConnection, receive: Receive) -> Receive:
        """Reads the body here, since one sent in chunks does not declare its size."""
        length = connection.headers.get("content-length", "0")
        if length == "0" and "transfer-encoding" not in connection.headers:
            return receive
        most = self._http.max_request_bytes
        too_large = Refusal(413, f"the body is larger than {most} bytes (http.max_request_bytes)")
        if length.isdecimal() and float(length) > most:
            raise too_large
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise Refusal(400, "the body is incomplete")
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {_BODY_SECONDS} s") from None
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


def _host_name(host: str) -> str:
    """Without its port, in lower case."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.strip().rstrip(".").lower()
