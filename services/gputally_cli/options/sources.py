"""The flags that choose sources, and the settings that follow from them."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import click
from pydantic import ValidationError

from gputally.errors import InputError
from gputally_core.wording import listed
from gputally_runtime.settings import Settings, SourceSpec
from gputally_runtime.settings.loading import load_settings
from gputally_runtime.settings.telemetry import PrometheusAddress
from gputally_schedulers.protocol import SourceFlag
from gputally_schedulers.table import SCHEDULERS

Command = Callable[..., Any]

_LIVE_FLAGS = [flag for scheduler in SCHEDULERS.values() for flag in scheduler.flags]
SOURCE_FLAGS = ", ".join([*(f"--{flag.field}" for flag in _LIVE_FLAGS), "--from"])


@dataclass(frozen=True)
class SourceFlags:
    live: tuple[tuple[SourceFlag, str], ...] = ()
    files: tuple[str, ...] = ()
    prometheus: tuple[str, ...] = ()
    config: str | None = None
    url: str | None = None
    source: str | None = None
    simulated: bool = False
    may_use_url: bool = False

    @property
    def names_sources(self) -> bool:
        return bool(self.live or self.files)

    def settings(self, flags: Mapping[str, object] | None = None) -> Settings:
        """With `.sources` from the flags, else the configuration, else what the schedulers' commands would use.

        A command that can ask a query service instead gets either `.url` or `.sources`, never both.
        """
        settings = self._with_sources(flags)
        return _with_prometheus(settings, self.prometheus) if self.prometheus else settings

    def _with_sources(self, flags: Mapping[str, object] | None) -> Settings:
        if self.url and (self.names_sources or self.simulated):
            raise InputError("--url asks a running service, so it cannot be combined with other sources")
        given = {**(flags or {}), "url": self.url}
        if self.simulated:
            given["demo"] = True
        if self.names_sources:
            given["sources"] = list(self._specs())
        elif given.get("demo"):
            given["sources"] = []
        settings = load_settings(self.config, given)
        if self.may_use_url and settings.url:
            local = self.names_sources or self.simulated
            return settings.model_copy(update={"url": None} if local else {"sources": [], "demo": False})
        if settings.sources or settings.demo:
            return settings
        return settings.model_copy(update={"sources": _usual_sources()})

    def _specs(self) -> Iterator[SourceSpec]:
        for flag, given in self.live:
            is_path = flag.metavar == "FILE"
            name, value = _named_file(given) if is_path else _named(given)
            usual_name = flag.name(value)
            yield checked_spec(name=name or usual_name, **{flag.field: os.path.abspath(value) if is_path else value})
        yield from _dump_specs(self.files)


def local_source_options(command: Command) -> Command:
    """For a command that must read the sources itself, and so has no --url."""
    return source_options(command, url=False)


def source_options(command: Command, *, url: bool = True) -> Command:
    """Adds the source flags to a click command, which gets them together as `sources`."""

    @functools.wraps(command)
    def with_sources(*args: Any, **given: Any) -> Any:
        chosen = {field.name: given.pop(field.name) for field in fields(SourceFlags) if field.name in given}
        live = tuple((flag, value) for flag in _LIVE_FLAGS for value in given.pop(flag.field))
        return command(*args, sources=SourceFlags(live, **chosen, may_use_url=url), **given)

    def repeated(flag: str, name: str, value: str, text: str) -> Callable[[Command], Command]:
        return click.option(flag, name, multiple=True, metavar=f"[NAME=]{value}", help=text)

    options = [
        *(repeated(f"--{flag.field}", flag.field, flag.metavar, flag.help) for flag in _LIVE_FLAGS),
        repeated("--from", "files", "FILE", "A scheduler's saved output; - is standard input."),
        repeated(
            "--prometheus", "prometheus", "URL", "Where a source's GPU metrics are, to find idle and broken GPUs."
        ),
    ]
    if url:
        options += [
            click.option("--url", metavar="URL", help="A running query service."),
            click.option("--demo", "simulated", is_flag=True, help="The simulated site."),
            click.option("--source", metavar="NAME", help="Only this source."),
        ]
    options.append(click.option("--config", metavar="FILE", help="A YAML or TOML file of settings."))
    decorated: Command = with_sources
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def _named(given: str) -> tuple[str | None, str]:
    name, equals, value = given.partition("=")
    if not (value if equals else name):
        raise InputError(f"{given!r} names no source; write it as [NAME=]VALUE")
    return (name or None, value) if equals else (None, given)


def _named_file(given: str) -> tuple[str | None, str]:
    # The shell leaves ~ alone after NAME=.
    name, path = (None, given) if os.path.exists(given) else _named(given)
    return name, os.path.expanduser(path)


def checked_spec(**given: object) -> SourceSpec:
    try:
        return SourceSpec.model_validate(given)
    except ValidationError:
        raise InputError(f"{given['name']!r} cannot name a source: use 1 to 200 printable characters") from None


def _dump_specs(files: tuple[str, ...]) -> Iterator[SourceSpec]:
    if not files:
        return
    from gputally_ingest.dumps import sniff

    by_name: dict[str, dict[str, str]] = {}
    for name, path in map(_named_file, files):
        source_type = sniff(path)
        by_name.setdefault(name or source_type, {})[path] = source_type
    for name, types in by_name.items():
        if len(set(types.values())) > 1:
            raise InputError(
                f"the files named {name!r} are from different schedulers; give each scheduler's its own name"
            )
        yield checked_spec(name=name, type=next(iter(types.values())), files=list(types))


def _with_prometheus(settings: Settings, flags: tuple[str, ...]) -> Settings:
    specs = {spec.name: spec for spec in settings.sources}
    if not specs:
        raise InputError(f"--prometheus needs a source that is read here; give one of {SOURCE_FLAGS}")
    for given in flags:
        name, url = (None, given) if "://" in given.partition("=")[0] else _named(given)
        if name is None and len(specs) == 1:
            (name,) = specs
        if name not in specs:
            raise InputError(f"write --prometheus NAME=URL, where NAME is one of {listed(specs, 10)}")
        known = specs[name].prometheus
        try:
            address = PrometheusAddress.model_validate({**dict(known or {}), "url": url})
        except ValidationError:
            raise InputError("--prometheus must look like [NAME=]http://HOST:PORT") from None
        specs[name] = specs[name].model_copy(update={"prometheus": address})
    return settings.model_copy(update={"sources": list(specs.values())})


def _usual_sources() -> list[SourceSpec]:
    return [spec for scheduler in SCHEDULERS.values() if (spec := scheduler.default_source())]
