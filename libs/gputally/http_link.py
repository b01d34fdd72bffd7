"""Hears availability on a query service's `/v1/events`."""

import time
from collections.abc import AsyncIterator, Callable
from datetime import datetime, timedelta

import httpx
from pydantic import ValidationError

from gputally.availability import Availability
from gputally.base import utc_now
from gputally.errors import UnreachableError
from gputally.http_client import HttpClient

# The service sends a tick every five seconds, so this much silence is a dead link.
_SILENCE_SECONDS = 20


class HttpLink:
    def __init__(self, url: str, token: str | None) -> None:
        self._service = HttpClient(url, token)
        self._last = Availability(as_of=utc_now(), sources=[], groups=[], findings=[])
        self._heard = time.monotonic()

    def availability(self) -> Availability:
        self._last = self._last.at(self._now())
        return self._last

    def seconds_left(self) -> float:
        ends = [source.valid_until for source in self._last.sources if source.status != "stale"]
        return (min(ends) - self._now()).total_seconds() if ends else float("inf")

    async def listen(self, changed: Callable[[], None]) -> None:
        service = self._service
        try:
            async with (
                httpx.AsyncClient(
                    headers=service.headers,
                    timeout=_SILENCE_SECONDS,
                    trust_env=not service.is_local,
                    follow_redirects=True,
                ) as http,
                http.stream("GET", f"{service.url}/v1/events") as response,
            ):
                if not response.is_success:
                    raise UnreachableError(str(service.error_for(response.status_code, await response.aread())))
                async for name, data in server_sent_events(response):
                    if name == "availability":
                        self._last, self._heard = _bounded(Availability.model_validate_json(data)), time.monotonic()
                        changed()
        except (httpx.HTTPError, ValidationError) as error:
            cause = "its answer is not gputally's" if isinstance(error, ValidationError) else str(error)
            raise UnreachableError(
                f"cannot reach the query service at {service.url}: {cause or 'it did not answer in time'}"
            ) from None
        raise UnreachableError(f"the query service at {service.url} sent no more events")

    def _now(self) -> datetime:
        """Never earlier than the service's own clock, so that a slow one here revives nothing."""
        return max(utc_now(), self._last.as_of + timedelta(seconds=time.monotonic() - self._heard))


def _bounded(availability: Availability) -> Availability:
    """A source whose clock is ahead of the service's still holds for no longer than its limit."""
    now = availability.as_of
    sources = [
        source.model_copy(update={"valid_until": source.valid_until - (source.last_heartbeat - now)})
        if source.last_heartbeat and source.last_heartbeat > now
        else source
        for source in availability.sources
    ]
    return availability.model_copy(update={"sources": sources})


async def server_sent_events(response: httpx.Response) -> AsyncIterator[tuple[str, bytes]]:
    """Splits bytes, because httpx also ends a line at characters such as U+2028, which a name may hold."""
    name, rest = "", b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            field, _, value = line.partition(b":")
            if field == b"event":
                name = value.strip().decode(errors="replace")
            elif field == b"data":
                yield name, value.strip()
