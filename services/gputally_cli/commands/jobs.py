"""`gputally jobs`."""

import click

from gputally.jobs import LARGEST_JOB_PAGE, JobFilter, JobPage
from gputally.reader import Reader
from gputally_cli.options.flags import from_flags
from gputally_cli.options.shape import model_option
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.job_table import say_jobs
from gputally_cli.output.terminal import say_json
from gputally_cli.reading import exit_code, open_reader


@click.command("jobs")
@source_options
@click.option("--waiting", is_flag=True, help="Only jobs that wait.")
@click.option("--running", is_flag=True, help="Only jobs that hold GPUs.")
@click.option("--idle", is_flag=True, help="Only jobs that hold GPUs and do not use them.")
@click.option("--user", metavar="USER", help="Only this user's.")
@click.option("--project", metavar="PROJECT", help="Only this project's.")
@model_option("Only jobs that hold this model, or wait and would take it.")
@click.option("--search", metavar="WORDS", help="Search job names, users, projects, models and nodes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as /v1/jobs does, with every page.")
def command(sources: SourceFlags, as_json: bool, **flags: object) -> int:
    """List who holds GPUs and who waits. `gputally why JOB` explains a waiting job."""
    states = [state for state in ("waiting", "running", "idle") if flags[state]]
    if len(states) > 1:
        raise click.UsageError("give only one of --waiting, --running and --idle")
    given = {**flags, "state": next(iter(states), None), "source": sources.source, "limit": LARGEST_JOB_PAGE}
    reader = open_reader(sources)
    page = _every_page(reader, from_flags(JobFilter, given))
    if as_json:
        say_json(page)
    else:
        say_jobs(page)
    return exit_code(reader)


def _every_page(reader: Reader, wanted: JobFilter) -> JobPage:
    pages = [reader.jobs(**dict(wanted))]
    while after := pages[-1].next:
        pages.append(reader.jobs(**{**dict(wanted), "after": after}))
    jobs = [job for page in pages for job in page.jobs]
    unknown = sorted({source for page in pages for source in page.unknown_sources})
    return pages[0].model_copy(update={"jobs": jobs, "total": len(jobs), "next": None, "unknown_sources": unknown})
