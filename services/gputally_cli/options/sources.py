"""The flags that choose sources, and the settings that follow from them."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import click
from pydantic import ValidationError

from gputally.errors import InputError
from gputally_runtime.settings import Settings, SourceSpec
from gputally_runtime.settings.loading import load_settings

Command = Callable[..., Any]


@dataclass(frozen=True)
class SourceFlags:
    kubeconfigs: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    collectors: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    config: str | None = None
    url: str | None = None
    source: str | None = None
    simulated: bool = False
    may_use_url: bool = False

    @property
    def names_sources(self) -> bool:
        return bool(self.kubeconfigs or self.contexts or self.collectors or self.files)

    def settings(self, flags: Mapping[str, object] | None = None) -> Settings:
        """With `.sources` from the flags, else the configuration, else what kubectl and condor_status would use.

        A command that can ask a query service instead gets either `.url` or `.sources`, never both.
        """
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
        for name, path in map(_named_file, self.kubeconfigs):
            from gputally_ingest_kubernetes.reading import context_name

            context = context_name(path)
            yield _spec(name=name or context, kubeconfig=os.path.abspath(path))
        for name, context in map(_named, self.contexts):
            yield _spec(name=name or context, context=context)
        for name, address in map(_named, self.collectors):
            yield _spec(name=name or _host_of(address), collector=address)
        yield from _dump_specs(self.files)


def source_options(command: Command | None = None, *, url: bool = True) -> Any:
    """Adds the source flags to a click command, which gets them together as `sources`."""
    if command is None:
        return functools.partial(source_options, url=url)
    run = command

    @functools.wraps(run)
    def with_sources(*args: Any, **given: Any) -> Any:
        chosen = {field.name: given.pop(field.name) for field in fields(SourceFlags) if field.name in given}
        return run(*args, sources=SourceFlags(**chosen, may_use_url=url), **given)

    def repeated(flag: str, name: str, value: str, text: str) -> Callable[[Command], Command]:
        return click.option(flag, name, multiple=True, metavar=f"[NAME=]{value}", help=text)

    options = [
        repeated("--kubeconfig", "kubeconfigs", "FILE", "A live cluster: the file's current context."),
        repeated("--context", "contexts", "CONTEXT", "A live cluster from the usual kubeconfig."),
        repeated("--collector", "collectors", "HOST[:PORT]", "A live HTCondor pool."),
        repeated("--from", "files", "FILE", "Saved kubectl or condor_status output; - is standard input."),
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


def _host_of(address: str) -> str:
    address = address.strip("<>").partition("?")[0]
    return address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]


def _spec(**given: object) -> SourceSpec:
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
                f"the files named {name!r} mix Kubernetes and HTCondor; give each scheduler's its own name"
            )
        yield _spec(name=name, type=next(iter(types.values())), files=list(types))


def _usual_sources() -> list[SourceSpec]:
    from gputally_ingest_htcondor import reading as htcondor
    from gputally_ingest_kubernetes import reading as kubernetes

    return [spec for spec in (kubernetes.default_source(), htcondor.default_source()) if spec]
