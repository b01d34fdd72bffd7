"""Set arithmetic on half-open spans of time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

Span = tuple[int, int]


def joined(spans: Iterable[Span], within: int = 0) -> list[Span]:
    """In order, with those that touch, or lie `within` so much of each other, made one."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1] + within:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def overlap(spans: Iterable[Span], others: list[Span]) -> Iterator[Span]:
    """`others` are in order and apart, here and in `without`."""
    for start, end in spans:
        for position in range(bisect_right(others, start, key=lambda span: span[1]), len(others)):
            first, last = others[position]
            if first >= end:
                break
            if max(start, first) < min(end, last):
                yield max(start, first), min(end, last)


def without(spans: Iterable[Span], others: list[Span]) -> Iterator[Span]:
    for start, end in spans:
        for first, last in overlap([(start, end)], others):
            if start < first:
                yield start, first
            start = last
        if start < end:
            yield start, end


def length(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)
