"""`gputally fit`."""

import math
import time
from collections.abc import Callable

import click

from gputally.errors import InputError, UnreachableError
from gputally.fit import MOST_COPIES, FitAnswer, JobShape
from gputally_cli.options.flags import as_flags
from gputally_cli.options.job_file import read_job_file
from gputally_cli.options.shape import shape_options
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.fit_answer import EXIT_CODES, SHOWN_NODES, say_answer
from gputally_cli.output.terminal import say_json, warn
from gputally_cli.reading import open_reader

# Asking the query service is cheap. Without one, every look lists a whole cluster.
_SECONDS_BETWEEN_ASKS, _SECONDS_BETWEEN_READINGS = 1, 5


@click.command("fit")
@source_options
@click.option("--file", "-f", metavar="JOB", help="A manifest, submit file or batch script; - is standard input.")
@click.option("--user", metavar="USER", help="With --file: who would submit it.")
@click.option("--namespace", "-n", metavar="NAMESPACE", help="Also check this namespace's quota and limits.")
@shape_options
@click.option("--copies", type=click.IntRange(1, MOST_COPIES), metavar="N", help="This many must start at once.")
@click.option("--wait", is_flag=True, help="Block until all of the job fits.")
@click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="With --wait: give up after this long."
)
@click.option(
    "--limit", type=click.IntRange(1, 1000), metavar="N", help="List this many nodes.  [default: 10; JSON 100]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as /v1/fit does.")
def command(
    sources: SourceFlags,
    file: str | None,
    user: str | None,
    namespace: str | None,
    shape: JobShape,
    copies: int | None,
    wait: bool,
    timeout: float | None,
    limit: int | None,
    as_json: bool,
) -> int:
    """Say whether and where a job can start now, or why not. Give its file, or describe it with flags.

    Exits 0 if it can, 1 if it cannot, and 3 if too little is known.
    """
    if timeout is not None and not wait:
        raise InputError("--timeout goes with --wait")
    if file and (flags := sorted(shape.model_fields_set | ({"copies"} if copies else set()))):
        raise InputError(f"--file is judged as it is written, so leave out --{flags[0].replace('_', '-')}")
    if user and not file:
        raise InputError("--user goes with --file")
    if file == "-" and "-" in sources.files:
        raise InputError("standard input can hold the job or a dump, not both")
    job = read_job_file(file, namespace=namespace, user=user) if file else None
    settings = sources.settings()
    if wait and any("-" in spec.files for spec in settings.sources):
        raise InputError("--wait cannot read standard input again; give a file or a live source")
    shown = limit or (100 if as_json else SHOWN_NODES)

    def ask() -> FitAnswer:
        reader = open_reader(sources, settings, judging=bool(job or namespace))
        if job:
            return reader.fit_file(job.text, namespace=namespace, user=user, source=sources.source, limit=shown)
        return reader.fit(shape, source=sources.source, limit=shown, copies=copies or 1, namespace=namespace)

    answer = ask()
    if wait and answer.verdict != "yes":
        warn(f"waiting: {as_flags(answer.why_not[0].message) if answer.why_not else 'not enough is known'}")
        pause = _SECONDS_BETWEEN_ASKS if settings.url else _SECONDS_BETWEEN_READINGS
        answer = _wait(ask, answer, pause, math.inf if timeout is None else timeout)
    if as_json:
        say_json(answer)
    else:
        say_answer(answer, whole=bool(job or copies))
    return EXIT_CODES[answer.verdict]


def _wait(ask: Callable[[], FitAnswer], answer: FitAnswer, pause: float, timeout: float) -> FitAnswer:
    deadline = time.monotonic() + timeout
    outage: UnreachableError | None = None
    while answer.verdict != "yes" and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        try:
            answer, outage = ask(), None
        except UnreachableError as error:
            if outage is None:
                warn(f"still waiting: {error}")
            outage = error
    if outage:
        raise outage
    return answer
