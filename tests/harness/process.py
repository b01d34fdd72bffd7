"""A background process whose output is kept, and which leaves nothing behind."""

import os
import subprocess
import tempfile
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGTERM

import psutil

from tests.harness.waiting import TIMEOUT, wait_until


class Process:
    """Starts at once, in its own process group. As a context manager it stops, and shows its output on a failure."""

    def __init__(self, command, *, env=None, cwd=None):
        self.command = [str(word) for word in command]
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed by stop()
        self._output = ""
        self.popen = subprocess.Popen(
            self.command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.pid = self.popen.pid

    @property
    def output(self) -> str:
        """Standard output and error so far."""
        if not self._log.closed:
            descriptor = self._log.fileno()
            self._output = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
        return self._output

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def family(self) -> list[psutil.Process]:
        """Every live descendant."""
        with suppress(psutil.NoSuchProcess):
            return living(psutil.Process(self.pid).children(recursive=True)) if self.running else []
        return []

    def wait_until(self, condition, what="the condition", **options):
        """Like `wait_until`, but fails at once if the process ends."""

        def check():
            if not self.running:
                raise ChildProcessError(f"{self.command} exited {self.popen.returncode} before {what}:\n{self.output}")
            return condition()

        try:
            return wait_until(check, what, **options)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.output[-6000:]}") from None

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in self.output, f"the output {text!r}")

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def wait(self, timeout=TIMEOUT) -> int:
        return self.popen.wait(timeout)

    def stop(self, number: int = SIGTERM) -> int:
        """Signals, waits, kills whatever is left, and gives the exit status."""
        family = self.family()
        try:
            self.signal(number)
            self.signal(SIGCONT)
            return self.wait(45)
        finally:
            self.popen.kill()
            self.popen.wait()
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            self._output = self.output
            self._log.close()

    def kill(self) -> int:
        return self.stop(SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.stop()
        if kind:
            print(f"--- {' '.join(self.command)}\n{self.output[-8000:]}")


def living(processes) -> list[psutil.Process]:
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive
