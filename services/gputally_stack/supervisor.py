"""Starts the stack's processes, restarts those that die, and stops them all."""

import signal
import time
from collections.abc import Callable, Sequence

from gputally.errors import GputallyError
from gputally_runtime.logs import log
from gputally_stack.child import Child

Stages = Sequence[Sequence[Child]]
"""A stage starts once the one before is ready, and stops before it."""

_TICK_SECONDS = 0.1
_GRACE_SECONDS = 4
_COMPLAINT_SECONDS = 20
_REFUSED = 2
_MOST_FAILED_STARTS = 3


class Supervisor:
    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._due: dict[str, tuple[Child, float]] = {}
        self._failed_starts: dict[str, int] = {}
        self._ready = False
        self._signals = 0

    def run(self, on_ready: Callable[[], None]) -> None:
        """Until SIGINT, SIGTERM or SIGHUP. A second signal cuts the wait for a clean stop short."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, a hang-up is to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._signalled)
        try:
            for stage in self._stages:
                self._bring_up(stage)
            self._ready = True
            if not self._signals:
                on_ready()
            while not self._signals:
                self._tend()
        finally:
            self._stop()

    def _signalled(self, *_: object) -> None:
        self._signals += 1

    def _bring_up(self, stage: Sequence[Child]) -> None:
        self._due |= {child.name: (child, 0) for child in stage}
        waiting, complain_at = list(stage), time.monotonic() + _COMPLAINT_SECONDS
        while waiting and not self._signals:
            self._tend()
            obstacles = {child.name: child.obstacle() for child in waiting}
            waiting = [
                child
                for child in waiting
                if obstacles[child.name] and (child.essential or child.name not in self._failed_starts)
            ]
            if time.monotonic() > complain_at:
                complain_at += _COMPLAINT_SECONDS
                for child in waiting:
                    log.info("still waiting", child=child.name, why=obstacles[child.name])

    def _tend(self) -> None:
        for child, due_at in list(self._due.values()):
            if time.monotonic() >= due_at:
                del self._due[child.name]
                try:
                    child.start()
                except OSError as error:
                    self._died(child, f"could not be started ({error.strerror})", status=1)
        time.sleep(_TICK_SECONDS)
        for stage in self._stages:
            for child in stage:
                child.kill_if_hung()
                if (status := child.poll()) is not None and not self._signals:
                    how = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
                    self._died(child, how, status)

    def _died(self, child: Child, how: str, status: int) -> None:
        if not self._ready and status > 0:
            failures = self._failed_starts[child.name] = self._failed_starts.get(child.name, 0) + 1
            if child.essential and (status == _REFUSED or failures >= _MOST_FAILED_STARTS):
                raise GputallyError(f"stopping, because {child.name} {how} before it was ready")
        pause = child.pause()
        self._due[child.name] = (child, time.monotonic() + pause)
        log.warning(f"{child.name} {how}; starting it again in {pause:.1f} s")

    def _stop(self) -> None:
        try:
            for stage in reversed(self._stages):
                for child in stage:
                    child.ask_to_stop()
                deadline = time.monotonic() + _GRACE_SECONDS
                while any(child.process for child in stage) and time.monotonic() < deadline and self._signals < 2:
                    time.sleep(0.02)
                    for child in stage:
                        child.poll()
        finally:
            for stage in self._stages:
                for child in stage:
                    child.kill()
