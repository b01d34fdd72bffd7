"""Stands in for the ingest services, where a command has read the sources itself."""

import asyncio
from collections.abc import Mapping
from datetime import datetime

from gputally.demand import WaitingJob
from gputally.errors import UnreachableError
from gputally.inventory import Observation
from gputally.jobs import JobFilter, JobPage
from gputally_core.views import privacy
from gputally_core.views.jobs import name_of
from gputally_core.views.site import Site
from gputally_schedulers.answers import JobAnswers
from gputally_schedulers.judging import JobQuestion, Judgement, OpenSource, WaitingList
from gputally_schedulers.listing import job_page, waiting_page


class LocalJobs:
    run = staticmethod(asyncio.run)

    def __init__(
        self, site: Site, read: Mapping[str, Observation | OpenSource], now: datetime, *, hide_names: bool
    ) -> None:
        self.answers = JobAnswers(site, self, lambda: now)
        self._site, self._read, self._now, self._hide_names = site, read, now, hide_names

    def page(self, wanted: JobFilter) -> JobPage:
        return self.run(job_page(self._site, self, self._now, wanted))

    async def judge(self, source: str, question: JobQuestion) -> Judgement:
        if not isinstance(read := self._read[source], OpenSource):
            raise UnreachableError("its quotas and queues were not read")
        names = {privacy.hidden_id(job.id): name_of(job) for job in self._waiting(source) if self._hide_names}
        name = names.get(question.waiting or "", question.waiting)
        return await read.judge.judge(question.model_copy(update={"waiting": name}))

    async def waiting(self, source: str, wanted: JobFilter) -> WaitingList:
        jobs = self._waiting(source)
        shown = map(privacy.hide_in_job, jobs) if self._hide_names else jobs
        return await waiting_page(source, shown, wanted, self._site.catalogue)

    def _waiting(self, source: str) -> list[WaitingJob]:
        read = self._read[source]
        return (read if isinstance(read, Observation) else read.observation).waiting
