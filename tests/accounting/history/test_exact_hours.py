"""For any run of events, the hours equal a naive second-by-second count. LAB_HISTORY_RUNS sets how many runs."""

import os
import random
from bisect import bisect_right
from collections import Counter
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from gputally.demand import WaitingJob
from gputally.fit import JobShape
from gputally.periods import SECOND, micros, midnights
from gputally_accounting.history.questions.answers import View
from gputally_accounting.history.rollups import roll_up, thin
from gputally_accounting.store import Database, Recorder
from gputally_accounting.store.journal import fold
from gputally_core.states.tally import tally
from gputally_runtime.messaging.history_requests import Stretches, Sums
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of
from tests.accounting.history.asking import table_of
from tests.accounting.history.sites import START, job, node

SECONDS = 4 * 86400
ZONES = [ZoneInfo(name) for name in ("UTC", "America/Chicago", "Asia/Kathmandu")]
ZERO = micros(START)
QUESTIONS = {
    "total": ("state", ["model", "tier", "state"], "unit_us"),
    "node": ("state", ["node", "state"], "unit_us"),
    "offered": ("state", ["tier"], "offered_us"),
    "user": ("holder", ["user", "state"], "unit_us"),
    "waiting": ("waiting", ["kind"], "unit_us"),
}


def any_node(rng, name):
    """Its holders may want more than it has."""
    holders = [
        job(user, rng.randint(1, 4), backfill=rng.random() < 0.3) for user in rng.sample("xyz", rng.randint(0, 3))
    ]
    return node(
        name,
        *holders,
        gpus=rng.choice([4, 8, 8, 8]),
        model=rng.choice(["A100", "A100", "A100", "T4"]),
        owners=["physics"] * (rng.random() < 0.3),
        blocked="cordoned" if rng.random() < 0.15 else None,
        cpu_milli=rng.choice([None, None, 200]),
    )


class Truth:
    """What was so in each second, kept with no thought for intervals."""

    def __init__(self):
        self.nodes, self.waiting, self.worlds = {}, {}, []
        self.world_at, self.vouched = [None] * SECONDS, [False] * SECONDS

    def hold_from(self, second):
        self.world_at[second] = len(self.worlds)
        self.worlds.append((list(self.nodes.values()), sum(self.waiting.values())))

    def vouch(self, first, until):
        self.vouched[first:] = [True] * (min(until, SECONDS) - first) + [False] * (SECONDS - until)

    def seconds(self):
        world = None
        for second in range(SECONDS):
            world = world if self.world_at[second] is None else self.world_at[second]
            yield second, world, self.vouched[second]

    def count(self, edges):
        spent = Counter(
            (edges[bisect_right(edges, second) - 1], world, vouched)
            for second, world, vouched in self.seconds()
            if edges[0] <= second < edges[-1]
        )
        sums = {name: Counter() for name in (*QUESTIONS, "capacity", "four free")}
        for (bucket, world, vouched), seconds in spent.items():
            snapshots, wanted = self.worlds[world]
            sums["waiting"][bucket, "whole"] += seconds * wanted * vouched
            sums["four free"][()] += seconds * (vouched and any(s.groups[0].free >= 4 for s in snapshots))
            for snapshot in snapshots:
                [device] = snapshot.facts.devices
                sums["capacity"][()] += seconds * device.count
                for units in snapshot.units:
                    state = units.state if vouched else "unknown"
                    sums["total"][bucket, device.model, units.tier, state] += seconds * units.count
                    sums["node"][bucket, snapshot.node, state] += seconds * units.count
                    sums["offered"][bucket, units.tier] += seconds * units.backfill_available * vouched
                for holder in snapshot.facts.holders:
                    state = "backfill" if holder.backfill else "allocated"
                    sums["user"][bucket, holder.user, state] += seconds * holder.units["gpu"] * vouched
        return {name: +counter for name, counter in sums.items()}


