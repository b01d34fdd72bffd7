"""Jobs that are near to one that cannot start. They are only candidates: each must be checked like any other job."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from gputally.availability import SourceSnapshot
from gputally.base import UNKNOWN_MODEL
from gputally.fit import JobShape, Suggestion
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.matching import Wanted
from gputally_core.fit.merging import copies_of
from gputally_core.views.site import Site

_MOST_TRIES = 6
_VENDORS = {"nvidia.com": "nvidia", "amd.com": "amd"}


class Choice(NamedTuple):
    change: str
    source: str
    shape: JobShape
    copies: int

    def suggestion(self, catalogue: Catalogue) -> Suggestion:
        job = copies_of(Wanted.of(self.shape, catalogue).description, self.copies)
        message = f"{self.change}: {job} would start now in {self.source}"
        return Suggestion(message=message, source=self.source, shape=self.shape, copies=self.copies)


Choices = list[Choice]
"""In one source, from the smallest job to the largest. If one cannot start, no later one can."""


def nearby(site: Site, shape: JobShape, copies: int, sources: list[SourceSnapshot]) -> list[list[Choices]]:
    """For each sort of change, what to try, the most promising first."""
    wanted = Wanted.of(shape, site.catalogue)
    models = {option.model for option in wanted.options}
    fewer_copies, fewer_gpus, other = [], [], []
    for source in sources:
        free = [group for group in source.groups if group.free and group.kind == wanted.kind]
        same = [group for group in free if models & {None, group.model}]
        other += [group for group in free if group not in same and group.largest_free_block >= shape.gpus]
        most = min(copies - 1, sum(group.free // shape.gpus for group in same))
        fewer_copies.append([Choice("Ask for fewer copies", source.source, shape, n + 1) for n in range(most)])
        most = min(shape.gpus - 1, max((group.largest_free_block for group in same), default=0))
        smaller = (shape.model_copy(update={"gpus": n + 1}) for n in range(most))
        fewer_gpus.append([Choice("Ask for fewer GPUs", source.source, each, copies) for each in smaller])
    # A program is most likely to run unchanged on the same vendor's GPUs, and on those with the most memory.
    vendors = {group.vendor for source in sources for group in source.groups if group.model in models}
    other.sort(key=lambda group: (group.vendor not in vendors, -(group.memory_gb or 0)))
    other_model = [
        [Choice("Use another model", source, shape.model_copy(update={"model": model}), copies)]
        for source, model in dict.fromkeys((g.source, g.model) for g in other if g.model != UNKNOWN_MODEL)
    ]
    sorts = (fewer_copies, fewer_gpus, other_model)
    return [sorted(filter(None, sort), key=len, reverse=True)[:_MOST_TRIES] for sort in sorts]


def elsewhere(shape: JobShape, copies: int, sources: list[SourceSnapshot]) -> list[Choices]:
    vendor = shape.vendor or _VENDORS.get((shape.resource or "").partition("/")[0])
    portable = shape.model_copy(update={"resource": None, "vendor": vendor, "toleration": []})
    able = [source for source in sources if sum(group.free for group in source.groups) >= shape.gpus * copies]
    return [[Choice("Use another source", source.source, portable, copies)] for source in able[:_MOST_TRIES]]


async def nearest(sort: list[Choices], starts: Callable[[Choice], Awaitable[bool]]) -> Choice | None:
    """The largest choice that would start, by bisection."""
    best, passed = None, 0
    for choices in sort:
        failed = len(choices) + 1
        while passed + 1 < failed:
            middle = (passed + failed) // 2
            if await starts(choices[middle - 1]):
                best, passed = choices[middle - 1], middle
            else:
                failed = middle
    return best
