"""`gputally serve`."""

import click

from gputally_cli.options.flags import PORT
from gputally_cli.options.sources import SourceFlags, local_source_options
from gputally_cli.services import SERVICES
from gputally_runtime.settings.loading import load_settings


@click.command()
@click.argument("service", type=click.Choice(list(SERVICES)))
@local_source_options
@click.option("--demo", is_flag=True, help="Use the simulated site, with its history.")
@click.option("--data-dir", metavar="DIR", help="For accounting and the notifier.  [default: ~/.local/share/gputally]")
@click.option("--port", type=PORT, metavar="N", help="This service's HTTP port: its API, or else its probes.")
@click.option("--nats-url", metavar="URL", help="The NATS server.  [default: nats://127.0.0.1:4222]")
@click.option("--url", "query_url", metavar="URL", help="The query service, for scheduler-config.")
def command(
    service: str,
    sources: SourceFlags,
    demo: bool,
    data_dir: str | None,
    port: int | None,
    nats_url: str | None,
    query_url: str | None,
) -> None:
    """Run one service, as compose and Helm do.

    Services may start in any order: each waits for what it needs. Only ingest reads the source flags.
    """
    own_port = {"query": "port", "scheduler-config": "scheduler_port"}.get(service, "health_port")
    flags = {"demo": demo or None, "data_dir": data_dir, own_port: port, "nats.url": nats_url, "url": query_url}
    SERVICES[service](
        sources.settings(flags) if service.startswith("ingest-") else load_settings(sources.config, flags)
    )
