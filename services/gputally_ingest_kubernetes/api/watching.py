"""The list-then-watch loop, the same for every kind. Each runs in its own thread, because the client blocks.

A quiet watch and a dead one look alike. So each watch is short, and it is the server's ending it on time that proves
that nothing was missed. A server that has lost etcd still ends its watches, so the nodes' watch counts only once a
list, which needs etcd, has followed it.
"""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import msgspec

from gputally.errors import GputallyError, UnreachableError
from gputally_ingest_kubernetes.api.client import Api, ApiError, Query
from gputally_ingest_kubernetes.api.identity import Identity, identify
from gputally_ingest_kubernetes.api.listing import list_all, read_page, selection
from gputally_ingest_kubernetes.records.kinds import NODE, Kind
from gputally_ingest_kubernetes.records.optional_kinds import OPTIONAL
from gputally_ingest_kubernetes.records.types import Record
from gputally_ingest_kubernetes.settings import KubernetesSettings
from gputally_runtime.backoff import Backoff

_CATCH_UP_SECONDS = 1
_IDENTITY_SECONDS = 120


class Listed(NamedTuple):
    kind: str
    records: dict[str, Record]
    at: float


class Changed(NamedTuple):
    kind: str
    key: str
    record: Record | None


class Confirmed(NamedTuple):
    """Every change until `at`, on the monotonic clock, has been sent."""

    kind: str
    at: float


class Failed(NamedTuple):
    kind: str
    message: str
    forbidden: bool


Update = Identity | Listed | Changed | Confirmed | Failed | Exception


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Position(msgspec.Struct, rename="camel"):
    resource_version: str


class _Bookmark(msgspec.Struct):
    metadata: _Position


_EVENT = msgspec.json.Decoder(_Event)
_BOOKMARK = msgspec.json.Decoder(_Bookmark)


class Discovery:
    """The cluster's identity, read once for all of its watchers."""

    def __init__(self, api: Api, emit: Callable[[Update], None]) -> None:
        self._api = api
        self._emit = emit
        self._lock = threading.Lock()
        self._latest: tuple[float, Identity] | None = None

    def is_newer(self, moment: float) -> bool:
        return self._latest is not None and self._latest[0] >= moment

    def since(self, moment: float) -> Identity:
        if (latest := self._latest) and latest[0] >= moment:
            return latest[1]
        with self._lock:
            if not self._latest or self._latest[0] < moment:
                self._latest = time.monotonic(), identify(self._api)
                self._emit(self._latest[1])
            return self._latest[1]


