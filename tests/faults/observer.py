"""A plain subscriber that checks every snapshot that is published, by rules of its own."""

import asyncio
import json
import threading
import time
from collections import Counter
from datetime import datetime

import nats

from gputally.digests import DigestSet
from tests.faults.workload import LIMIT_SECONDS, TICKS_A_SECOND, Workload

STATES = ("free", "reserved", "stranded", "allocated", "backfill", "unavailable", "unknown")
CLOCK_TOLERANCE = 2.1


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class Observer(threading.Thread):
    limit_seconds = LIMIT_SECONDS

    def __init__(self, urls: list[str], workload: Workload):
        super().__init__(daemon=True)
        self.wrongs: list[str] = []
        self.counts = Counter()
        self.proven: dict[str, float] = {}
        """The heartbeat of each source's latest snapshot that was fresh and agreed with the truth, node for node."""
        self._urls, self._workload = urls, workload
        self._order: dict[str, tuple[int, int]] = {}
        self._nodes: dict[str, dict[str, dict]] = {}
        self._stopping = threading.Event()

    def run(self):
        asyncio.run(self._listen())

    def stop(self):
        self._stopping.set()
        self.join()

    async def _listen(self):
        async def quiet(_):
            pass

        connection = nats.NATS()
        options = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.1, "error_cb": quiet}
        connecting = asyncio.create_task(connection.connect(self._urls, **options))
        while not (connecting.done() or self._stopping.is_set()):
            await asyncio.sleep(0.02)
        if connecting.done():
            await connection.subscribe("gputally.v1.availability.>", cb=self._take)
            while not self._stopping.is_set():
                await asyncio.sleep(0.1)

    async def _take(self, message):
        self.counts["snapshots"] += 1
        try:
            self._check(message.subject, json.loads(message.data))
        except Exception as wrong:
            self.wrongs.append(f"{time.time():.2f} {message.subject}: {wrong!r}")

    def _check(self, subject, body):
        order = body["epoch"], body["sequence"]
        assert order > self._order.get(subject, (0, 0)), f"{order} came after {self._order[subject]}"
        self._order[subject] = order
        for group in body["groups"]:
            assert min(group[state] for state in STATES) >= 0, group
            assert sum(group[state] for state in STATES) == group["total"], group
            assert group["backfill_available"] <= group["free"] + group["reserved"], group
            assert body.get("status") != "stale" or group["unknown"] == group["total"], group
        nodes = self._nodes.setdefault(body["source"], {})
        if "node" in body:
            nodes[body["node"]] = body
            if body["gone"]:
                del nodes[body["node"]]
        elif body["status"] != "stale":
            left = seconds(body["valid_until"]) - time.time()
            assert left <= self.limit_seconds + CLOCK_TOLERANCE, body["valid_until"]
            if "nodes_digest" in body:
                self._check_fresh(body, nodes)

    def _check_fresh(self, snapshot, nodes):
        """Each node must be as it truly was at some moment since the heartbeat that vouches for it."""
        source, beat = snapshot["source"], seconds(snapshot["last_heartbeat"])
        assert abs(seconds(snapshot["valid_until"]) - beat - LIMIT_SECONDS) < 1e-3
        if seconds(snapshot["valid_until"]) < time.time():
            return
        if len(nodes) > snapshot["nodes"]:
            # While we were away we may have missed word that a node is gone.
            for name in [name for name, node in nodes.items() if time.time() - seconds(node["as_of"]) > 8]:
                if name.startswith("spot"):
                    del nodes[name]
        digests = DigestSet()
        for name, node in nodes.items():
            digests.put(name, node["digest"])
        if digests.combined != snapshot["nodes_digest"]:
            return
        said = {name: sum(group["allocated"] for group in node["groups"]) for name, node in nodes.items()}
        assert sum(said.values()) == sum(group["allocated"] for group in snapshot["groups"])
        assert 8 * len(said) - sum(said.values()) == sum(group["free"] for group in snapshot["groups"])
        # A heartbeat from a clock that runs ahead is dated by its arrival, and so a little late.
        skewed = any(finding["code"] == "clock_skew" for finding in snapshot["findings"])
        first = round(beat * TICKS_A_SECOND) - (20 if skewed else 0)
        truths = [self._workload.held(source, tick) for tick in range(first, int(time.time() * TICKS_A_SECOND) + 1)]
        for name in said.keys() | truths[0].keys():
            true = {truth[name][1] if name in truth else None for truth in truths}
            assert said.get(name) in true, f"{name} is said to have {said.get(name)} allocated, and had {true}"
        self.counts["compared"] += 1
        self.proven[source] = beat
