import math
import time

import click

from gputally.errors import InputError, UnreachableError
from gputally.fit import FitAnswer, JobShape
from gputally_cli.options.flags import as_flags
from gputally_cli.options.shape import shape_options
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.terminal import say, say_json, say_table, say_wrapped, styled, warn
from gputally_cli.reading import open_reader
from gputally_core.wording import counted
from gputally_runtime.settings import Settings

_EXIT_CODES = {"yes": 0, "no": 1, "unknown": 3}
_SHOWN = 10
# Asking the query service is cheap. Without one, every look lists a whole cluster.
_SECONDS_BETWEEN_ASKS, _SECONDS_BETWEEN_READINGS = 1, 5


@click.command("fit")
@source_options
@shape_options
@click.option("--wait", is_flag=True, help="Block until the job fits.")
@click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="With --wait: give up after this long."
)
@click.option(
    "--limit", type=click.IntRange(1, 1000), metavar="N", help="List this many nodes.  [default: 10; JSON 100]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as /v1/fit does.")
def command(
    sources: SourceFlags, shape: JobShape, wait: bool, timeout: float | None, limit: int | None, as_json: bool
) -> int:
    """Say whether and where a job can start now, within one node or slot.

    Exits 0 if it can, 1 if it cannot, and 3 if that cannot be told.
    """
    settings = sources.settings()
    if timeout is not None and not wait:
        raise InputError("--timeout goes with --wait")
    if wait and any("-" in spec.files for spec in settings.sources):
        raise InputError("--wait cannot read standard input again; give a file or a live source")
    limit = limit or (100 if as_json else _SHOWN)
    answer = open_reader(sources, settings).fit(shape, source=sources.source, limit=limit)
    if wait and not answer.placements:
        warn(f"waiting: {as_flags(answer.why_not[0].message)}")
        answer = _wait(sources, settings, shape, limit, answer, math.inf if timeout is None else timeout)
    if as_json:
        say_json(answer)
    else:
        _say_answer(answer)
    return _EXIT_CODES[answer.verdict]


def _wait(
    sources: SourceFlags, settings: Settings, shape: JobShape, limit: int, answer: FitAnswer, timeout: float
) -> FitAnswer:
    deadline = time.monotonic() + timeout
    pause = _SECONDS_BETWEEN_ASKS if settings.url else _SECONDS_BETWEEN_READINGS
    outage: UnreachableError | None = None
    while not answer.placements and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        try:
            answer, outage = open_reader(sources, settings).fit(shape, source=sources.source, limit=limit), None
        except UnreachableError as error:
            if outage is None:
                warn(f"still waiting: {error}")
            outage = error
    if outage:
        raise outage
    return answer


def _say_answer(answer: FitAnswer) -> None:
    if answer.simulated:
        say(styled("Simulated site: none of these GPUs is real.", fg="magenta"))
    if answer.verdict == "yes":
        copies = "1 copy" if answer.placements == 1 else f"{answer.placements:,} copies"
        say(styled("Yes", bold=True, fg="green"), f": {copies} of this job can start now.")
    elif answer.verdict == "no":
        say(styled("No", bold=True, fg="red"), ": this job cannot start now.")
    else:
        say(
            styled("Cannot tell", bold=True, fg="yellow"),
            ": this job may fit, but not enough is known about some nodes.",
        )
    if answer.job:
        say_wrapped("Job: ", answer.job)
    evicting = answer.placements_by_eviction > answer.placements
    if evicting:
        say(f"{answer.placements_by_eviction:,} could start if backfill jobs were evicted.")
    if answer.nodes:
        say()
        headings = ["SOURCE", "NODE", "GPUS", "COPIES", "WITH EVICTION"][: 4 + evicting]
        rows = [
            [n.source, n.node, ", ".join(n.models), str(n.placements), str(n.placements_by_eviction)][: 4 + evicting]
            for n in answer.nodes
        ]
        say_table(headings, rows, numeric=(3, 4))
        if more := answer.total_nodes - len(answer.nodes):
            say(styled(f"and {counted(more, 'more node')}; the best fit comes first", dim=True))
    if answer.why_not and not answer.placements:
        say()
        say("Why not:")
        for reason in answer.why_not:
            say_wrapped("  - ", f"{as_flags(reason.message)}.")
    say()
    for caveat in answer.caveats:
        say_wrapped("", f"{caveat}.", dim=True)