class Watcher:
    def __init__(
        self,
        api: Api,
        kind: Kind,
        discovery: Discovery,
        settings: KubernetesSettings,
        emit: Callable[[Update], None],
        stopped: threading.Event,
    ) -> None:
        self._api = api
        self._kind = kind
        self._discovery = discovery
        self._settings = settings
        self._emit = emit
        self._stopped = stopped
        self._window = max(1, int(settings.limit_seconds / 6))
        self._path: str | None = None
        self._version: str | None = None
        """Where to watch from; None until listed."""
        self._failed_at: float | None = None
        self._watched_until: float | None = None
        self._caught_up = False
        self._silent = False
        """The last watch brought not even a bookmark."""
        self._backoff = Backoff(0.5, self._window)

    def run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._round()
            except GputallyError as error:
                refusal = error if isinstance(error, ApiError) else None
                self._failed_at, self._caught_up = time.monotonic(), False
                forbidden = bool(refusal and refusal.status == 403)
                self._emit(Failed(self._kind.name, str(error), forbidden))
                # An account that was made for counting alone is refused all of these, and for good.
                least = self._settings.limit_seconds if forbidden and self._kind.name in OPTIONAL else 0
                self._stopped.wait(max(self._backoff.next(), least, (refusal and refusal.retry_after) or 0))
                if self._kind.name in OPTIONAL:
                    self._sit_out_the_outage(self._failed_at)
            except Exception as error:
                self._emit(error)
                return

    def _sit_out_the_outage(self, failed_at: float) -> None:
        """There are many optional kinds. They leave it to the others to find out when the server is back."""
        while time.monotonic() < failed_at + self._settings.limit_seconds and not self._discovery.is_newer(failed_at):
            if self._stopped.wait(self._window / 10):
                return

    def _round(self) -> None:
        # After a failure the server may be a new version, or another cluster.
        fresh = self._failed_at if self._failed_at is not None else time.monotonic() - _IDENTITY_SECONDS
        if self._kind.name in OPTIONAL:
            fresh = time.monotonic() - _IDENTITY_SECONDS
        path = self._discovery.since(fresh).paths.get(self._kind.name)
        if path != self._path:
            self._path, self._version = path, None
        if path is None:
            self._failed_at = None
            self._emit(Listed(self._kind.name, {}, time.monotonic() + self._window))
            self._stopped.wait(self._window)
            return
        doubtful = self._caught_up and (self._silent or self._kind.name == NODE)
        if self._version and (self._failed_at is not None or doubtful):
            self._check_position(path, self._version)
        self._failed_at = None
        if not (was_watching := bool(self._version)):
            started = time.monotonic()
            listing = list_all(self._api, self._kind, path, self._settings.page_size)
            self._version, self._caught_up = listing.version, False
            self._emit(Listed(self._kind.name, listing.records, started))
            del listing
        try:
            self._watch(path)
        except ApiError as error:
            if error.status not in (403, 405, 410):
                raise
            self._version = None
            if not was_watching:
                # An account that may list but not watch is served by listing now and then.
                self._stopped.wait(self._backoff.next() if error.status == 410 else self._window)

    def _check_position(self, path: str, version: str) -> None:
        """A watch from beyond the end of a restored etcd stays silent. Unlike a watch, a list also needs etcd alive."""
        asked = time.monotonic()
        newest = read_page(self._api, self._kind, path, {"limit": 1}).version
        if newest == version:
            self._emit(Confirmed(self._kind.name, asked))
        elif newest.isdecimal() and version.isdecimal() and int(newest) < int(version):
            self._version = None
        elif self._watched_until is not None:
            self._emit(Confirmed(self._kind.name, self._watched_until))

    def _watch(self, path: str) -> None:
        name = self._kind.name
        seconds = self._window if self._caught_up else _CATCH_UP_SECONDS
        grace = min(self._settings.timeout_seconds, max(2, self._settings.limit_seconds / 4))
        query: Query = {
            **selection(self._kind),
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": seconds,
        }
        started, heard = time.monotonic(), False
        with closing(self._api.lines(path, query, seconds + grace)) as lines:
            for line in lines:
                heard = True
                self._take(line)
                if time.monotonic() > started + seconds + grace:
                    break
        lasted = time.monotonic() - started
        if lasted < 0.5 and not heard:
            raise UnreachableError(f"the API server {self._api.server} ends each watch of {self._kind.plural} at once")
        # Not the present: this process may itself have been paused since the server hung up.
        self._watched_until = started + seconds if lasted >= 0.9 * seconds else started
        if name != NODE:
            self._emit(Confirmed(name, self._watched_until))
        self._caught_up, self._silent = True, not heard
        self._backoff.reset()
        self._stopped.wait(max(0, 0.1 - lasted))

    def _take(self, line: bytes) -> None:
        try:
            event = _EVENT.decode(line)
            if event.type == "BOOKMARK":
                self._version = _BOOKMARK.decode(event.object).metadata.resource_version
                return
            status = msgspec.json.decode(event.object, type=dict) if event.type == "ERROR" else None
        except (ValueError, RecursionError):
            # Which object it was about cannot be told, so only a new list is safe.
            self._version = None
            raise UnreachableError(f"the watch of {self._kind.plural} brought something that is not an event") from None
        if status is not None:
            code = status.get("code")
            if "too large resource version" in str(status.get("message")).lower():
                code = 410
            raise ApiError(self._api.server, code if isinstance(code, int) else 500, status)
        key, version, record = self._kind.one(event.object, deleted=event.type == "DELETED")
        if not key:
            self._version = None
            raise UnreachableError(f"the watch of {self._kind.plural} brought an object without a name")
        self._version = version or self._version
        self._emit(Changed(self._kind.name, key, record))
