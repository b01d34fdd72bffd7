"""Lists all the objects of one kind, page by page."""

import re
from functools import partial
from typing import NamedTuple

from gputally.errors import UnreachableError
from gputally_ingest_kubernetes.api.client import Api, ApiError, Query
from gputally_ingest_kubernetes.records.kinds import POD, Kind, Page
from gputally_ingest_kubernetes.records.types import Record
from gputally_runtime.background import in_background

_TRIES = 3
_CONTINUE = re.compile(rb'[^\[]{0,500}?"continue": ?"([\w=-]+)"')


class Listing(NamedTuple):
    records: dict[str, Record]
    version: str


def selection(kind: Kind) -> dict[str, str | int]:
    """Finished pods hold nothing, and a batch cluster has many. Failed ones show a node that refuses GPU pods."""
    return {"fieldSelector": "status.phase!=Succeeded"} if kind.name == POD else {}


def read_page(api: Api, kind: Kind, path: str, query: Query) -> Page:
    return _decoded(api, kind, api.fetch("GET", path, query))


def _decoded(api: Api, kind: Kind, data: bytes) -> Page:
    try:
        return kind.page(data)
    except (ValueError, RecursionError):
        raise UnreachableError(f"{api.server} did not answer with a list of {kind.plural}") from None


def list_all(api: Api, kind: Kind, path: str, page_size: int) -> Listing:
    """One moment's objects. If the server forgets that moment midway (410), it starts again with larger pages."""
    for attempt in range(_TRIES - 1):
        try:
            return _list(api, kind, path, page_size * 2**attempt)
        except ApiError as error:
            if error.status != 410:
                raise
    return _list(api, kind, path, page_size * 2 ** (_TRIES - 1))


def _list(api: Api, kind: Kind, path: str, page_size: int) -> Listing:
    records: dict[str, Record] = {}
    query = selection(kind) | {"limit": page_size}
    data = api.fetch("GET", path, query)
    while True:
        # The server prepares the next page while this one is decoded.
        token = match[1].decode() if (match := _CONTINUE.match(data)) else None
        ahead = in_background(partial(api.fetch, "GET", path, query | {"continue": token})) if token else None
        page = _decoded(api, kind, data)
        records |= {key: record for key, _, record in page.items if record is not None and key}
        if not page.next:
            return Listing(records, page.version)
        data = (
            ahead.result() if ahead and token == page.next else api.fetch("GET", path, query | {"continue": page.next})
        )
