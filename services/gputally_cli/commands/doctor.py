"""`gputally doctor`."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain

import click

from gputally.errors import GputallyError, NotFoundError
from gputally.inventory import Observation
from gputally_cli.doctor import machine
from gputally_cli.options.flags import PORT
from gputally_cli.options.sources import SOURCE_FLAGS, SourceFlags, source_options
from gputally_cli.output.terminal import say_wrapped, styled, warn
from gputally_runtime.checks import Check
from gputally_runtime.messaging.permissions import SERVICES
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.table import INGEST_SERVICES, SCHEDULERS


@click.command()
@source_options
@click.option("--data-dir", metavar="DIR", help="The data directory, as given to `run`.")
@click.option("--nats-port", type=PORT, metavar="N", help="The port of the NATS that `run` starts.")
@click.option("--nats-url", metavar="URL", help="An outside NATS.")
@click.option("--notify", is_flag=True, help="Send a test message to each target of the notifier.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    sources: SourceFlags, data_dir: str | None, nats_port: int | None, nats_url: str | None, notify: bool, as_json: bool
) -> int:
    """Check each source's reachability and permissions, NATS, the disk and the clock, and say how to fix what fails.

    Give it what you give `run`; or --url, to check a running stack from outside. In a service's container it
    checks what that service uses. Exits 1 if a check fails.
    """
    settings = sources.settings({"data_dir": data_dir, "nats.port": nats_port, "nats.url": nats_url})
    checks = []
    for check in chain(_checks(settings, sources.source, _own_service(settings, sources)), _targets(settings, notify)):
        checks.append(check)
        if not as_json:
            _show(check)
    failed = sum(not check.ok for check in checks)
    if as_json:
        click.echo(json.dumps({"ok": not failed, "checks": [asdict(check) for check in checks]}, indent=2))
    elif failed:
        warn(f"{failed} of {len(checks)} checks failed")
    return 1 if failed else 0


def _own_service(settings: Settings, sources: SourceFlags) -> str | None:
    """In compose and Helm, the NATS user is named after the container's service."""
    return settings.nats.user if settings.nats.user in SERVICES and not sources.names_sources else None


def _checks(settings: Settings, only: str | None, service: str | None) -> Iterator[Check]:
    if settings.url:
        from gputally_cli.doctor.running import check_stack

        yield from check_stack(settings, only)
        return
    from gputally_cli.doctor.broker import check_nats
    from gputally_cli.doctor.own_service import check_ready

    # A service's container has only that service's credentials and volumes.
    if not service:
        yield from _sources(settings, only)
    elif own := [spec for spec in settings.sources if spec.type == INGEST_SERVICES.get(service)]:
        yield from _sources(settings.model_copy(update={"sources": own}), only)
    yield from check_nats(settings)
    if service in (None, "accounting"):
        yield from machine.check_storage(settings)
    if service and settings.health_port:
        yield from check_ready(service, settings.health_port)
    yield machine.check_clock(settings)
    yield machine.check_exposure(settings)


def _sources(settings: Settings, only: str | None) -> Iterator[Check]:
    from gputally_runtime.catalogue import load_catalogue

    load_catalogue(settings)
    specs = [spec for spec in settings.sources if only in (None, spec.name)]
    if settings.demo:
        yield Check("sources", True, "the simulated site")
    elif only and not specs:
        raise NotFoundError(f"no source is named {only!r}")
    elif not specs:
        remedy = f"Give one of {SOURCE_FLAGS}, or list `sources` in the config file."
        yield Check("sources", False, "none is configured, and no scheduler's command is set up here", remedy)
    for spec in specs:
        try:
            for check in _source(spec, settings):
                yield replace(check, name=f"{spec.name}: {check.name.removeprefix(f'{spec.name}: ')}")
        except GputallyError as error:
            yield Check(spec.name, False, str(error), "Fix this source's entry in the flags or the config file.")


def _source(spec: SourceSpec, settings: Settings) -> Iterator[Check]:
    scheduler = SCHEDULERS[spec.type]
    yield from (checks := scheduler.diagnose(spec, settings))
    if spec.prometheus:
        from gputally_ingest.telemetry.once import diagnose

        readable = all(check.ok for check in checks)
        seen = scheduler.observe(spec, settings) if readable else Observation(source=spec.name, type=spec.type)
        yield diagnose(seen, spec.prometheus, settings.telemetry)


def _targets(settings: Settings, send: bool) -> Iterator[Check]:
    if settings.notify or send:
        from gputally_notifier.targets import diagnose

        yield from diagnose(settings, send=send)


def _show(check: Check) -> None:
    mark = styled("ok    ", fg="green") if check.ok else styled("FAIL  ", fg="red", bold=True)
    say_wrapped(mark, f"{check.name}: {check.detail}")
    if check.remedy:
        say_wrapped(" " * 6, check.remedy, dim=check.ok)
