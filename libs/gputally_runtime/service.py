"""The life of a service's process: logs, the health port, signals and a clean stop."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import Any

from gputally_runtime.health import Readiness, health_port
from gputally_runtime.logs import configure_logs, log
from gputally_runtime.metrics import watch_loop
from gputally_runtime.settings import Settings


def run(service_name: str, settings: Settings, main: Callable[[Readiness], Awaitable[None]]) -> None:
    """Runs `main` until it ends, or until SIGINT or SIGTERM cancels it."""
    configure_logs(settings, service_name)
    asyncio.run(_run(settings, main))


async def stop(*tasks: asyncio.Future[Any], patience: float = 1.5) -> None:
    """Cancels tasks and waits for them. It insists, because nats-py swallows a cancellation here and there."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=patience)
        patience += 2


async def together(*work: Awaitable[None]) -> None:
    """Runs them all until one ends, then stops the others and raises what it raised."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(*tasks)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # One fault often ends several, and only the first is worth telling.
    done.pop().result()


async def _run(settings: Settings, main: Callable[[Readiness], Awaitable[None]]) -> None:
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    readiness = Readiness()
    async with health_port(settings, readiness):
        work = asyncio.ensure_future(main(readiness))
        waiting, watching = asyncio.create_task(signalled.wait()), asyncio.create_task(watch_loop())
        await asyncio.wait([work, waiting], return_when=asyncio.FIRST_COMPLETED)
        await stop(work, waiting, watching, patience=8)
        if not work.cancelled():
            work.result()
    log.debug("stopped")
