"""Asks HTCondor through a worker process, with a deadline."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gputally.errors import UnreachableError
from gputally_ingest_htcondor.classads.attributes import Attributes, lowered, words
from gputally_ingest_htcondor.pool.queries import Query

_START_SECONDS = 60
_CLAIM_ID = re.compile(r"(<[^<>\s]*>)#\S*")
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Bindings:
    """One query at a time. After a failure comes a new process, which rereads configuration and tokens."""

    def __init__(self, pool: str | None) -> None:
        self._pool = pool
        self._process: asyncio.subprocess.Process | None = None
        self._collectors: list[str] = []
        self.collector: str | None = None
        """Of a pool with several collectors, the one that answered last."""

    async def ask(self, query: Query, who: str, timeout: float) -> list[bytes]:
        """Each ad as JSON text. `who` names the daemon in errors.

        HTCondor would pick one of a pool's collectors at random for each query, and wait for it even if it hangs.
        """
        failed: list[str] = []
        while True:
            try:
                return await self._ask_one(query, who, timeout)
            except UnreachableError as error:
                if "schedd" in query or not self.collector:
                    raise
                failed.append(self.collector)
                if not (others := [name for name in self._collectors if name not in failed]):
                    raise UnreachableError(f"{error}. Tried: {', '.join(failed)}") from None
                self.collector = others[0]

    async def _ask_one(self, query: Query, who: str, timeout: float) -> list[bytes]:
        try:
            if self._process is None or self._process.returncode is not None:
                await self.close()
                await self._start()
            async with asyncio.timeout(timeout):
                return await self._exchange(query | {"pool": self.collector or self._pool, "timeout": timeout})
        except BaseException as error:
            await self.close()
            if isinstance(error, TimeoutError):
                raise UnreachableError(f"{who} did not answer within {timeout:g} s") from None
            if isinstance(error, UnreachableError):
                raise UnreachableError(f"cannot query {who}: {error}") from None
            if isinstance(error, OSError | EOFError | ValueError):
                raise UnreachableError(
                    f"cannot query {who}: HTCondor's bindings stopped; see `condor_status`"
                ) from None
            raise

    async def close(self) -> None:
        if process := self._process:
            # `process.kill()` reaps a worker that has just ended, and asyncio then warns that it is unknown.
            with suppress(ProcessLookupError):
                if process.returncode is None:
                    os.kill(process.pid, signal.SIGKILL)
            # Waiting alone would never end while unread output fills the pipe.
            await process.communicate()
            self._process = None

    async def _start(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", str(Path(__file__).with_name("worker.py")), str(os.getpid())),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env=os.environ,  # Not the C environment, which loading the ClassAd library changes for a moment.
            limit=2**20,
        )
        # Loading the bindings is no part of a daemon's time to answer.
        async with asyncio.timeout(_START_SECONDS):
            (configured,) = await self._exchange({})
        self._collectors = words(self._pool or decoded(configured).get("collectors"))
        if self.collector not in self._collectors:
            self.collector = self._collectors[0] if len(self._collectors) > 1 else None

    async def _exchange(self, query: Query) -> list[bytes]:
        assert self._process and self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(query).encode() + b"\n")
        ads: list[bytes] = []
        while True:
            status, size = (await self._process.stdout.readline()).split()
            body = await self._process.stdout.readexactly(int(size))
            if status == b"end":
                return ads
            if status != b"ads":
                raise UnreachableError(_CLAIM_ID.sub(r"\1", " ".join(body.decode().split()))[:300].rstrip("."))
            ads += body.split(b"\0")


def decoded(ad: bytes) -> Attributes:
    """An empty ad if it is not JSON."""
    try:
        return lowered(_decode(ad))
    except (msgspec.DecodeError, RecursionError):
        pass
    try:
        return lowered(json.loads(ad, strict=False))
    except (ValueError, RecursionError):
        return {}
