"""`gputally nats-config`."""

from pathlib import Path

import click

from gputally.errors import InputError
from gputally_stack import nats_config


@click.command()
@click.option("--write", "directory", type=Path, metavar="DIR", help="Write nats.conf and generated passwords there.")
@click.option("--anonymous", is_flag=True, help="With --write: subscribers need no credentials.")
def command(directory: Path | None, anonymous: bool) -> None:
    """Print the NATS accounts and users that the services need.

    Include the output in your own NATS server's configuration; it reads each password from a NATS_PASSWORD_…
    variable. With --write, passwords are generated instead, and those that DIR already holds are kept.
    """
    if directory is None:
        if anonymous:
            raise click.UsageError("--anonymous needs --write; in your own configuration, add no_auth_user: subscriber")
        click.echo(nats_config.accounts(), nl=False)
        return
    try:
        nats_config.write(directory, anonymous=anonymous)
    except OSError as error:
        raise InputError(f"cannot write in {directory}: {error.strerror}") from None
    click.echo(f"wrote {directory / nats_config.CONFIG_FILE}", err=True)
