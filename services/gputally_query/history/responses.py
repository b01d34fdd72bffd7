"""Long answers, written a few rows at a time and sent as the client takes them."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from zoneinfo import ZoneInfo

import msgspec
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from gputally.history import Answer
from gputally_core.csv_text import csv_text

_ROWS_IN_A_PART = 1000
Cells = Sequence[object]


class Written(Response):
    """All parts are written now and kept compressed, so that a slow client holds little memory and nobody's turn."""

    def __init__(self, parts: Iterable[bytes], media_type: str, headers: Mapping[str, str]) -> None:
        self._kept = [(len(part), zlib.compress(part, 1)) for part in parts]
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers({**headers, "Content-Length": str(sum(size for size, _ in self._kept))})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await StreamingResponse(self._parts(), headers=self.headers)(scope, receive, send)

    async def _parts(self) -> AsyncIterator[bytes]:
        for _, part in self._kept:
            yield zlib.decompress(part)
            # A client that reads quickly never makes the server wait, and would keep the event loop to itself.
            await asyncio.sleep(0)


def csv_file(name: str, answer: Answer, rows: Iterable[Cells]) -> Written:
    """CSV has no place for notes, so its name and a header say what JSON would."""
    marks = "-simulated" * answer.simulated + "-incomplete" * (not answer.complete)
    start, end = (moment.astimezone(ZoneInfo(answer.timezone)) for moment in (answer.start, answer.end))
    headers = {
        "Content-Disposition": f'attachment; filename="gputally-{name}-{start:%Y%m%d}-{end:%Y%m%d}{marks}.csv"',
        "Gputally-Complete": str(answer.complete).lower(),
    }
    return Written((csv_text(part).encode() for part in _parts(rows)), "text/csv", headers)


def json_with_rows(answer: Answer, names: list[str], rows: Iterable[Cells]) -> Written:
    """The answer, with `rows` as its field of that name."""
    head = answer.model_dump_json(exclude={"rows"}).removesuffix("}") + ',"rows":['
    parts = (
        b"," * bool(number) + msgspec.json.encode([dict(zip(names, row, strict=True)) for row in part])[1:-1]
        for number, part in enumerate(_parts(rows))
    )
    return Written(chain([head.encode()], parts, [b"]}"]), "application/json", {})


def _parts(rows: Iterable[Cells]) -> Iterator[list[Cells]]:
    remaining = iter(rows)
    while part := list(islice(remaining, _ROWS_IN_A_PART)):
        yield part
