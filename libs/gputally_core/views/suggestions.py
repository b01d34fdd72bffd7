"""Jobs that are near to one that cannot start. They are only candidates: each must be checked like any other job."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from gputally.availability import Group, SourceSnapshot
from gputally.fit import JobShape, Suggestion
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.matching import Wanted
from gputally_core.fit.merging import copies_of
from gputally_core.views.site import Site

_MOST_TRIES = 6


class Choice(NamedTuple):
    change: str
    source: str
    shape: JobShape
    copies: int

    def suggestion(self, catalogue: Catalogue) -> Suggestion:
        job = copies_of(Wanted.of(self.shape, catalogue).description, self.copies)
        message = f"{self.change}: {job} would start now in {self.source}"
        return Suggestion(message=message, source=self.source, shape=self.shape, copies=self.copies)


def nearby(site: Site, shape: JobShape, copies: int, sources: list[SourceSnapshot]) -> list[Iterator[Choice]]:
    """For each sort of change, the choices to try, nearest first."""
    wanted = Wanted.of(shape, site.catalogue)
    models = {option.model for option in wanted.options}
    free = [group for source in sources for group in source.groups if group.free and group.kind == wanted.kind]
    same = [group for group in free if models & {None, group.model}]
    other = sorted((g for g in free if not models & {None, g.model}), key=lambda group: -(group.memory_gb or 0))
    sorts = (_fewer_copies(shape, copies, same), _fewer_gpus(shape, copies, same), _other_model(shape, copies, other))
    return [islice(choices, _MOST_TRIES) for choices in sorts]


def elsewhere(shape: JobShape, copies: int, sources: list[SourceSnapshot]) -> Iterator[Choice]:
    portable = shape.model_copy(update={"resource": None, "toleration": []})
    able = (source for source in sources if sum(group.free for group in source.groups) >= shape.gpus * copies)
    return islice((Choice("Use another source", source.source, portable, copies) for source in able), _MOST_TRIES)


def _fewer_copies(shape: JobShape, copies: int, groups: list[Group]) -> Iterator[Choice]:
    for count, source in _downwards({g.source: min(copies - 1, g.free // shape.gpus) for g in _by_free(groups)}):
        yield Choice("Ask for fewer copies", source, shape, count)


def _fewer_gpus(shape: JobShape, copies: int, groups: list[Group]) -> Iterator[Choice]:
    ordered = sorted(groups, key=lambda group: group.largest_free_block)
    for count, source in _downwards({g.source: min(shape.gpus - 1, g.largest_free_block) for g in ordered}):
        yield Choice("Ask for fewer GPUs", source, shape.model_copy(update={"gpus": count}), copies)


def _other_model(shape: JobShape, copies: int, groups: list[Group]) -> Iterator[Choice]:
    for source, model in dict.fromkeys((g.source, g.model) for g in groups if g.largest_free_block >= shape.gpus):
        yield Choice("Use another model", source, shape.model_copy(update={"model": model}), copies)


def _by_free(groups: list[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: group.free)


def _downwards(most: dict[str, int]) -> list[tuple[int, str]]:
    """Each source's most, half of that, and one."""
    return sorted(
        {(n, source) for source, top in most.items() for n in (top, top // 2, min(top, 1)) if n}, reverse=True
    )
