"""Asks Prometheus, Thanos or Mimir. An answer that may be incomplete is no answer."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import httpx
import msgspec

from gputally.errors import UnreachableError
from gputally.hosts import is_loopback, shown_url
from gputally_runtime.settings.telemetry import PrometheusAddress, TelemetrySettings

Labels = TypeVar("Labels")
Item = TypeVar("Item")
_LARGEST_ANSWER = 256 * 2**20
# Thanos would otherwise answer with what it has, and repeat each replica's series. The others ignore these.
_WHOLE = {"dedup": "true", "partial_response": "false"}


class Sample(msgspec.Struct, Generic[Labels], gc=False):
    metric: Labels
    value: tuple[float, float]


class Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]]


class _Data(msgspec.Struct, Generic[Item]):
    result: list[Item] | None = None


class _Answer(msgspec.Struct, Generic[Item]):
    status: str
    data: _Data[Item] | None = None
    error: str = ""
    warnings: list[str] | None = None


class Prometheus:
    def __init__(self, http: httpx.AsyncClient, timeout_seconds: float) -> None:
        self._http = http
        self._common = _WHOLE | {"timeout": f"{timeout_seconds:f}"}

    async def at(self, time: float, query: str, labels: type[Labels]) -> list[Sample[Labels]]:
        sample: Any = Sample
        return await self._ask("query", {"query": query, "time": f"{time:.3f}"}, sample[labels])

    async def until(self, time: float, query: str, step: float, steps: int) -> list[Series]:
        """The last point is at `time`."""
        span = {"start": f"{time - step * steps:.3f}", "end": f"{time + step / 2:.3f}", "step": f"{step:.3f}"}
        return await self._ask("query_range", {"query": query, **span}, Series)

    async def _ask(self, route: str, form: dict[str, str], item: type[Item]) -> list[Item]:
        body = bytearray()
        async with self._http.stream("POST", f"api/v1/{route}", data=form | self._common) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _LARGEST_ANSWER:
                    raise UnreachableError(f"its answer is over {_LARGEST_ANSWER >> 20} MiB; give it a selector")
        status, shape = f"HTTP {response.status_code} {response.reason_phrase}".strip(), _answer_of(item)
        try:
            # Values come as strings.
            answer: _Answer[Item] = msgspec.json.decode(body, type=shape, strict=False)
        except msgspec.MsgspecError:
            cause = "its answer is not that of the Prometheus API" if response.is_success else f"it answered {status}"
            raise UnreachableError(cause) from None
        if answer.status != "success" or answer.data is None or not response.is_success:
            raise UnreachableError(f"it answered {status}: {answer.error[:300]}")
        if answer.warnings:
            raise UnreachableError(f"its answer may be incomplete: {answer.warnings[0][:300]}")
        return answer.data.result or []


def _answer_of(item: type) -> Any:
    answer: Any = _Answer
    return answer[item]


@asynccontextmanager
async def connected(address: PrometheusAddress, settings: TelemetrySettings) -> AsyncIterator[Prometheus]:
    """For one poll, so that renewed tokens and certificates are picked up. Any failure is an `UnreachableError`."""
    where = f"Prometheus at {shown_url(address.url)} cannot be read"
    try:
        url = httpx.URL(address.url)
        async with (
            asyncio.timeout(settings.timeout_seconds),
            httpx.AsyncClient(
                base_url=url,
                headers=_headers(address, settings),
                verify=url.scheme == "https" and _tls(address),
                timeout=None,
                trust_env=not is_loopback(url.host),
            ) as http,
        ):
            yield Prometheus(http, settings.timeout_seconds)
    except TimeoutError:
        raise UnreachableError(f"{where}: it took more than {settings.timeout_seconds:g} s") from None
    except (httpx.LocalProtocolError, UnicodeError):
        # The error's own text would quote the token.
        raise UnreachableError(f"{where}: its token or a header is not one line of plain text") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnreachableError, OSError) as error:
        raise UnreachableError(f"{where}: {str(error) or 'the connection was lost'}") from None


def _headers(address: PrometheusAddress, settings: TelemetrySettings) -> httpx.Headers:
    token = settings.token.get_secret_value() if settings.token else ""
    if address.token_file:
        token = Path(address.token_file).expanduser().read_text("utf-8-sig")
    headers = httpx.Headers({"Authorization": f"Bearer {token.strip()}"} if token.strip() else {})
    headers.update({name: value.get_secret_value() for name, value in address.headers.items()})
    return headers


def _tls(address: PrometheusAddress) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=address.ca_file)
        if address.cert_file:
            context.load_cert_chain(address.cert_file, address.key_file, password="")
    except OSError as error:
        raise UnreachableError(f"its ca_file, cert_file or key_file is not a usable PEM file: {error}") from None
    return context
