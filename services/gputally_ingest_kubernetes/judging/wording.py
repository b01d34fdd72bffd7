"""Amounts of a resource in words, and what a mistyped name was meant to be."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nlargest
from itertools import pairwise

from gputally import quantities
from gputally_core.wording import size

_MOST_COMPARED = 40


def nearest(name: str, known: Iterable[str]) -> str | None:
    """What was probably meant: a longer spelling, or one that differs by a slip."""
    name, spellings = name[:100].lower(), {each.lower(): each for each in known}
    word = re.compile(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])")
    if longer := [each for each in spellings if name and name in each and word.search(each)]:
        return spellings[min(longer, key=lambda each: (len(each), each))]
    same_start = [each for each in spellings if each[:2] == name[:2]] if len(spellings) > 500 else list(spellings)
    pairs = set(pairwise(name))
    likely = nlargest(_MOST_COMPARED, sorted(same_start)[:500], key=lambda each: len(pairs & set(pairwise(each))))
    close = get_close_matches(name, likely, n=1, cutoff=0.75)
    return spellings[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message, which may be empty."""
    return f"; did you mean {near}?" if (near := nearest(name, known)) else ""


def amount_of(resource: str, amount: int) -> str:
    """ "4 CPU", "16 GiB of memory", "2 nvidia.com/gpu"."""
    if resource == "cpu":
        return f"{amount / 1000:g} CPU"
    if resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{size(amount) if amount else 'none'} of {resource}"
    return f"{amount:,} {resource}"


def figure(resource: str, amount: int) -> str:
    """The amount alone."""
    return amount_of(resource, amount).removesuffix(f" {resource}").removesuffix(" of").removesuffix(" CPU")


def quantity(resource: str, amount: int) -> str:
    return quantities.cpu_text(amount) if resource == "cpu" else str(amount)
