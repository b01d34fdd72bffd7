"""The flags of the commands that work on a data directory."""

import functools
import signal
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
        signals = _interrupt_on_signals()
        try:
            command(settings=load_settings(config, {"data_dir": data_dir}), **given)
        except BaseException:
            # DuckDB turns the interruption into an error of its own.
            if signals:
                raise SystemExit(128 + signals[0]) from None
            raise

    return with_settings


def _interrupt_on_signals() -> list[int]:
    """So that temporary files are removed. The list gets each signal, and only the first one interrupts."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    return received
