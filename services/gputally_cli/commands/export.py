"""`gputally export`."""

from pathlib import Path
from typing import Literal

import click

from gputally.base import utc_now
from gputally.errors import InputError
from gputally.periods import micros, parse_time, zone_named
from gputally_cli.options.data import data_options
from gputally_cli.output.terminal import say_table
from gputally_runtime.settings import Settings


@click.command("export")
@click.argument("directory", type=click.Path(path_type=Path, readable=False))
@click.option("--format", "file_format", type=click.Choice(["parquet", "csv"]), default="parquet", show_default=True)
@click.option("--start", default="1970-01-01", metavar="TIME", help="A time, a date, a month, or a time ago (7d).")
@click.option("--end", default="8999-01-01", metavar="TIME", help="The end of the period, which is not part of it.")
@click.option("--source", metavar="NAME", help="Only this source.")
@data_options
def command(
    settings: Settings,
    directory: Path,
    file_format: Literal["parquet", "csv"],
    start: str,
    end: str,
    source: str | None,
) -> None:
    """Write the intervals and rollups into DIRECTORY, a file for each table. Accounting may be running."""
    from gputally_accounting.history.export import Selection, export

    zone, now = zone_named(settings.history.timezone), utc_now()
    first, last = parse_time("--start", start, zone, now), parse_time("--end", end, zone, now)
    if first >= last:
        raise InputError("--start must be before --end")
    written = export(settings, directory, file_format, Selection(micros(first), micros(last), source))
    say_table(("FILE", "ROWS"), [(str(path), f"{rows:,}") for path, rows in written.items()], numeric=[1])
