"""What the query service asks of an accounting database, on `gputally.v1.history.<database>.…`.

Each answer is a table of keys and sums, so that those of several databases merge by addition. Times are microseconds.
"""

from typing import Any, Literal

import msgspec

EVERY_DATABASE = "all"
HELLO = "hello"
ASK = "ask"
"""Its reply is the first page of a `Reply`. While a page has the header `MORE`, its value asks `PAGE` for the next."""
PAGE = "page"
MORE = "Gputally-More"

Topic = Literal["state", "holder", "waiting", "finding"]
Row = list[Any]
Filters = dict[str, Any]
"""Columns and the value, or list of values, that they must have. Also `min_memory_gb`, and `search` in node names."""


class Hello(msgspec.Struct):
    database: str
    simulated: bool
    sources: list[str]
    starting: bool = False
    """It does not know yet how far behind its sources are."""
    catching_up: list[str] = []
    """Sources with events in the stream that it has not recorded yet."""


class Extent(msgspec.Struct, tag=True):
    """Rows: source, where its history starts, where it ends, and the end of its live record if it has one."""


class Sums(msgspec.Struct, tag=True):
    """Rows: the start of a bucket between two `edges`, the values of `by`, then the `measures`."""

    topic: Topic
    edges: list[int]
    by: list[str]
    measures: list[str]
    filters: Filters = {}


class Observed(msgspec.Struct, tag=True):
    """Rows: source, start, end, whether the queue was known, and whether the intervals are still kept."""

    start: int
    end: int


class Intervals(msgspec.Struct, tag=True):
    """Rows: start, end, events, then the `columns`."""

    topic: Topic
    start: int
    end: int
    columns: list[str]
    filters: Filters


class Stretches(msgspec.Struct, tag=True):
    """Rows: the start and end of each stretch in which some node had so many matching units free."""

    start: int
    end: int
    units: int
    filters: Filters
    project: str | None = None


Question = Extent | Sums | Observed | Intervals | Stretches


class Request(msgspec.Struct):
    """The questions are answered from one consistent view of the database."""

    questions: list[Question]
    now: int
    hide_names: bool = False


class Table(msgspec.Struct):
    rows: list[Row]
    thinned: bool = False
    """Part of the answer needed intervals that retention has deleted."""


class Reply(msgspec.Struct):
    tables: list[Table] = []
    refusal: Literal["bad_request", "unavailable"] | None = None
    message: str = ""
