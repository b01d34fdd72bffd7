"""The life of a service's process: logs, the health port, signals and a clean stop."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

from gputally_runtime.health import Readiness, health_port
from gputally_runtime.logs import configure_logs, log
from gputally_runtime.metrics import watch_loop
from gputally_runtime.settings import Settings
from gputally_runtime.tasks import supervised


def run(service_name: str, settings: Settings, main: Callable[[Readiness], Awaitable[None]]) -> None:
    """Runs a service that has no API of its own."""

    async def with_health_port() -> None:
        async with health_port(settings, readiness := Readiness()):
            await main(readiness)

    configure_logs(settings, service_name)
    asyncio.run(until_signalled(with_health_port()))


async def until_signalled(*work: Awaitable[None]) -> None:
    """Runs `work` until one part ends, a background task fails, or SIGINT or SIGTERM arrives."""
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    await supervised(*work, signalled.wait(), watch_loop())
    log.debug("stopped")
