"""The flags of the commands that work on a data directory."""

import functools
from collections.abc import Callable
from typing import Any

import click

from gputally_runtime.settings.loading import load_settings


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --data-dir and --config to a click command, which gets `settings`."""

    @click.option("--data-dir", metavar="DIR", help="Where the database is, as for `gputally run`.")
    @click.option("--config", metavar="FILE", help="A YAML or TOML file of settings.")
    @functools.wraps(command)
    def with_settings(data_dir: str | None, config: str | None, **given: Any) -> None:
        try:
            command(settings=load_settings(config, {"data_dir": data_dir}), **given)
        except RuntimeError as error:
            # This is how DuckDB passes on Ctrl-C.
            if str(error) == "Query interrupted":
                raise click.Abort from None
            raise

    return with_settings
