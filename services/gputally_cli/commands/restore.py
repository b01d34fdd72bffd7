"""`gputally restore`."""

from pathlib import Path

import click

from gputally_cli.options.data import data_options
from gputally_cli.output.terminal import say
from gputally_runtime.settings import Settings


@click.command("restore")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@data_options
def command(settings: Settings, file: Path) -> None:
    """Check the backup FILE and put it in place, while accounting is stopped. The database that was there is kept."""
    from gputally_accounting.history.backups import restore

    kept = restore(settings.data_path, settings, file)
    say(f"Restored {file} into {settings.data_path}")
    if kept:
        say(f"The database that was there is now {kept}")
