"""`gputally import`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gputally.periods import seconds_in, zone_named
from gputally_cli.options.data import data_options
from gputally_cli.options.sources import checked_spec
from gputally_cli.output.terminal import say, warn
from gputally_core.wording import counted, duration, listed, printable
from gputally_runtime.settings import Settings


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--source", required=True, metavar="NAME", help="The pool's name. Use the same as for the live pool.")
@click.option("--timezone", metavar="ZONE", help="The zone of the timestamps: `history.timezone`, else this machine's.")
@click.option("--interval", metavar="TIME", help="The usual time between polls, such as 5m; detected unless given.")
@data_options
def command(
    settings: Settings, files: tuple[Path, ...], source: str, timezone: str | None, interval: str | None
) -> None:
    """Load sampled HTCondor history from Parquet or SQLite FILES, while accounting is stopped.

    It replaces an earlier import of the same period, and never what was observed live. Missed polls become `unknown`.
    """
    from gputally_accounting.history.importing import import_samples

    checked_spec(name=source, type="htcondor")
    if timezone is None and "timezone" in settings.history.model_fields_set:
        timezone = settings.history.timezone
    zone = None if timezone is None else zone_named(timezone)
    with _progress_bar() as progress:
        done = import_samples(
            settings.model_copy(update={"demo": False}),
            source,
            files,
            zone=zone,
            interval_seconds=seconds_in(interval) if interval else None,
            progress=progress,
        )
    for warning in done.warnings:
        warn(warning)
    say(
        f"Imported {counted(done.rows, 'row')} as {source}: ",
        f"{counted(done.gpus, 'GPU')} on {counted(done.machines, 'machine')}",
    )
    read_as = timezone or "this machine's time"
    say(f"  from {done.start:%Y-%m-%d %H:%M} to {done.end:%Y-%m-%d %H:%M} UTC (timestamps read as {read_as})")
    missed = f"{duration(done.missed_hours * 3600)} of missed polls are unknown" if done.missed_hours else "none missed"
    say(f"  {counted(done.polls, 'poll')}, every {listed(map(duration, done.usual_seconds))}; {missed}")


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Checking the files", total=1)
        yield lambda doing, done: bar.update(task, description=printable(doing), completed=done)


class _ProgressLines:
    """In a log, a line for each fifth of a long import."""

    def __init__(self) -> None:
        self._began, self._fifths = time.monotonic(), 0

    def __call__(self, doing: str, done: float) -> None:
        if int(done * 5) > self._fifths and time.monotonic() - self._began > 3:
            self._fifths = int(done * 5)
            warn(f"{done:4.0%} {doing}")
