"""Starts the real ingest runtime or the real accounting service, with hooks by which a test orders a fault.

    python -m tests.faults.launcher ingest|accounting ORDERS_DIRECTORY [SEED NODES]

An order is a file in that directory. The clock is skewed inside this process only.
"""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import gputally.base
from tests.faults import workload

ROLE, ORDERS = sys.argv[1], Path(sys.argv[2])
true_time_ns = time.time_ns


def skew() -> float:
    with suppress(FileNotFoundError, ValueError):
        return float((ORDERS / "skew").read_text())
    return 0


def ordered(name: str) -> bool:
    """True once for each order."""
    try:
        (ORDERS / name).unlink()
    except FileNotFoundError:
        return False
    return True


def run_ingest() -> None:
    """Events are dated with their tick and each tick is noted first, so that the truth is exact on a busy machine."""
    tick, offset = workload.tick_now(), skew()
    gputally.base.utc_now = lambda: datetime.fromtimestamp(tick / workload.TICKS_A_SECOND + offset, UTC)
    from gputally.inventory import SourceReport
    from gputally_ingest import service as ingest

    work = workload.Workload(int(sys.argv[3]), int(sys.argv[4]))
    witness = os.open(ORDERS.parent / "witness", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def follower(source):
        async def follow(publisher):
            nonlocal tick, offset
            tamper_with(publisher)
            beat_at = 0
            while True:
                tick, offset = workload.tick_now(), skew()
                beat = tick - beat_at >= workload.HEARTBEAT_TICKS
                os.write(witness, f"{tick} {int(beat)} {source}\n".encode())
                nodes = [workload.facts(name, *held) for name, held in work.held(source, tick).items()]
                publisher.replace(nodes, work.waiting(tick))
                if beat:
                    beat_at = tick
                    publisher.heartbeat(SourceReport(fingerprint=source), workload.LIMIT_SECONDS)
                await asyncio.sleep(workload.seconds_to_next_tick() + 0.002)

        return follow

    ingest.serve("ingest-kubernetes", "kubernetes", {name: follower(name) for name in workload.SOURCES}, settings())


def tamper_with(publisher) -> None:
    put, held = publisher.outbox.put, []

    def tampered(subject, body):
        if not subject.endswith("node_observed"):
            put(subject, body)
        elif ordered("lose"):
            pass
        elif ordered("reorder"):
            held.append((subject, body))
            return
        elif ordered("repeat"):
            put(subject, body)
            put(subject, body)
        elif ordered("oversize"):
            put(subject, body[:-1] + b',"padding":"%b"}' % (b"x" * 2**21))
        elif ordered("garble"):
            put(subject, body.replace(b'"count":8', b'"count":-8'))
        elif ordered("later"):
            put(subject, json.dumps({**json.loads(body), "added_later": [1]}).encode())
            publisher._send("node_weighed", b'"grams":1')
        else:
            put(subject, body)
        while held:
            put(*held.pop())

    publisher.outbox.put = tampered


def run_accounting() -> None:
    gputally.base.utc_now = lambda: datetime.fromtimestamp(time.time(), UTC)
    from gputally_accounting import processor, service

    commit = processor.EventProcessor._commit

    def commit_or_die(*arguments):
        if ordered("die-before-commit"):
            os.kill(os.getpid(), signal.SIGKILL)
        commit(*arguments)
        if ordered("die-after-commit"):
            os.kill(os.getpid(), signal.SIGKILL)

    processor.EventProcessor._commit = commit_or_die
    service.serve(settings())


def settings():
    from gputally_runtime.settings.loading import load_settings

    return load_settings()


if __name__ == "__main__":
    from gputally.errors import GputallyError

    time.time_ns = lambda: true_time_ns() + int(skew() * 10**9)
    time.time = lambda: time.time_ns() / 10**9
    try:
        {"ingest": run_ingest, "accounting": run_accounting}[ROLE]()
    except GputallyError as error:
        print(f"gputally: {error}", file=sys.stderr)
        sys.exit(2)
