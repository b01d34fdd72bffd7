"""Checks every snapshot, and every second of history, against what the real schedulers were running."""

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from random import Random
from statistics import median
from typing import NamedTuple

import httpx

from tests.faults.audit import ROUNDING, next_second, stamp
from tests.faults.faults import Fault
from tests.faults.observer import STATES, Observer, seconds
from tests.faults.schedulers.load import Jobs, Load, Pods
from tests.harness import Cluster, Pool, wait_until

CLUSTER, POOL = "prod", "campus"
LIMIT_SECONDS = 12
SETTINGS = {
    "kubernetes": {"limit_seconds": LIMIT_SECONDS, "timeout_seconds": 5},
    "htcondor": {"stale_seconds": LIMIT_SECONDS, "poll_seconds": 1, "timeout_seconds": 5, "queue_poll_seconds": 3},
}
"""The usual minute would make each fault last as long."""
ANSWER_SECONDS = 3
"""How long after it left a scheduler an answer may be read, and dated."""
ROUNDS = int(os.environ.get("LAB_ROUNDS", 0))


def chosen(faults: list[Fault], usual: list[Fault] | None = None) -> list[Fault]:
    """The usual ones; or, with LAB_ROUNDS, all of them that often, in a seeded order. LAB_FAULT picks by name."""
    random = Random(os.environ.get("LAB_SEED", "1"))
    shuffled = [fault for _ in range(ROUNDS) for fault in random.sample(faults, len(faults))]
    return [fault for fault in shuffled or usual or faults if os.environ.get("LAB_FAULT", "") in fault.name]


def untrue(counts: dict[str, float], load: Load, start: float, end: float) -> str | None:
    """Why these counts were true at no moment of that time. Unknown units are never wrong."""
    fewest, most = load.between(start, end)
    idle = counts["free"] + counts["reserved"] + counts["stranded"]
    if abs(sum(counts.values()) - load.gpus) > 0.05:
        return f"{counts} do not sum to {load.gpus}"
    if counts["allocated"] > most + ROUNDING or idle > load.gpus - fewest + ROUNDING:
        return f"{counts}, while {fewest} to {most} were in use"
    return f"{counts}, while all were in service" if counts["backfill"] or counts["unavailable"] else None


class _Subscriber(Observer):
    limit_seconds = LIMIT_SECONDS

    def __init__(self, url: str, loads: dict[str, Load]):
        super().__init__([url], None)
        self._loads = loads

    def _check_fresh(self, snapshot, nodes):
        """When a figure expires, it may be as old as the limit, and no older."""
        source, expiry = snapshot["source"], seconds(snapshot["valid_until"])
        counts = {state: sum(group[state] for group in snapshot["groups"]) for state in STATES}
        wrong = untrue(counts, self._loads[source], expiry - LIMIT_SECONDS - ANSWER_SECONDS, time.time())
        assert not wrong, wrong
        self.counts["compared"] += 1
        if not counts["unknown"]:
            self.proven[source] = seconds(snapshot["last_heartbeat"])


class _Episode(NamedTuple):
    fault: Fault
    start: int
    end: int
    recovery: float


