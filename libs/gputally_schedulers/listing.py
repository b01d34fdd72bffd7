"""The list of jobs. Node snapshots say who holds GPUs, and each source's ingest says who waits."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from heapq import nsmallest
from operator import itemgetter

from gputally.demand import WaitingJob
from gputally.errors import UnreachableError
from gputally.jobs import Job, JobFilter, JobPage
from gputally_core.catalogue.models import Catalogue
from gputally_core.views.jobs import JobList, name_of
from gputally_core.views.site import Position, Site, cursor_at, position_in
from gputally_schedulers.judging import Ingests, Pace, WaitingList

_WAITING, _RUNNING = "0", "1"


async def waiting_page(source: str, jobs: Iterable[WaitingJob], wanted: JobFilter, catalogue: Catalogue) -> WaitingList:
    """An ingest's part. It has one row more than the limit where there are more."""
    shown, pace, found = JobList(source, wanted, catalogue), Pace(), []
    for job in list(jobs):
        if shown.shows_waiting(job):
            found.append((f"{name_of(job)}\0{job.id}", job))
        await pace.pause()
    page = nsmallest(wanted.limit + 1, (each for each in found if each[0] > (wanted.after or "")), key=itemgetter(0))
    return WaitingList(jobs={key: shown.waiting_row(job) for key, job in page}, total=len(found))


async def job_page(site: Site, ingests: Ingests, now: datetime, wanted: JobFilter) -> JobPage:
    after = (*position_in(wanted.after), "", "", "")[:3] if wanted.after else ("", "", "")
    sources = [snapshot.source for snapshot in site.chosen(wanted.source)]
    unknown = {source for source in sources if site.known_nodes(now, source) is None}
    rows: list[tuple[Position, Callable[[], Job] | Job]] = []

    async def add_waiting(source: str) -> int:
        start = after[2] if after[:2] == (_WAITING, source) else None
        try:
            page = await ingests.waiting(source, wanted.model_copy(update={"after": start}))
        except UnreachableError:
            unknown.add(source)
            return 0
        rows.extend(((_WAITING, source, key), job) for key, job in page.jobs.items())
        return page.total

    total = 0
    if wanted.state in (None, "waiting"):
        total = sum(await asyncio.gather(*(add_waiting(source) for source in sources if source not in unknown)))
        unknown.update(site.demand(now, source=wanted.source).unknown_sources)
    for source in sources if wanted.state != "waiting" else ():
        shown = JobList(source, wanted, site.catalogue)
        running = shown.running(site.known_nodes(now, source) or ())
        rows += [((_RUNNING, source, name), partial(shown.running_row, name, held)) for name, held in running.items()]
        total += len(running)
    page = nsmallest(wanted.limit + 1, (row for row in rows if row[0] > after), key=itemgetter(0))
    return JobPage(
        as_of=now,
        jobs=[row if isinstance(row, Job) else row() for _, row in page[: wanted.limit]],
        total=total,
        next=cursor_at(page[-2][0]) if len(page) > wanted.limit else None,
        unknown_sources=sorted(unknown),
        unmeasured_sources=[s for s in sources if wanted.state == "idle" and not site.sources[s].measured],
    )
