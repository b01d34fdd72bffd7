"""`gputally run`."""

import os
import signal
import sys
from pathlib import Path

import click

from gputally.errors import InputError
from gputally_cli.options.flags import PORT
from gputally_cli.options.sources import SourceFlags, local_source_options
from gputally_runtime.files import write_privately
from gputally_runtime.settings import Settings
from gputally_runtime.settings.http import require_protection
from gputally_schedulers.table import SCHEDULERS


@click.command()
@local_source_options
@click.option("--demo", is_flag=True, help="Watch a simulated site instead of real sources.")
@click.option("--data-dir", metavar="DIR", help="Holds the history.  [default: ~/.local/share/gputally]")
@click.option("--port", type=PORT, metavar="N", help="The dashboard's and API's port.  [default: 8080]")
@click.option("--scheduler-port", type=PORT, metavar="N", help="The scheduler-config service's port.  [default: 8081]")
@click.option("--nats-port", type=PORT, metavar="N", help="The port of the NATS that it starts.  [default: 4222]")
@click.option("--nats-url", metavar="URL", help="An outside NATS to use instead.")
def command(
    sources: SourceFlags,
    demo: bool,
    data_dir: str | None,
    port: int | None,
    scheduler_port: int | None,
    nats_port: int | None,
    nats_url: str | None,
) -> None:
    """Run the whole stack in the foreground, one process a service.

    With no source flag it watches the configured sources, else what the schedulers' commands would use, and it
    starts even with none. A service that dies is started again. Ctrl-C or SIGTERM stops everything.
    """
    # Nothing has been started yet, so an early SIGTERM is a clean stop too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from gputally_runtime.logs import configure_logs
    from gputally_stack import data_directory
    from gputally_stack.plan import Plan
    from gputally_stack.supervisor import Supervisor

    if nats_port and nats_url:
        raise click.UsageError("--nats-port starts a NATS server and --nats-url uses another; give only one")
    flags = {"demo": demo or None, "data_dir": data_dir, "port": port, "scheduler_port": scheduler_port}
    if sources.names_sources and not demo:
        flags["demo"] = False
    settings = sources.settings({**flags, "nats.port": nats_port, "nats.url": "" if nats_port else nats_url})
    _check(settings)
    require_protection(settings.http)
    configure_logs(settings, "run")
    with data_directory.held(settings.data_path, demo=settings.demo):
        plan = Plan(_with_pipes_saved(settings))
        Supervisor(plan.stages()).run(on_ready=lambda: click.echo(plan.summary()))


def _check(settings: Settings) -> None:
    """Finds now, and once, what each service would otherwise complain of by itself."""
    from gputally_runtime.catalogue import load_catalogue

    load_catalogue(settings)
    # With no source that could ever be read, stop now. Naming a source from its file says what is wrong with it.
    unreadable = [
        (flag, path)
        for source in settings.sources
        for flag in SCHEDULERS[source.type].flags
        if flag.metavar == "FILE"
        and (path := getattr(source, flag.field))
        and not os.access(os.path.expanduser(path), os.R_OK)
    ]
    if unreadable and len(unreadable) == len(settings.sources):
        flag, path = unreadable[0]
        flag.name(path)


def _with_pipes_saved(settings: Settings) -> Settings:
    """Ingest is another process, and may be started again, so it cannot read this one's pipes."""
    from gputally_ingest.dumps.faults import DumpFault
    from gputally_ingest.dumps.text import is_pipe, text_of

    saved: list[Path] = []

    def save(path: str) -> str:
        if path != "-" and not (os.path.exists(path) and is_pipe(path)):
            return path
        saved.append(file := settings.data_path.absolute() / f"piped-{len(saved) + 1}.dump")
        try:
            write_privately(file, text_of(path))
        except (OSError, DumpFault) as error:
            raise InputError(f"cannot save {'standard input' if path == '-' else path} as {file}: {error}") from None
        return str(file)

    specs = [spec.model_copy(update={"files": [save(path) for path in spec.files]}) for spec in settings.sources]
    return settings.model_copy(update={"sources": specs})