class Audit(ExitStack):
    """Puts load on an empty cluster and an idle pool, which a running stack reads as `prod` and `campus`."""

    def __init__(self, cluster: Cluster, pool: Pool, url: str, nats_url: str):
        super().__init__()
        self.cluster, self.pool = cluster, pool
        self.loads = {CLUSTER: Pods(cluster), POOL: Jobs(pool)}
        self.http = self.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
        self._subscriber = _Subscriber(nats_url, self.loads)
        self._blind: list[tuple[str, float, float]] = []

    def get(self, path: str, **parameters) -> dict:
        return self.http.get(path, params=parameters).raise_for_status().json()

    def wait_until_right(self) -> None:
        """Until a heartbeat from after this call has reached a subscriber and the query service, with true counts."""
        since = time.time()

        def right():
            assert not self._subscriber.wrongs, self._subscriber.wrongs
            if not all(self._subscriber.proven.get(source, 0) >= since for source in self.loads):
                return False
            sources = self.get("/v1/availability")["sources"]
            fresh = {s["name"] for s in sources if s["status"] != "stale" and seconds(s["last_heartbeat"]) >= since}
            return fresh == self.loads.keys()

        wait_until(right, "the site to be right again", timeout=150, interval=0.2, ignoring=httpx.HTTPError)

    def wait_until_unknown(self, *sources: str) -> None:
        def unknown(source):
            answer = self.get("/v1/availability", source=source)
            unknown = sum(group["unknown"] for group in answer["groups"])
            return answer["sources"][0]["status"] == "stale" and unknown == self.loads[source].gpus

        what = f"{sources} to be unknown"
        wait_until(lambda: all(map(unknown, sources)), what, interval=0.2, ignoring=httpx.HTTPError)

    @contextmanager
    def out_of_reach(self, *sources: str):
        """For a time in which ingest cannot read them: they must expire within the limit, and history be unknown."""
        start = time.time() + ANSWER_SECONDS
        self.wait_until_unknown(*sources)
        yield
        for source in sources:
            [said] = self.get("/v1/availability", source=source)["sources"]
            assert seconds(said["valid_until"]) <= start + LIMIT_SECONDS, said
            self._blind.append((source, start, time.time()))

    def endure(self, faults: list[Fault], inflict: Callable[[Fault], None]) -> None:
        """Inflicts each in turn, prints the table of docs/faults.md, and fails on any wrong figure."""
        all_gpus = sum(load.gpus for load in self.loads.values())
        wait_until(
            lambda: sum(g["free"] + g["reserved"] for g in self.get("/v1/availability")["groups"]) == all_gpus,
            "an idle site",
            interval=0.2,
            ignoring=httpx.HTTPError,
        )
        self._subscriber.start()
        self.callback(self._subscriber.stop)
        for load in self.loads.values():
            self.enter_context(load)
        self.wait_until_right()
        episodes, end = [], next_second()
        for fault in faults:
            print(f"{stamp(time.time())} {fault.name}")
            # A fault may cost the time since the last heartbeat, which must be its own too.
            self.wait_until_right()
            inflict(fault)
            ended = time.monotonic()
            self.wait_until_right()
            recovery = time.monotonic() - ended
            episodes.append(_Episode(fault, end, end := next_second(), recovery))
        self.wait_until_right()
        history = {source: self._history(source, episodes[0].start, end) for source in self.loads}
        print(self._table(episodes, history))
        assert self._subscriber.counts["compared"] > len(faults)
        assert all(load.changes for load in self.loads.values())
        assert not [wrong for episode in episodes for wrong in self._wrongs(episode, history)]
        for source, start, stop in self._blind:
            known = [
                t for t in range(math.ceil(start), int(stop)) if history[source][t]["unknown"] < self.loads[source].gpus
            ]
            assert not known, f"history of {source} is known at {known}, when it could not be read"

    def _history(self, source: str, start: int, end: int) -> dict[int, dict[str, float]]:
        """Each second's mean counts, which must sum to what /v1/usage says."""
        found = {}
        for first in range(start, end, 1000):
            last = min(first + 1000, end)
            [series] = self.get("/v1/history", source=source, start=stamp(first), end=stamp(last), step=1)["series"]
            for place, second in enumerate(range(first, last)):
                found[second] = {state: series["states"][state][place] or 0 for state in STATES}
        usage = self.get("/v1/usage", source=source, start=stamp(start), end=stamp(end), by="state")
        hours = {row["state"]: row["gpu_hours"] for row in usage["rows"]}
        for state in STATES:
            total = sum(counts[state] for counts in found.values())
            assert abs(hours.get(state, 0) * 3600 - total) <= 0.5 + ROUNDING * len(found) ** 0.5, (source, state)
        return found

    def _wrongs(self, episode: _Episode, history):
        """A change is dated when ingest hears of it, which an outage shorter than the limit may delay."""
        late = LIMIT_SECONDS + ANSWER_SECONDS if episode.fault.cost == "timing" else 2 * ANSWER_SECONDS
        for source, load in self.loads.items():
            for second in range(episode.start, episode.end):
                counts = history[source][second]
                wrong = untrue(counts, load, second - late, second + 1)
                # The ads of a slot and of its parent come one by one, and the GPU between them is unknown.
                if episode.fault.cost == "nothing" and counts["unknown"] > (source == POOL) + ROUNDING:
                    wrong = f"{counts}, though ingest was looking"
                if wrong:
                    yield f"{episode.fault.name}: {source} at {stamp(second)}: {wrong}"

    def _table(self, episodes: list[_Episode], history) -> str:
        rows = [
            "\n| Fault | Runs | Recovery, median (s) | Worst (s) | Cluster unknown (s) | Pool unknown (s) |",
            "|---|--:|--:|--:|--:|--:|",
        ]
        for name in sorted({episode.fault.name for episode in episodes}):
            runs = [episode for episode in episodes if episode.fault.name == name]
            times = [episode.recovery for episode in runs]
            unknown = [
                sum(history[source][t]["unknown"] for run in runs for t in range(run.start, run.end)) / load.gpus
                for source, load in self.loads.items()
            ]
            figures = (median(times), max(times), *(total / len(runs) for total in unknown))
            rows.append(f"| {name} | {len(runs)} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")
        changes = {source: load.changes for source, load in self.loads.items()}
        lasted = episodes[-1].end - episodes[0].start
        return "\n".join([*rows, f"{len(episodes)} faults in {lasted} s, {changes}, {dict(self._subscriber.counts)}"])
