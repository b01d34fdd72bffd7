"""Lists all the objects of one kind, page by page."""

from typing import NamedTuple

from gputally.errors import UnreachableError
from gputally_ingest_kubernetes.api import Api, ApiError
from gputally_ingest_kubernetes.kinds import POD, Kind, Page
from gputally_ingest_kubernetes.records import Record

_TRIES = 3


class Listing(NamedTuple):
    records: dict[str, Record]
    version: str


def selection(kind: Kind) -> dict[str, str | int]:
    """Finished pods hold nothing, and a batch cluster has many."""
    return {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"} if kind.name == POD else {}


def read_page(api: Api, kind: Kind, path: str, query: dict[str, str | int]) -> Page:
    data = api.fetch("GET", path, query)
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
    while True:
        page = read_page(api, kind, path, query)
        records |= {item.key: item.record for item in page.items if item.record is not None and item.key}
        if not page.next:
            return Listing(records, page.version)
        query["continue"] = page.next
