"""`gputally why`."""

import click

from gputally_cli.options.flags import errors_as_flags
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.fit_answer import EXIT_CODES, SHOWN_NODES, say_answer
from gputally_cli.output.terminal import say_json
from gputally_cli.reading import open_reader


@click.command("why")
@click.argument("job")
@source_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as /v1/jobs/{source}/{job} does.")
def command(job: str, sources: SourceFlags, as_json: bool) -> int:
    """Say why a waiting job waits, and what to change.

    JOB is its name in `gputally jobs`: NAMESPACE/NAME of a pod or of what owns it, or a batch job's id.
    Exits 0 if nothing stops it now, 1 if something does, and 3 if too little is known.
    """
    with errors_as_flags():
        reader = open_reader(sources, judging=True)
        answer = reader.why(job.strip(), source=sources.source, limit=100 if as_json else SHOWN_NODES)
    if as_json:
        say_json(answer)
    else:
        say_answer(answer, submitted=True)
    return EXIT_CODES[answer.verdict]
