"""Polling with deadlines long enough for a loaded machine."""

import asyncio
import inspect
import time

TIMEOUT = 90


def wait_until(condition, what="the condition", *, timeout=TIMEOUT, interval=0.05, ignoring=()):
    """The first true value of `condition()`. Exceptions in `ignoring` mean "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        _give_up_after(deadline, what, timeout, last)
        time.sleep(interval)


async def eventually(condition, what="the condition", *, timeout=TIMEOUT, interval=0.02, ignoring=()):
    """`wait_until` inside an event loop; the condition may be plain or async."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = condition()
            if last := (await last if inspect.isawaitable(last) else last):
                return last
        except ignoring as error:
            last = error
        _give_up_after(deadline, what, timeout, last)
        await asyncio.sleep(interval)


def _give_up_after(deadline, what, timeout, last):
    __tracebackhide__ = True
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout} s for {what}; last saw {last!r}")
