"""A process for the work on large answers. On a thread it would hold up every request about the present.

It reads pickled calls from its parent and writes their outcomes, until its standard input closes.
"""

import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

from gputally.errors import GputallyError, UnreachableError

Result = TypeVar("Result")
_IDLE_SECONDS = 30


class Worker:
    """It starts when needed, makes one call at a time, and ends when idle, which gives its memory back."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = asyncio.Lock()
        self._alarm: asyncio.TimerHandle | None = None

    async def call(self, work: Callable[[], Result]) -> Result:
        async with self._turn:
            if self._alarm:
                self._alarm.cancel()
            if self._process is None or self._process.poll() is not None:
                self.stop()
                command = [sys.executable, "-P", "-m", __name__]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            try:
                outcome = await asyncio.to_thread(_exchange, self._process, work)
            except BaseException:
                self.stop()
                raise
            self._alarm = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.stop)
        if isinstance(outcome, GputallyError):
            raise outcome
        return cast(Result, outcome)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(BrokenPipeError), process:
                pass


def _exchange(process: subprocess.Popen[bytes], work: Callable[[], object]) -> Any:
    assert process.stdin and process.stdout
    try:
        _write(work, process.stdin)
        return pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        raise UnreachableError("the process that writes large answers ended; see the query service's log") from None


def _write(value: object, stream: IO[bytes]) -> None:
    pickle.dump(value, stream)
    stream.flush()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(10)
    gc.set_threshold(1_000_000)  # Rows hold no cycles.
    with suppress(EOFError, BrokenPipeError):
        while True:
            try:
                _write(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)
            except GputallyError as error:
                _write(error, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
