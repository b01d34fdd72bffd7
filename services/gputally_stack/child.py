"""One process of the stack, which never outlives `run`."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gputally_runtime.backoff import Backoff
from gputally_runtime.logs import log

_PR_SET_PDEATHSIG = 1
_SETTLED_SECONDS = 30
_HANG_CHECK_SECONDS = 2
_HANG_CHECKS = 4


@dataclass
class Child:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(repr=False)
    obstacle: Callable[[], str | None]
    """What keeps it from being ready, or None."""
    essential: bool = True
    """Without it the stack is of no use, so `run` gives up if it refuses to start."""
    directory: Path | None = None
    prepare: Callable[[], object] | None = None
    """Called before each start."""
    relay: Callable[[str], None] | None = None
    """Takes each line that it logs. Without one, it writes to our standard error."""
    hang: Callable[[], str | None] | None = None
    """Why only a restart would make it work again, or None."""

    process: subprocess.Popen[bytes] | None = field(default=None, init=False)
    _backoff: Backoff = field(default_factory=lambda: Backoff(0.5, 15), init=False)
    _started_at: float = field(default=0, init=False)
    _checked_at: float = field(default=0, init=False)
    _hung_checks: int = field(default=0, init=False)
    _unfinished_line: bytes = field(default=b"", init=False)

    def start(self) -> None:
        self._started_at, self._hung_checks = time.monotonic(), 0
        if self.prepare:
            self.prepare()
        self.process = subprocess.Popen(
            self.command,
            env=self.environment,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE if self.relay else None,
            # Ctrl-C then reaches only `run`, which stops the services in order.
            start_new_session=True,
            preexec_fn=_dying_with(os.getpid()),
        )
        if self.process.stderr:
            os.set_blocking(self.process.stderr.fileno(), False)

    def poll(self) -> int | None:
        """Passes its logs on. Once it has ended, clears up after it and gives its exit status, once."""
        if self.process is None:
            return None
        status = self.process.poll()
        if self.relay and self.process.stderr:
            *lines, self._unfinished_line = (self._unfinished_line + (self.process.stderr.read() or b"")).split(b"\n")
            for line in lines:
                self.relay(line.decode(errors="replace"))
        if status is not None:
            self.kill()
        return status

    def kill_if_hung(self) -> None:
        """After several checks in a row, so that a busy moment is not taken for a hang."""
        if self.hang and self.process and time.monotonic() - self._checked_at >= _HANG_CHECK_SECONDS:
            why = self.hang()
            self._checked_at, self._hung_checks = time.monotonic(), self._hung_checks + 1 if why else 0
            if self._hung_checks >= _HANG_CHECKS:
                log.warning(f"{self.name} hangs, so it is killed", why=why)
                self.process.kill()

    def pause(self) -> float:
        """Seconds to wait before starting it again."""
        if time.monotonic() - self._started_at > _SETTLED_SECONDS:
            self._backoff.reset()
        return self._backoff.next()

    def ask_to_stop(self) -> None:
        if self.process:
            # nats-server takes SIGINT as the clean stop in every version, and a stopped process must wake to hear it.
            self.process.send_signal(signal.SIGINT if self.relay else signal.SIGTERM)
            self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """With whatever it started."""
        if self.process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            if self.process.stderr:
                self.process.stderr.close()
            self.process = None


def _dying_with(parent: int) -> Callable[[], None] | None:
    """Has the kernel kill the child if `run` is killed, and so has no chance to."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl

    def arrange() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return arrange
