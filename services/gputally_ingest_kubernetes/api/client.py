"""A small JSON client for one API server, on the official client's credentials and transport."""

import json
import re
import socket
import ssl
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any, Self, cast
from urllib.parse import urlencode, urlsplit

import urllib3
from isal import isal_zlib

from gputally.errors import InputError, UnreachableError
from gputally.hosts import shown_url
from gputally_ingest_kubernetes.api.credentials import Credentials, load_credentials
from gputally_ingest_kubernetes.api.transport import pool_for
from gputally_runtime.settings import SourceSpec

Json = dict[str, Any]
Query = Mapping[str, str | int]
_CONNECT_SECONDS = 10.0
_RELOAD_SECONDS = 2.0
_LONGEST_RETRY_AFTER = 60
_MOST_ROOM_AT_ONCE = 2**26
_DamagedGzip = cast(type[Exception], isal_zlib.error)


class ApiError(UnreachableError):
    """The API server answered with an error. `reason` and `detail` are those of its Status."""

    def __init__(self, server: str, status: int, body: object = None, retry_after: float | None = None) -> None:
        said = body if isinstance(body, dict) else {}
        self.status = status
        self.reason = str(said.get("reason") or "")
        self.detail = " ".join(str(said.get("message") or "").split())[:2000]
        self.retry_after = retry_after
        if status == 401:
            super().__init__(f"the API server {server} refused the credentials (401); they may have expired")
        else:
            super().__init__(f"the API server {server} answered {status}" + (f": {self.detail}" if self.detail else ""))


def connect(spec: SourceSpec, timeout: float = 30) -> "Api":
    """Loads the credentials; nothing is sent until the first request."""
    if spec.type != "kubernetes" or spec.files:
        raise InputError(f"{spec.name} is not a live cluster; name one with --kubeconfig or --context")
    return Api(spec, timeout)


