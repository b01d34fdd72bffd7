"""Draws `gputally jobs`."""

import shlex
from datetime import datetime

from gputally.jobs import Job, JobPage
from gputally_cli.output.terminal import Cell, say, say_table, styled, warn
from gputally_core.wording import duration, listed

_HEADINGS = ("SOURCE", "JOB", "STATE", "FOR", "USER", "PROJECT", "GPUS", "MODEL", "USE", "NODES")


def say_jobs(page: JobPage) -> None:
    if page.jobs:
        say_table(_HEADINGS, [_row(job, page.as_of) for job in page.jobs], numeric=(3, 6, 8))
    else:
        say("No job matches.")
    if waiting := next((job for job in page.jobs if job.state == "waiting"), None):
        say()
        say(styled(f"To learn why a job waits: gputally why {shlex.quote(waiting.job)}", dim=True))
    if page.unmeasured_sources:
        sources = listed(page.unmeasured_sources, 10)
        warn(f"nothing measures the use of GPUs in {sources}, so idle jobs there are not known; see docs/idle.md")
    if page.unknown_sources:
        warn(f"the list may lack jobs of {listed(page.unknown_sources, 10)}")


def _row(job: Job, now: datetime) -> list[Cell]:
    state = "idle" if job.idle_since else "backfill" if job.backfill and job.state == "running" else job.state
    since = job.idle_since or job.since
    return [
        job.source,
        job.job,
        styled(state, fg="yellow") if state in ("waiting", "idle") else state,
        duration(max(0, (now - since).total_seconds())) if since else "-",
        job.user or "-",
        job.project or "-",
        f"{job.gpus:,}",
        job.model or "any",
        "-" if job.utilisation is None else f"{job.utilisation:.0%}",
        listed(job.nodes, 2) or "-",
    ]