def play(rng, database, cursor):
    truth, recorder, second, zone = Truth(), Recorder(database), 0, rng.choice(ZONES)
    valid_until = 0
    for step in range(10**6):
        now, name, luck = START + timedelta(seconds=second), rng.choice("abc"), rng.random()
        if step == 0 or luck < 0.3:
            valid_until = second + rng.choice([600, 7200, 40000])
            recorder.vouch("s", now, START + timedelta(seconds=valid_until))
            truth.vouch(second, valid_until)
        elif luck < 0.65:
            truth.nodes[name] = tally("s", traits_of("kubernetes"), any_node(rng, name), Settings().rules, now)
            for _ in range(rng.choice([1, 1, 2])):
                recorder.node(truth.nodes[name], now)
        elif luck < 0.7:
            truth.nodes.pop(name, None)
            recorder.node_gone("s", name, now)
        elif luck < 0.78:
            waiting = WaitingJob(id=name, shape=JobShape(gpus=rng.randint(1, 8)), jobs=rng.randint(1, 3))
            truth.waiting[name] = waiting.jobs * waiting.shape.gpus
            recorder.waiting("s", waiting, now)
        elif luck < 0.83:
            truth.waiting.pop(name, None)
            recorder.waiting_ended("s", name, now)
        elif luck < 0.86:
            recorder.doubt("s", now)
            truth.vouch(second, second)
        elif luck < 0.9:
            # A restart, after which everything is recorded again.
            recorder.flush(cursor)
            recorder = Recorder(database)
            for snapshot in truth.nodes.values():
                recorder.node(snapshot, now)
        elif luck < 0.97:
            recorder.flush(cursor)
        else:
            zone = rng.choice([zone, zone, *ZONES])
            roll_up(database, cursor, zone, rng.choice([1, 32]))
        truth.hold_from(second)
        second += rng.choice([0, 1, rng.randrange(600), rng.randrange(20000), -second % 86400 * (rng.random() < 0.1)])
        if second >= SECONDS:
            break
    recorder.flush(cursor)
    while roll_up(database, cursor, zone):
        pass
    return truth


def answered(view, name, edges):
    topic, by, measure = QUESTIONS[name]
    rows = table_of(view, Sums(topic, [ZERO + edge * SECOND for edge in edges], by, [measure])).rows
    return {((bucket - ZERO) // SECOND, *key): amount / SECOND for bucket, *key, amount in rows if amount}


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAB_HISTORY_RUNS", "4"))))
def test_hours_equal_a_second_by_second_count(tmp_path, seed):
    rng, now = random.Random(seed), ZERO + SECONDS * SECOND
    with Database.open(tmp_path, Settings()) as database, database.cursor() as cursor:
        truth = play(rng, database, cursor)
        fold(database, cursor)
        marks = midnights(ZERO, rng.choice(ZONES))
        days = [(next(marks) - ZERO) // SECOND for _ in range(5)][1:]
        cuts = days if seed % 2 else rng.sample(range(1, SECONDS), rng.choice([1, 2, 40]))
        edges = sorted({rng.choice([0, 5000]), *cuts, SECONDS})
        expected = truth.count(edges)
        for use_rollups in (True, False):
            view = View(cursor, now, use_rollups=use_rollups)
            found = {name: answered(view, name, edges) for name in QUESTIONS}
            assert found == {name: expected[name] for name in QUESTIONS}
            assert sum(found["total"].values()) == expected["capacity"][()] > 0
        stretches = table_of(view, Stretches(ZERO + edges[0] * SECOND, now, 4, {})).rows
        assert sum(end - start for start, end in stretches) == expected["four free"][()] * SECOND

        whole = {name: answered(view, name, [-86400, SECONDS]) for name in QUESTIONS}
        assert thin(database, cursor, now, keep_days=2)
        assert {name: answered(View(cursor, now), name, [-86400, SECONDS]) for name in QUESTIONS} == whole
