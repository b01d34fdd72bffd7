"""Exact amounts of money, and rounding that keeps sums true."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from gputally.periods import HOUR

RATE_PLACES = 9
Exact = int
"""Microseconds times a rate in billionths. Whole numbers lose nothing, however many are added."""
_ONE = HOUR * int(10**RATE_PLACES)


def exact(amount: Decimal) -> Exact:
    return int(amount.scaleb(RATE_PLACES)) * HOUR


def total(amounts: Iterable[Exact | None]) -> Exact | None:
    """None stands for hours with no rate, which are not free."""
    priced = [amount for amount in amounts if amount is not None]
    return sum(priced) if priced else None


def rounded(amount: Exact | None, places: int) -> Decimal | None:
    return rounded_parts([amount], places)[0]


def rounded_parts(amounts: Sequence[Exact | None], places: int) -> list[Decimal | None]:
    """Rounds each up or down, so that they add up to their rounded total. The largest remainders go up."""
    step = _ONE // 10**places
    steps = [(amount or 0) // step for amount in amounts]
    missing = ((total(amounts) or 0) + step // 2) // step - sum(steps)
    for position in sorted(range(len(amounts)), key=lambda at: -((amounts[at] or 0) % step))[:missing]:
        steps[position] += 1
    return [None if amount is None else Decimal(n).scaleb(-places) for amount, n in zip(amounts, steps, strict=True)]
