"""Structured logs on standard error."""

import logging
import re
import sys

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

from gputally.hosts import without_credentials
from gputally_runtime.settings import Settings

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

log: FilteringBoundLogger = structlog.get_logger()


def describe(error: BaseException) -> str:
    """An error in one line. Timeouts and some others have no text of their own."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return without_credentials(" ".join(str(error).split()) or type(error).__name__)


def configure_logs(settings: Settings, service_name: str) -> None:
    given = (settings.nats.password, settings.nats.token, settings.http.token)
    secrets = [secret.get_secret_value() for secret in given if secret]

    def scrub(_logger: WrappedLogger, _level: str, entry: EventDict) -> EventDict:
        for key, value in entry.items():
            if isinstance(value, str | BaseException):
                text = _CONTROLS.sub("?", without_credentials(str(value)))
                for secret in secrets:
                    text = text.replace(secret, "***")
                entry[key] = text
        return {"service": service_name, **entry}

    render: Processor = structlog.processors.JSONRenderer() if settings.log_format == "json" else _as_text
    steps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,
        scrub,
        structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ"),
    ]
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    structlog.configure(
        processors=[*steps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: logging.getLogger("gputally"),
    )
    # The standard handler survives a full disk or a closed pipe, and carries the libraries' logs too.
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=steps))
    # Libraries stay at warnings, since their debug logs quote requests, tokens included.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("gputally").setLevel(level)


def _as_text(_logger: WrappedLogger, _level: str, entry: EventDict) -> str:
    head = f"{entry.pop('timestamp')} {entry.pop('level'):<7} {entry.pop('service')}: {entry.pop('event')}"
    trace = entry.pop("exception", None)
    pairs = (f"{key}={value!r}" if len(str(value).split()) != 1 else f"{key}={value}" for key, value in entry.items())
    return " ".join((head, *pairs)) + (f"\n{trace}" if trace else "")
