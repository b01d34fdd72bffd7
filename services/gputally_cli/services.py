"""What each service is made of. Each imports only its own package, and so only its own libraries."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from gputally_runtime.logs import configure_logs, log
from gputally_runtime.settings import Settings
from gputally_schedulers.table import INGEST_SERVICES, SCHEDULERS
from gputally_stack import data_directory

_DEMO_PAST = timedelta(days=30)


def _ingest(source_type: str, settings: Settings) -> None:
    from gputally_ingest import service as ingest

    if settings.demo:
        import gputally_demo

        followers = gputally_demo.followers(source_type, settings)
    else:
        follower = SCHEDULERS[source_type].follower
        followers = {spec.name: follower(spec, settings) for spec in settings.sources if spec.type == source_type}
    if not followers:
        configure_logs(settings, f"ingest-{source_type}")
        log.warning(f"no {source_type} source is configured, so there is nothing to follow")
    ingest.serve(f"ingest-{source_type}", source_type, followers, settings)


def _accounting(settings: Settings) -> None:
    from gputally_accounting.service import serve

    data_directory.prepare(settings.data_path, demo=settings.demo)
    if settings.demo:
        _seed_demo(settings)
    serve(settings)


def _seed_demo(settings: Settings) -> None:
    import gputally_demo
    from gputally_accounting.history.seeding import seed
    from gputally_accounting.store.database import FILE_NAME

    if not (settings.data_path / FILE_NAME).exists():
        configure_logs(settings, "accounting")
        log.info(f"writing {_DEMO_PAST.days} days of simulated history")
    now = datetime.now(UTC)
    seed(settings.data_path, settings, gputally_demo.past(settings, now - _DEMO_PAST, now), gputally_demo.PAST_STEP)


def _query(settings: Settings) -> None:
    from gputally_query.service import serve

    serve(settings)


def _notifier(settings: Settings) -> None:
    from gputally_notifier.service import serve

    serve(settings)


def _scheduler_config(settings: Settings) -> None:
    from gputally_scheduler_config.service import serve

    serve(settings)


SERVICES: dict[str, Callable[[Settings], None]] = {
    **{name: partial(_ingest, source_type) for name, source_type in INGEST_SERVICES.items()},
    "accounting": _accounting,
    "query": _query,
    "scheduler-config": _scheduler_config,
    "notifier": _notifier,
}
