"""Answers about users' jobs, from what the site's snapshots and each source's ingest say.

The query service asks the ingests over NATS. A command that reads the sources itself calls them directly.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from datetime import datetime

from gputally.availability import SourceSnapshot
from gputally.errors import InputError, NotFoundError, UnreachableError
from gputally.fit import FitAnswer, JobShape
from gputally.jobs import JobFile
from gputally_core.fit import merging
from gputally_core.fit.matching import Wanted
from gputally_core.views import suggestions
from gputally_core.views.site import Site
from gputally_core.wording import listed
from gputally_schedulers.judging import Ingests, JobQuestion, Judgement
from gputally_schedulers.table import SCHEDULERS, traits_of

_MOST_SUGGESTIONS = 3


def scheduler_of(text: str) -> str:
    """Whose job file this is. The first sign counts, since one file may quote another."""
    signs = {name: re.search(each.job_file, text, re.MULTILINE) for name, each in SCHEDULERS.items()}
    if starts := {name: sign.start() for name, sign in signs.items() if sign}:
        return min(starts, key=starts.__getitem__)
    titles = " or ".join(each.traits.title for each in SCHEDULERS.values())
    raise InputError(f"this is not a job file for {titles}")


class JobAnswers:
    def __init__(self, site: Site, ingests: Ingests, clock: Callable[[], datetime]) -> None:
        self._site = site
        self._ingests = ingests
        self._clock = clock

    async def fit(
        self, shape: JobShape, *, source: str | None, limit: int, copies: int = 1, namespace: str | None = None
    ) -> FitAnswer:
        """A job that flags describe."""
        sources = self._site.chosen(source)
        if namespace and not (sources := [each for each in sources if traits_of(each.type).namespaces]):
            raise InputError("`namespace` was given, but no source here has namespaces")
        if (copies == 1 and not namespace) or not sources:
            answer = self._site.fit(self._clock(), shape, source=source, limit=limit)
        else:
            each = await asyncio.gather(*(self._fit_in(s, shape, copies, namespace, limit) for s in sources))
            answer = merging.merged({s.source: one for s, one in zip(sources, each, strict=True)}, limit)
            answer = answer.model_copy(update={"job": self._described(shape, copies, namespace)})
        return await self._completed(answer, shape, copies, sources, namespace)

    async def fit_file(self, file: JobFile) -> FitAnswer:
        text = "\n".join(re.split(r"\r+\n|\r|\n", file.text.removeprefix("\ufeff")))
        source_type = scheduler_of(text)
        sources = [each for each in self._site.chosen(file.source) if each.type == source_type]
        if not sources:
            among = f"{file.source} is not" if file.source else "no source here is"
            raise InputError(f"this job file is for {traits_of(source_type).title}, and {among} of that type")
        question = JobQuestion(text=text, namespace=file.namespace, user=file.user, limit=file.limit)
        each = await asyncio.gather(*(self._judge(source, question) for source in sources))
        return await self._merged(dict(zip((s.source for s in sources), each, strict=True)), file.limit)

    async def why(self, job: str, *, source: str | None, limit: int = 100) -> FitAnswer:
        async def ask(snapshot: SourceSnapshot) -> Judgement | NotFoundError:
            try:
                return await self._judge(snapshot, JobQuestion(waiting=job, limit=limit))
            except NotFoundError as error:
                return error

        sources = self._site.chosen(source)
        said = dict(zip((s.source for s in sources), await asyncio.gather(*map(ask, sources)), strict=True))
        judged = {name: each for name, each in said.items() if isinstance(each, Judgement)}
        if not judged:
            only = next(iter(said.values())) if len(said) == 1 else None
            raise NotFoundError(str(only or f"no source has a waiting job named {job!r}; `gputally jobs` lists them"))
        having = {name: each for name, each in judged.items() if each.answer.job}
        if len(having) > 1:
            raise InputError(f"{listed(sorted(having), 10)} each have a job named {job!r}; choose one with `source`")
        return await self._merged(having or judged, limit, waits_already=True)

    async def _judge(self, source: SourceSnapshot, question: JobQuestion) -> Judgement:
        try:
            if not source.holds_at(self._clock()):
                raise UnreachableError("it is stale")
            return await self._ingests.judge(source.source, question)
        except UnreachableError as error:
            return Judgement(answer=merging.cannot_tell(f"{source.source} could not be asked: {error}"))

    async def _fit_in(
        self, source: SourceSnapshot, shape: JobShape, copies: int, namespace: str | None, limit: int
    ) -> FitAnswer:
        admitted = None
        if namespace:
            admitted = await self._judge(source, JobQuestion(shape=shape, copies=copies, namespace=namespace))
            shape = admitted.shape or shape
        answer = merging.for_copies(self._site.fit(self._clock(), shape, source=source.source, limit=limit), copies)
        return merging.within_admission(answer, admitted.answer) if admitted else answer

    async def _merged(self, judged: Mapping[str, Judgement], limit: int, *, waits_already: bool = False) -> FitAnswer:
        answers = {source: each.answer for source, each in judged.items()}
        answer, order = merging.merged(answers, limit), merging.best_first(answers)
        sources = [self._site.sources[source] for source in order]
        best = next((judged[source] for source in order if judged[source].shape), judged[order[0]])
        answer = await self._completed(answer, best.shape, best.copies, sources, only_elsewhere=True)
        if waits_already and answer.ahead:
            return answer.model_copy(update={"ahead": max(0, answer.ahead - best.copies)})
        return answer

    async def _completed(
        self,
        answer: FitAnswer,
        shape: JobShape | None,
        copies: int,
        sources: list[SourceSnapshot],
        namespace: str | None = None,
        *,
        only_elsewhere: bool = False,
    ) -> FitAnswer:
        """Adds what only the whole site knows. A file's changes are its judge's to suggest: hence `only_elsewhere`."""
        now, found = self._clock(), list(answer.suggestions)
        if shape and answer.verdict == "no":
            others = [each for each in self._site.chosen(None) if each not in sources]
            nearby = [] if only_elsewhere else suggestions.nearby(self._site, shape, copies, sources)
            for choices in (*nearby, suggestions.elsewhere(shape, copies, others)):
                for choice in choices if len(found) < _MOST_SUGGESTIONS else ():
                    source = self._site.sources[choice.source]
                    within = namespace if traits_of(source.type).namespaces else None
                    if (await self._fit_in(source, choice.shape, choice.copies, within, 0)).verdict == "yes":
                        found.append(choice.suggestion(self._site.catalogue))
                        break
        return answer.model_copy(
            update={
                "suggestions": found[:_MOST_SUGGESTIONS],
                "ahead": self._site.jobs_ahead(now, shape, sources) if shape else None,
                **self._site.validity(now, sources),
            }
        )

    def _described(self, shape: JobShape, copies: int, namespace: str | None) -> str:
        job = merging.copies_of(Wanted.of(shape, self._site.catalogue).full_description, copies)
        return f"{job}, in namespace {namespace}" if namespace else job
