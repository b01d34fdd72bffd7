"""Long answers, written a few rows at a time and sent as the client takes them."""

import zlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from zoneinfo import ZoneInfo

import msgspec
from fastapi.responses import StreamingResponse

from gputally.history import Answer
from gputally_core.csv_text import csv_text

_ROWS_IN_A_PART = 1000
Cells = Sequence[object]


def csv_file(name: str, answer: Answer, rows: Iterable[Cells]) -> StreamingResponse:
    """CSV has no place for notes, so its name and a header say what JSON would."""
    marks = "-simulated" * answer.simulated + "-incomplete" * (not answer.complete)
    start, end = (moment.astimezone(ZoneInfo(answer.timezone)) for moment in (answer.start, answer.end))
    headers = {
        "Content-Disposition": f'attachment; filename="gputally-{name}-{start:%Y%m%d}-{end:%Y%m%d}{marks}.csv"',
        "Gputally-Complete": str(answer.complete).lower(),
    }
    return _streamed((csv_text(part).encode() for part in _parts(rows)), "text/csv", headers)


def json_with_rows(answer: Answer, names: list[str], rows: Iterable[Cells]) -> StreamingResponse:
    """The answer, with `rows` as its field of that name."""
    head = answer.model_dump_json(exclude={"rows"}).removesuffix("}") + ',"rows":['
    parts = (
        b"," * bool(number) + msgspec.json.encode([dict(zip(names, row, strict=True)) for row in part])[1:-1]
        for number, part in enumerate(_parts(rows))
    )
    return _streamed(chain([head.encode()], parts, [b"]}"]), "application/json", {})


def _parts(rows: Iterable[Cells]) -> Iterator[list[Cells]]:
    remaining = iter(rows)
    while part := list(islice(remaining, _ROWS_IN_A_PART)):
        yield part


def _streamed(parts: Iterable[bytes], media_type: str, headers: Mapping[str, str]) -> StreamingResponse:
    """All parts are written now and kept compressed, so that a slow client holds little memory and nobody's turn."""
    kept = [(len(part), zlib.compress(part, 1)) for part in parts]

    async def send() -> AsyncIterator[bytes]:
        for _, part in kept:
            yield zlib.decompress(part)

    length = {"Content-Length": str(sum(size for size, _ in kept))}
    return StreamingResponse(send(), media_type=media_type, headers={**headers, **length})
