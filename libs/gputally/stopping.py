"""Ends asyncio tasks that use nats-py, which swallows a cancellation here and there."""

import asyncio
import time
from typing import Any


async def stop(*tasks: asyncio.Future[Any], patience: float = 1.5) -> None:
    """Cancels tasks, and again after `patience` seconds, until all have ended.

    If it is cancelled itself, it raises that only afterwards: nobody else would end them.
    """
    cancelled: asyncio.CancelledError | None = None
    again_at = 0.0
    while running := [task for task in tasks if not task.done()]:
        if time.monotonic() >= again_at:
            for task in running:
                task.cancel()
            again_at, patience = time.monotonic() + patience, patience + 2
        try:
            await asyncio.wait(running, timeout=again_at - time.monotonic())
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
