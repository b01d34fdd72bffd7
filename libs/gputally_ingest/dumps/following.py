"""Follows a source's dump files under `run`."""

import asyncio
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from gputally.errors import GputallyError
from gputally.findings import Finding
from gputally.inventory import LONGEST_LIMIT_SECONDS, Observation, SourceReport
from gputally_ingest.dumps.text import is_pipe
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.judging import OpenSource

if TYPE_CHECKING:
    from gputally_ingest.publisher import Publisher
    from gputally_ingest.service import Follower

_HEARTBEAT_SECONDS = 5.0
_Stamp = tuple[float, int, int, int] | None
_Reader = Callable[[], Observation | OpenSource]


def follow_dumps(spec: SourceSpec, settings: Settings, read: _Reader) -> "Follower":
    """The figures hold until the oldest file is `dumps.stale_seconds` old, so a restart cannot revive them."""

    async def follow(publisher: "Publisher") -> None:
        watch = _Watch(spec, settings.dumps.stale_seconds, read, publisher)
        while True:
            await watch.look()
            await asyncio.sleep(settings.dumps.check_seconds)

    return follow


def check_age(spec: SourceSpec, settings: Settings) -> Check:
    """For `gputally doctor`, of files that can be read."""
    age = max((time.time() - stamp[0] for stamp in map(_stamp, spec.files) if stamp), default=0)
    if age < settings.dumps.stale_seconds:
        return Check("dump", True, "readable and recent")
    remedy = "Save it again from cron, or raise dumps.stale_seconds. `status` and `fit` read it as it is."
    return Check("dump", False, f"unchanged for {age / 60:,.0f} minutes, so `run` would call it stale", remedy)


class _Watch:
    def __init__(self, spec: SourceSpec, stale_seconds: float, read: _Reader, publisher: "Publisher") -> None:
        self._spec = spec
        self._stale_seconds = stale_seconds
        self._read = read
        self._publisher = publisher
        self._stamps: list[_Stamp] | None = None
        self._report: SourceReport | None = None
        self._oldest = (time.time(), spec.files[0])
        self._fault: str | None = None
        self._next_word = 0.0

    async def look(self) -> None:
        stamps = self._stamp_files()
        if stamps != self._stamps:
            await self._read_again(stamps)
        if time.monotonic() >= self._next_word:
            self._next_word = time.monotonic() + min(_HEARTBEAT_SECONDS, self._stale_seconds / 3)
            self._speak()

    def _stamp_files(self) -> list[_Stamp]:
        return [_stamp(path) for path in self._spec.files]

    async def _read_again(self, stamps: list[_Stamp]) -> None:
        try:
            read = await asyncio.to_thread(self._read)
        except GputallyError as error:
            self._stamps, self._fault, self._next_word = stamps, str(error), 0
            return
        if self._stamp_files() != stamps:
            return  # Still being written: what was read may be a well-formed beginning.
        observation, self._publisher.judge = read if isinstance(read, OpenSource) else (read, None)
        now = time.time()
        self._oldest = min(
            (min(stamp[0], now) if stamp else now, path) for stamp, path in zip(stamps, self._spec.files, strict=True)
        )
        self._stamps, self._fault, self._report, self._next_word = stamps, None, observation.report, 0
        self._publisher.replace(observation.nodes, observation.waiting)
        if self._seconds_left() <= 0:
            # A listing ends with a heartbeat. This one expires at once, so the nodes are listed as unknown.
            self._publisher.heartbeat(observation.report, 1e-6)

    def _seconds_left(self) -> float:
        return min(self._oldest[0] + self._stale_seconds - time.time(), self._stale_seconds, LONGEST_LIMIT_SECONDS)

    def _speak(self) -> None:
        left = self._seconds_left()
        if self._report is None or left <= 0:
            self._publisher.failed(self._fault or self._why_stale())
        elif self._fault:
            findings = [*self._report.findings, self._unreadable(self._fault)]
            self._publisher.heartbeat(self._report.model_copy(update={"degraded": True, "findings": findings}), left)
        else:
            self._publisher.heartbeat(self._report, left)

    def _why_stale(self) -> str:
        changed = datetime.fromtimestamp(self._oldest[0], UTC)
        return (
            f"{self._oldest[1]} has not changed since {changed:%Y-%m-%d %H:%M:%S} UTC; save it again, or raise "
            f"dumps.stale_seconds (now {self._stale_seconds:g})"
        )

    def _unreadable(self, fault: str) -> Finding:
        return Finding(
            code="unreadable_dump",
            severity="warning",
            source=self._spec.name,
            message=f"{fault}. The last good figures are used until they expire.",
            remedy="Write each dump under another name and then rename it, so that it is never seen half-written.",
            evidence={"files": list(self._spec.files)},
        )


def _stamp(path: str) -> _Stamp:
    """Changes when the file does. None for a pipe, which is read once, and for a file that is not there."""
    try:
        if is_pipe(path):
            return None
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime, status.st_ctime_ns, status.st_size, status.st_ino
