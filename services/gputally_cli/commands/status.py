import click

from gputally.base import KINDS, TIERS, Kind, Tier
from gputally.findings import SEVERITIES, Severity
from gputally_cli.options.shape import model_option
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.status_table import say_status
from gputally_cli.output.terminal import say_json
from gputally_cli.reading import exit_code, open_reader


@click.command("status")
@source_options
@model_option("Only this model, or these: A100,H100.")
@click.option("--kind", type=click.Choice(KINDS, case_sensitive=False), help="Only this kind of unit.")
@click.option("--tier", type=click.Choice(TIERS, case_sensitive=False), help="Only this tier.")
@click.option("--by-source", is_flag=True, help="A row for each model in each source.")
@click.option("--findings", "all_findings", is_flag=True, help="List more findings, with their remedies.")
@click.option("--check", is_flag=True, help="Exit 1 if a finding is an error or no source has reported, for cron.")
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    help="Like --check, for findings of this severity or worse.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as /v1/availability does.")
def command(
    sources: SourceFlags,
    model: str | None,
    kind: Kind | None,
    tier: Tier | None,
    by_source: bool,
    all_findings: bool,
    check: bool,
    fail_on: Severity | None,
    as_json: bool,
) -> int:
    """Show which GPUs are free now.

    FREE is how many one-GPU jobs an ordinary user could start at once, and MAX/NODE the most of those on one node.
    BACKFILL OK is how many free or reserved GPUs a backfill job could take.
    """
    reader = open_reader(sources)
    answer = reader.availability(source=sources.source, model=model, kind=kind, tier=tier)
    if as_json:
        say_json(answer)
    else:
        say_status(answer, reader.demand(source=sources.source), by_source=by_source, all_findings=all_findings)
    bad = SEVERITIES[: SEVERITIES.index(fail_on or "error") + 1]
    failing = not answer.sources or any(finding.severity in bad for finding in answer.findings)
    return exit_code(reader) or int(failing and (check or fail_on is not None))
