"""Starts asyncio tasks, so that none dies unnoticed."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from gputally.stopping import stop
from gputally_runtime.logs import describe, log

Result = TypeVar("Result")
_failure: ContextVar[asyncio.Future[None] | None] = ContextVar("failure", default=None)


def start_task(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """Runs `work` in the background. If it raises, that is logged, and the `supervised` call around it raises too."""
    task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
    task.add_done_callback(_report_failure)
    return task


async def supervised(*work: Awaitable[object], patience: float = 8) -> None:
    """Like `together`, but it also ends when a task fails that `work` began with `start_task`."""
    failure = asyncio.get_running_loop().create_future()
    token = _failure.set(failure)
    try:
        await together(failure, *work, patience=patience)
    finally:
        _failure.reset(token)


async def together(*work: Awaitable[object], patience: float = 1.5) -> None:
    """Runs them all until one ends, then stops the others and raises what it raised."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(*tasks, patience=patience)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # One fault often ends several, and only the first is worth telling.
    for task in tasks:
        if task in done:
            task.result()


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Until the event is set or the time is up; it is then cleared."""
    if event.is_set():
        await asyncio.sleep(0)
    else:
        alarm = asyncio.get_running_loop().call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            alarm.cancel()
    event.clear()


def _report_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("a background task failed", task=task.get_name(), error=describe(error))
        if (failure := _failure.get()) and not failure.done():
            failure.set_exception(error)
