"""Asks through scontrol and squeue."""

import asyncio
import os
import signal
import tempfile
from contextlib import suppress

from gputally.errors import UnreachableError
from gputally_ingest_slurm.output.snapshot import Snapshot, is_out_of_touch
from gputally_ingest_slurm.settings import SlurmSettings

# Without --all, other groups' partitions and their jobs are left out. Before 26.05, only a partition's text is whole.
_COMMANDS = {
    "nodes": "scontrol --all --details --json show nodes",
    "jobs": "squeue --all --json",
    "partitions": "scontrol --all show partitions",
    "reservations": "scontrol --json show reservations",
    "config": "scontrol show config",
    "qos": "scontrol show assoc_mgr flags=qos,assoc",
}
_ALL_LIMITS, _SLURMDBD_SECONDS = "sacctmgr --json show qos", 3
_FILTERS = ("SQUEUE_", "SCONTROL_", "SLURM_TIME_FORMAT")
"""A user's own defaults, which would leave jobs out or change the form."""


class Commands:
    name = "slurmctld"

    def __init__(self, settings: SlurmSettings) -> None:
        self._timeout = settings.timeout_seconds

    async def poll(self) -> Snapshot:
        snapshot = Snapshot()
        for kind, command in _COMMANDS.items():
            output, failure = await self._run(command, self._timeout)
            try:
                await asyncio.to_thread(snapshot.add_output, output)
            except ValueError as error:
                failure = failure or str(error)
            if failure := snapshot.failures.get(kind) or failure:
                snapshot.failures[kind] = failure
            if (kind == "nodes" and not snapshot.listed) or is_out_of_touch(failure):
                raise UnreachableError(f"`{command}` failed: {failure or 'it listed no nodes'}")
        if not all(qos.is_whole for qos in snapshot.qos.values()):
            with suppress(UnreachableError, ValueError):  # slurmctld works on without slurmdbd.
                snapshot.add_output((await self._run(_ALL_LIMITS, min(self._timeout, _SLURMDBD_SECONDS)))[0])
        return snapshot

    async def _run(self, command: str, timeout: float) -> tuple[bytes, str]:
        """Its output, and what it said if it failed. A file takes hundreds of MB much faster than a pipe."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as said:
            try:
                process = await asyncio.create_subprocess_exec(
                    *command.split(),
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=output,
                    stderr=said,
                    env=environment | {"SLURM_JSON": "compact"},
                    start_new_session=True,
                )
            except OSError as error:
                raise UnreachableError(f"cannot run {command.split()[0]} from PATH: {error.strerror}") from None
            try:
                await asyncio.wait_for(process.wait(), timeout)
            except TimeoutError:
                raise UnreachableError(f"slurmctld did not answer `{command}` within {timeout:g} s") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
            output.seek(0)
            said.seek(0)
            lines = dict.fromkeys(said.read(10_000).decode(errors="replace").splitlines())
            failure = "; ".join(lines)[-300:] or f"exit status {process.returncode}"
            return await asyncio.to_thread(output.read), failure if process.returncode else ""
