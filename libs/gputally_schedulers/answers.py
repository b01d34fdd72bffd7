"""Answers about users' jobs, from what the site's snapshots and each source's ingest say.

The query service asks the ingests over NATS. A command that reads the sources itself calls them directly.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from functools import partial

from gputally.availability import SourceSnapshot
from gputally.errors import InputError, NotFoundError, UnreachableError
from gputally.fit import FitAnswer, JobShape
from gputally.jobs import JobFile, JobFilter
from gputally_core.fit import merging
from gputally_core.fit.broken_cards import without_broken
from gputally_core.fit.matching import Wanted
from gputally_core.views import suggestions
from gputally_core.views.jobs import JobList
from gputally_core.views.site import Site
from gputally_core.views.waits import ENDS_BY_WAITING, Likeness, PastWaits
from gputally_core.wording import listed
from gputally_schedulers.judging import Ingests, JobQuestion, Judgement
from gputally_schedulers.table import SCHEDULERS, traits_of
from gputally_schedulers.verdicts import MOST_SUGGESTIONS

_MOST_NODES = 1000
_Starts = Callable[[suggestions.Choice], Awaitable[bool]]


def scheduler_of(text: str) -> str:
    """Whose job file this is. The first sign counts, since one file may quote another."""
    signs = {name: re.search(each.job_file, text, re.MULTILINE) for name, each in SCHEDULERS.items()}
    if starts := {name: sign.start() for name, sign in signs.items() if sign}:
        return min(starts, key=starts.__getitem__)
    *others, last = (each.traits.title for each in SCHEDULERS.values())
    raise InputError(f"this is not a job file for {', '.join(others)} or {last}")


class JobAnswers:
    def __init__(
        self,
        site: Site,
        ingests: Ingests,
        clock: Callable[[], datetime],
        waits: Callable[[], Awaitable[PastWaits]] | None = None,
    ) -> None:
        """Without `waits`, as where there is no history, answers have no estimate."""
        self._waits = waits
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
        nearby = suggestions.nearby(self._site, shape, copies, sources) if answer.verdict == "no" else []
        answer = await self._completed(
            answer, shape, copies, sources, nearby, partial(self._starts, namespace=namespace)
        )
        return await self._with_wait(answer, shape, sources)

    async def fit_file(self, file: JobFile) -> FitAnswer:
        text = "\n".join(re.split(r"\r+\n|\r|\n", file.text.removeprefix("\ufeff")))
        source_type = scheduler_of(text)
        sources = [each for each in self._site.chosen(file.source) if each.type == source_type]
        if not sources:
            among = f"{file.source} is not" if file.source else "no source here is"
            raise InputError(f"this job file is for {traits_of(source_type).title}, and {among} of that type")
        question = JobQuestion(text=text, namespace=file.namespace, user=file.user, limit=file.limit)
        each = await asyncio.gather(*(self._judge(source, question) for source in sources))

        async def starts(choice: suggestions.Choice) -> bool:
            if (other := self._site.sources[choice.source]).type == source_type:
                return (await self._judge(other, question)).answer.verdict == "yes"
            return await self._starts(choice)

        return await self._merged(dict(zip((s.source for s in sources), each, strict=True)), file.limit, starts)

    async def why(self, job: str, *, source: str | None, limit: int = 100) -> FitAnswer:
        async def ask(snapshot: SourceSnapshot) -> Judgement | NotFoundError:
            try:
                return await self._judge(snapshot, JobQuestion(waiting=job, limit=limit))
            except NotFoundError as error:
                return error

        if not job:
            raise InputError("give the name of a waiting job; `gputally jobs` lists them")
        sources = self._site.chosen(source)
        said = dict(zip((s.source for s in sources), await asyncio.gather(*map(ask, sources)), strict=True))
        judged = {name: each for name, each in said.items() if isinstance(each, Judgement)}
        if not judged:
            raise self._not_waiting(job, sources, list(said.values()))
        having = {name: each for name, each in judged.items() if each.answer.job}
        if len(having) > 1:
            raise InputError(f"{listed(sorted(having), 10)} each have a job named {job!r}; choose one with `source`")
        namespace, slash, _ = job.partition("/")
        starts = partial(self._starts, namespace=namespace if slash else None)
        return await self._merged(having or judged, limit, starts, waits_already=True)

    async def _judge(self, source: SourceSnapshot, question: JobQuestion) -> Judgement:
        has_broken = question.text and any("gpu_fault" in group.reasons for group in source.groups)
        # Broken cards are looked for among the listed nodes, so a short list must not hide them.
        asked = question.model_copy(update={"limit": _MOST_NODES}) if has_broken else question
        try:
            if not source.holds_at(self._clock()):
                raise UnreachableError("it is stale")
            judged = await self._ingests.judge(source.source, asked)
        except UnreachableError as error:
            return Judgement(answer=merging.cannot_tell(f"{source.source} could not be asked: {error}"))
        if has_broken and judged.shape:
            nodes = self._site.known_nodes(self._clock(), source.source) or ()
            answer = without_broken(judged.answer, nodes, judged.shape.gpus, judged.copies)
            judged = judged.model_copy(update={"answer": answer})
        return judged.with_answer(nodes=judged.answer.nodes[: question.limit])

    async def _fit_in(
        self, source: SourceSnapshot, shape: JobShape, copies: int, namespace: str | None, limit: int
    ) -> FitAnswer:
        admitted = None
        if namespace:
            admitted = await self._judge(source, JobQuestion(shape=shape, copies=copies, namespace=namespace))
            shape = admitted.shape or shape
        answer = merging.for_copies(self._site.fit(self._clock(), shape, source=source.source, limit=limit), copies)
        return merging.within_admission(answer, admitted.answer) if admitted else answer

    async def _merged(
        self, judged: Mapping[str, Judgement], limit: int, starts_elsewhere: _Starts, *, waits_already: bool = False
    ) -> FitAnswer:
        """Changes to the job are its judge's to suggest, since only the judge can check them."""
        answers = {source: each.answer for source, each in judged.items()}
        answer, order = merging.merged(answers, limit), merging.best_first(answers)
        sources = [self._site.sources[source] for source in order]
        best = next((judged[source] for source in order if judged[source].shape), judged[order[0]])
        answer = await self._completed(answer, best.shape, best.copies, sources, [], starts_elsewhere)
        if best is judged[order[0]] and best.shape and not best.hopeless:
            answer = await self._with_wait(answer, best.shape, sources[:1])
        if waits_already and answer.ahead:
            return answer.model_copy(update={"ahead": max(0, answer.ahead - best.copies)})
        return answer

    async def _completed(
        self,
        answer: FitAnswer,
        shape: JobShape | None,
        copies: int,
        sources: list[SourceSnapshot],
        nearby: list[list[suggestions.Choices]],
        starts: _Starts,
    ) -> FitAnswer:
        """Adds what only the whole site knows."""
        now, found = self._clock(), list(answer.suggestions)
        if shape and answer.verdict == "no":
            others = [each for each in self._site.chosen(None) if each not in sources]
            for sort in (*nearby, suggestions.elsewhere(shape, copies, others)):
                if len(found) < MOST_SUGGESTIONS and (choice := await suggestions.nearest(sort, starts)):
                    found.append(choice.suggestion(self._site.catalogue))
        return answer.model_copy(
            update={
                "suggestions": found[:MOST_SUGGESTIONS],
                "ahead": self._site.jobs_ahead(now, shape, sources) if shape else None,
                **self._site.validity(now, sources),
            }
        )

    async def _with_wait(self, answer: FitAnswer, shape: JobShape, sources: list[SourceSnapshot]) -> FitAnswer:
        """From the source where such jobs wait least, among those that could ever run this one."""
        if not (
            self._waits and answer.verdict == "no" and answer.why_not and answer.why_not[0].reason in ENDS_BY_WAITING
        ):
            return answer
        past = await self._waits()
        estimates = [
            (estimate, source.source)
            for source in sources
            if (estimate := past.estimate(Likeness.of(source.source, shape, self._site.catalogue)))
            and self._site.could_ever_run(shape, source)
        ]
        if not estimates:
            return answer
        wait, name = min(estimates, key=lambda each: each[0].p50_seconds)
        if len(self._site.sources) > 1:
            wait = wait.model_copy(update={"message": f"In {name}: {wait.message}"})
        return answer.model_copy(update={"wait": wait})

    async def _starts(self, choice: suggestions.Choice, namespace: str | None = None) -> bool:
        source = self._site.sources[choice.source]
        within = namespace if traits_of(source.type).namespaces else None
        return (await self._fit_in(source, choice.shape, choice.copies, within, 0)).verdict == "yes"

    def _not_waiting(self, job: str, sources: list[SourceSnapshot], errors: list[object]) -> NotFoundError:
        if not sources:
            return NotFoundError(f"no source has reported yet, so the job {job!r} is not known")
        for source in sources:
            nodes = self._site.known_nodes(self._clock(), source.source) or ()
            if held := JobList(source.source, JobFilter(), self._site.catalogue).running(nodes).get(job):
                where = listed(sorted({node.node for node, _ in held}))
                return NotFoundError(f"{job} is not waiting: it holds GPUs on {where} in {source.source}")
        only = errors[0] if len(errors) == 1 else None
        return NotFoundError(str(only or f"no source has a waiting job named {job!r}; `gputally jobs` lists them"))

    def _described(self, shape: JobShape, copies: int, namespace: str | None) -> str:
        job = merging.copies_of(Wanted.of(shape, self._site.catalogue).full_description, copies)
        return f"{job}, in namespace {namespace}" if namespace else job
