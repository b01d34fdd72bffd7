"""CSV that a spreadsheet opens as data, and that a terminal shows as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from gputally_core.wording import printable

# In much of Europe a spreadsheet starts a new cell at each semicolon.
FORMULA = re.compile('(^|;)([\\s"]*[=+\\-@\uff1d\uff0b\uff0d\uff20])')
"""What a spreadsheet would run. An apostrophe between the two groups keeps it text."""


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    plain, quoted = csv.writer(text), csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = [_as_text(cell) if isinstance(cell, str) else cell for cell in row]
        (quoted if any(isinstance(cell, str) and ";" in cell for cell in cells) else plain).writerow(cells)
    return text.getvalue()


@lru_cache(maxsize=4096)
def _as_text(cell: str) -> str:
    return FORMULA.sub(r"\1'\2", printable(cell))
