"""`gputally backup`."""

from pathlib import Path

import click

from gputally_cli.options.data import data_options
from gputally_cli.output.terminal import say
from gputally_runtime.settings import Settings


@click.command("backup")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@data_options
def command(settings: Settings, file: Path) -> None:
    """Copy the database, as of one moment, to a new FILE. Accounting may be running."""
    from gputally_accounting.history.backups import back_up

    back_up(settings.data_path, settings, file)
    say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB)")
