import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

import click

from gputally.availability import Availability, Group
from gputally.errors import InputError
from gputally.following import follow
from gputally_cli.options.shape import model_option
from gputally_cli.output.change_lines import say_changes
from gputally_cli.output.terminal import warn
from gputally_core.views.site import group_filter
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings.loading import load_settings


@click.command("watch")
@click.option("--nats-url", metavar="URL", help="The NATS to listen on.  [default: nats://127.0.0.1:4222]")
@click.option("--url", metavar="URL", help="Follow a query service over HTTP instead.")
@click.option("--source", metavar="NAME", help="Only this source.")
@model_option("Only changes of this model, without findings.")
@click.option("--config", metavar="FILE", help="A YAML or TOML file of settings.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each change, as /v1/availability.")
def command(
    nats_url: str | None, url: str | None, source: str | None, model: str | None, config: str | None, as_json: bool
) -> None:
    """Print what is free now, then each change, until Ctrl-C.

    It says when a source expires, even if nothing arrives, and reconnects by itself. Times are in UTC.
    """
    if nats_url and url:
        raise InputError("give --nats-url or --url, not both")
    settings = load_settings(config, {"nats.url": nats_url})
    if url := url or (None if settings.nats.url else settings.url):
        address = url if "://" in url else f"http://{url}"
        options: dict[str, Any] = {"token": settings.http.token_text}
    else:
        from gputally_runtime.messaging.bus import credentials

        address, options = settings.nats_url, credentials(settings.nats)
    if address.startswith("http") != bool(url):
        raise InputError("--url takes a query service's http:// URL, and --nats-url a nats:// or tls:// one")
    of_model = group_filter(load_catalogue(settings), model, None, None) if model else None
    asyncio.run(_watch(address, options, source, of_model, as_json))


async def _watch(
    address: str, options: dict[str, Any], source: str | None, of_model: Callable[[Group], bool] | None, as_json: bool
) -> None:
    def on_connection(connected: bool) -> None:
        warn("connected again" if connected else "the connection is lost; trying again")

    before: Availability | None = None
    async with aclosing(follow(address, on_connection=on_connection, **options)) as updates:
        async for whole in updates:
            now = _only(whole, source) if source else whole
            if of_model:
                now = now.model_copy(update={"groups": list(filter(of_model, now.groups)), "findings": []})
                if before is None and now.sources and not now.groups:
                    warn("no source has GPUs of that model; waiting")
            if before is None and not now.sources:
                warn(f"{f'no source named {source!r}' if source else 'no source'} has reported yet; waiting")
            if not as_json:
                say_changes(before, now)
            elif before is None or _substance(before) != _substance(now):
                click.echo(now.model_dump_json())
            before = now


def _only(whole: Availability, source: str) -> Availability:
    return Availability(
        as_of=whole.as_of,
        sources=[each for each in whole.sources if each.name == source],
        groups=[group for group in whole.groups if group.source == source],
        findings=[finding for finding in whole.findings if finding.source == source],
    )


def _substance(availability: Availability) -> object:
    """What makes a change, as against a refresh."""
    statuses = [(source.name, source.status) for source in availability.sources]
    return statuses, availability.groups, [finding.key for finding in availability.findings]
