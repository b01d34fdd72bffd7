"""`gputally report`."""

import json
from collections.abc import Mapping

import click

from gputally import HttpClient
from gputally.base import KINDS, TIERS
from gputally.cost import CostAnswer
from gputally.errors import InputError
from gputally.history import DIMENSIONS, MOST_ROWS, Usage
from gputally.report import Report
from gputally_cli.output.terminal import warn
from gputally_core.csv_text import csv_text
from gputally_query.reporting.cost import hours_of_each_kind
from gputally_query.reporting.summary import title, unrecorded
from gputally_query.reporting.text import as_text
from gputally_runtime.settings.loading import load_settings

_FORMATS = ("text", "json", "csv", "html", "focus")


@click.command("report")
@click.option("--url", metavar="URL", help="The query service; the one on this machine unless given.")
@click.option("--start", metavar="TIME", help="A time, a date, a month, or a time ago (7d). Default: all history.")
@click.option("--end", metavar="TIME", help="The end of the period, which is not part of it.")
@click.option("--timezone", metavar="ZONE", help="The zone of dates, days and months; the service's unless given.")
@click.option("--by", metavar="DIMENSIONS", help=f"A comma-separated choice of {', '.join(DIMENSIONS)}.")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="Text unless given. focus is FOCUS 1.2 cost data.")
@click.option("--project", metavar="NAME", help="A statement for this project: its hours and their cost.")
@click.option("--user", metavar="NAME", help="A statement for this user.")
@click.option("--source", metavar="NAME", help="Only this source.")
@click.option("--node", metavar="NAME", help="Only this node.")
@click.option("--model", metavar="MODEL", help="Only this model.")
@click.option("--kind", type=click.Choice(KINDS), help="Only this kind of unit.")
@click.option("--tier", type=click.Choice(TIERS), help="Only this tier.")
@click.option("--owner-class", metavar="NAME", help="Only machines of this owner class.")
@click.option("--top", type=click.IntRange(1, 1000), default=10, show_default=True, help="Entries in each list.")
@click.option("--email", multiple=True, metavar="ADDRESS", help="Send it through `history.smtp`, instead of printing.")
@click.option("--subject", metavar="TEXT", help="The subject of the e-mail.")
@click.option("--config", metavar="FILE", help="A YAML or TOML file of settings.")
def command(
    url: str | None,
    by: str | None,
    form: str | None,
    top: int,
    email: tuple[str, ...],
    subject: str | None,
    config: str | None,
    **asked: str | None,
) -> None:
    """Report how the GPUs were used over a period, in exact GPU-hours, and what they cost.

    CSV holds the hours by DIMENSIONS (tier and state unless given). Text, HTML and JSON hold every section too.
    """
    settings = load_settings(config, {"url": url})
    mailer = None
    if email:
        from gputally_cli.output.mail import Mailer

        mailer = Mailer(settings.history.smtp, email)
    timeout = 3 * settings.history.deadline_seconds + 30
    client = HttpClient(settings.query_url, settings.http.token_text, timeout=timeout)
    if form == "focus":
        if by is not None or mailer:
            raise InputError("--format focus writes a file with fixed columns, so leave out --by and --email")
        _write_focus(client, asked)
        return
    usage = report = None
    if by is not None or form in ("json", "csv"):
        usage = client.read(Usage, "/v1/usage", {**asked, "by": by, "limit": MOST_ROWS})
        asked |= {"start": usage.start.isoformat(), "end": usage.end.isoformat()}
    if form != "csv" or mailer:
        report = client.read(Report, "/v1/report", {**asked, "top": top})
    for note in dict.fromkeys(note for answer in (usage, report) if answer for note in answer.notes):
        warn(note)

    if usage and form == "csv":
        if usage.simulated:
            warn("these hours are simulated")
        if gap := unrecorded(usage.recorded):
            warn(gap)
        _write(_as_csv(usage))
    elif usage and report and form == "json":
        _write(json.dumps(_as_json(usage, report), indent=2) + "\n")
    elif report and form == "html":
        _write(_as_page(report, usage))
    elif report and (form or not mailer):
        _write(as_text(report, usage))
    if report and mailer:
        shown = usage if by is not None else None
        mailer.send(subject or title(report), as_text(report, shown), _as_page(report, shown))
        warn(f"sent to {', '.join(address.addr_spec for address in mailer.recipients)}")


def _write_focus(client: HttpClient, asked: Mapping[str, object]) -> None:
    costs = client.read(CostAnswer, "/v1/cost", asked)
    if not costs.currency:
        raise InputError("--format focus needs prices: give the query service the setting `prices.rates`")
    period = {"start": costs.start.isoformat(), "end": costs.end.isoformat()}
    text = client.get("/v1/cost", {**asked, **period, "format": "focus"})
    unpriced = hours_of_each_kind(costs.held.unpriced_hours)
    left_out = unpriced and f"The file leaves out {unpriced}, to which no rate applies."
    for note in filter(None, (*costs.notes, unrecorded(costs.recorded), left_out)):
        warn(note)
    click.echo(text, nl=False)


def _write(text: str) -> None:
    click.echo(text.encode(errors="replace"), nl=False)


def _as_page(report: Report, usage: Usage | None) -> str:
    from gputally_query.reporting.page import as_page

    return as_page(report, usage)


def _as_csv(usage: Usage) -> str:
    names = ["kind", *(name for name in usage.by if name != "kind"), "gpu_hours"]
    names += ["cost", "unpriced_hours"] if usage.currency else []
    rows = (row.model_dump(mode="json", include={*names}) for row in usage.rows)
    return csv_text([names, *([row[name] for name in names] for row in rows)])


def _as_json(usage: Usage, report: Report) -> Mapping[str, object]:
    return {
        **usage.model_dump(mode="json", exclude_unset=True),
        "complete": usage.complete and report.complete,
        "missing_sources": sorted({*usage.missing_sources, *report.missing_sources}),
        "notes": list(dict.fromkeys(usage.notes + report.notes)),
        **report.model_dump(mode="json", include={"sources", "filters", "recorded_by_source", "sections"}),
    }
