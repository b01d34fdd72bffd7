"""Gives a command its answers: from a query service, or by reading the sources once."""

import gc

from gputally.reader import Reader
from gputally_cli.options.sources import SourceFlags
from gputally_runtime.settings import Settings


def open_reader(sources: SourceFlags, settings: Settings | None = None, *, judging: bool = False) -> Reader:
    """Pass `settings` if `sources.settings()` has been called already, and `judging` to ask about a real job."""
    settings = settings or sources.settings()
    if settings.url:
        from gputally import HttpClient

        return HttpClient(settings.url, settings.http.token_text)
    from gputally_cli.one_off import OneOffReading

    # What is read has no cycles and is kept until the command ends, so the collector would walk it for nothing.
    gc.disable()
    try:
        return OneOffReading(settings, only=sources.source, judging=judging)
    finally:
        gc.freeze()
        gc.enable()


def exit_code(reader: Reader) -> int:
    """2 if the command was itself to read a source and could not, although it has shown the others."""
    return 2 if getattr(reader, "failed", None) else 0
