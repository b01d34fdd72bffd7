"""Runs the scheduler-config service."""

from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.logs import configure_logs
from gputally_runtime.settings import Settings
from gputally_runtime.web import serve_http
from gputally_scheduler_config.app import build_app


def serve(settings: Settings) -> None:
    configure_logs(settings, "scheduler-config")
    # A faulty catalogue should stop the start, not the first request.
    load_catalogue(settings)
    serve_http(build_app(settings), settings, settings.scheduler_port)