class Api:
    """Safe to share between threads. Every method raises ApiError for a refusal and UnreachableError for silence."""

    def __init__(self, spec: SourceSpec, timeout: float) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()
        self._streams: set[urllib3.BaseHTTPResponse] = set()
        self._spec = spec
        self._load()
        # A later `kubectl config use-context` must not move this source to another cluster.
        self._spec = spec.model_copy(update={"context": self._credentials.context})

    @property
    def server(self) -> str:
        """The address, without any password in it."""
        address = urlsplit(self._credentials.configuration.host)
        return f"{address.scheme}://{shown_url(address.netloc)}{address.path}"

    @property
    def namespace(self) -> str:
        """The context's namespace."""
        return self._credentials.namespace

    def get(self, path: str, query: Query | None = None) -> Json:
        return self._json(self.fetch("GET", path, query))

    def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return self._json(self.fetch("POST", path, {"dryRun": "All"} if dry_run else None, body))

    def delete(self, path: str, *, grace_seconds: int | None = None) -> None:
        """An object that is already gone is no error."""
        try:
            self.fetch("DELETE", path, None if grace_seconds is None else {"gracePeriodSeconds": grace_seconds})
        except ApiError as error:
            if error.status != 404:
                raise

    def fetch(self, method: str, path: str, query: Query | None = None, body: Json | None = None) -> bytes:
        """The raw answer. A 429 is tried again a few times, as the server asks."""
        for tries_left in range(4, -1, -1):
            try:
                with self._open(method, path, query, body, self._timeout, compressed=True) as response:
                    return _body(response)
            except ApiError as error:
                if error.status != 429 or not tries_left or (error.retry_after or 0) > 10:
                    raise
                time.sleep(error.retry_after or 1)
        raise AssertionError("the last try returns or raises")

    def lines(self, path: str, query: Query, silence: float) -> Generator[bytes]:
        """A watch's lines as they arrive. It ends quietly only if the server ended it properly."""
        with self._open("GET", path, query, None, silence, compressed=False) as response:
            rest = b""
            chunks = response.stream(None) if getattr(response, "chunked", False) else iter(response.read1, b"")
            for chunk in chunks:
                *whole, rest = (rest + chunk).split(b"\n")
                yield from filter(None, whole)
            if rest.strip():
                yield rest

    def close(self) -> None:
        """Also wakes the threads that are waiting on a watch."""
        for response in list(self._streams):
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()
        self._pool.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self) -> None:
        self._loaded_at = time.monotonic()
        self._credentials = load_credentials(self._spec, self._timeout)
        self._pool = pool_for(self._credentials.configuration, self.server)
        self._suspect = False

    def _current(self, refused: Credentials | None = None) -> tuple[Credentials, urllib3.PoolManager]:
        """Reads the kubeconfig and runs its plugin again after a refusal, a failure, or near expiry."""
        with self._lock:
            rested = time.monotonic() - self._loaded_at > _RELOAD_SECONDS
            if refused is self._credentials or (rested and (self._suspect or self._credentials.expiring)):
                old = self._pool
                self._load()
                old.clear()
            return self._credentials, self._pool

    @contextmanager
    def _open(
        self, method: str, path: str, query: Query | None, body: Json | None, silence: float, compressed: bool
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        credentials = None
        for last_try in (False, True):
            credentials, pool = self._current(refused=credentials)
            with self._plain_errors(silence):
                headers = urllib3.HTTPHeaderDict([("Accept", "application/json"), *credentials.headers()])
                headers["User-Agent"] = "gputally"
                headers["Accept-Encoding"] = "gzip" if compressed else "identity"
                if body is not None:
                    headers["Content-Type"] = "application/json"
                response = pool.urlopen(
                    method,
                    self.server + path + (f"?{urlencode(query)}" if query else ""),
                    body=None if body is None else json.dumps(body).encode(),
                    headers=headers,
                    timeout=urllib3.Timeout(connect=min(_CONNECT_SECONDS, silence), read=silence),
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
                self._streams.add(response)
                try:
                    if response.status < 300:
                        yield response
                        return
                    refusal = self._refusal(response)
                    if response.status != 401 or last_try:
                        raise refusal
                finally:
                    self._streams.discard(response)
                    response.close()
                    response.release_conn()

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> ApiError:
        body = None
        with suppress(ValueError):
            body = json.loads(response.read(65536))
        wait = response.headers.get("Retry-After", "")
        retry_after = min(int(wait), _LONGEST_RETRY_AFTER) if wait.isdecimal() else None
        return ApiError(self.server, response.status, body, retry_after)

    @contextmanager
    def _plain_errors(self, silence: float) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, HTTPException, OSError, ValueError, _DamagedGzip) as error:
            self._suspect = True
            raise UnreachableError(f"cannot reach the API server {self.server}: {_cause(error, silence)}") from None

    def _json(self, data: bytes) -> Json:
        with suppress(ValueError):
            if isinstance(answer := json.loads(data), dict):
                return answer
        raise UnreachableError(f"{self.server} does not answer like a Kubernetes API server")


def _body(response: urllib3.BaseHTTPResponse) -> bytes:
    """ISA-L unpacks in under half of zlib's time. A gzip stream ends with its size, so room is made only once."""
    if response.headers.get("Content-Encoding") != "gzip":
        return response.read()
    packed = response.read(decode_content=False)
    return isal_zlib.decompress(packed, 31, min(int.from_bytes(packed[-4:], "little"), _MOST_ROOM_AT_ONCE) + 1)


def _cause(error: BaseException, silence: float) -> str:
    """In our own words, since a library's message may quote a header."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({link.verify_message})"
        if isinstance(link, ssl.SSLError):
            return f"TLS failed ({link.reason or 'a certificate or key is unusable'})"
        if isinstance(link, TimeoutError):
            connecting = isinstance(error, urllib3.exceptions.ConnectTimeoutError)
            return f"no answer within {min(_CONNECT_SECONDS, silence) if connecting else silence:g} s"
        if refusal := re.match(r"Tunnel connection failed: (\d+)", str(link)):
            return f"the proxy answered {refusal[1]}" + (
                ", so check its user and password" if refusal[1] == "407" else ""
            )
        if isinstance(link, socket.gaierror):
            return "its name does not resolve"
        if isinstance(link, OSError) and link.strerror:
            return link.strerror.lower()
        link = link.__cause__ or link.__context__
    if isinstance(error, ValueError):
        return "the kubeconfig's address or token is malformed"
    return "the connection broke"
