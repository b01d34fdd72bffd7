"""Under any fault gputally may say unknown. It may not go on saying free, lose history or count an hour twice.

LAB_FAULTS=200 LAB_SEED=7 pytest tests/faults/test_faults.py -k random -s    prints the table of docs/faults.md.
"""

import os
import time
from random import Random
from statistics import median
from typing import NamedTuple

import pytest

from tests.faults.audit import ROUNDING, Second, audit, next_second
from tests.faults.faults import FAULTS, Fault
from tests.faults.site import Site
from tests.faults.workload import Workload
from tests.harness import NatsServer

SEED = int(os.environ.get("LAB_SEED", 1))
COUNT = int(os.environ.get("LAB_FAULTS", 0))


class Episode(NamedTuple):
    fault: Fault
    start: int
    end: int
    recovery: float


def named(*words):
    return [next(fault for fault in FAULTS if word in fault.name) for word in words]


def endure(tmp_path, nats, faults):
    random, episodes = Random(SEED), []
    with Site(tmp_path, [nats], Workload(SEED)) as site:
        for name in ("accounting", "query", "ingest"):
            site.start(name)
        site.wait_until_right()
        end = next_second()
        for fault in faults:
            site.logs.append(f"{time.strftime('%FT%TZ', time.gmtime())} ----- {fault.name}")
            # A fault may cost the time since the last heartbeat, which must be its own too.
            site.wait_until_right()
            fault.inflict(site, random)
            ended = time.monotonic()
            site.wait_until_right()
            recovery = time.monotonic() - ended
            episodes.append(Episode(fault, end, end := next_second(), recovery))
        site.wait_until_right()
        seconds = audit(site, episodes[0].start, end)
        print(table(episodes, seconds), f"{dict(site.observer.counts)}", sep="\n")
        assert not site.observer.wrongs
        assert site.observer.counts["compared"] > len(faults)
        assert not [(e.fault.name, second) for e in episodes for second in during(e, seconds) if too_costly(e, second)]
    assert "Traceback" not in "\n".join(site.logs)


def during(episode: Episode, seconds: list[Second]) -> list[Second]:
    return [second for second in seconds if episode.start <= second.time < episode.end]


def too_costly(episode: Episode, second: Second) -> bool:
    if episode.fault.cost == "timing":
        return second.invented > 0.3 * (second.true_allocated + second.true_free)
    return second.wrong or (episode.fault.cost == "nothing" and second.watched and second.unknown > ROUNDING)


def table(episodes: list[Episode], seconds: list[Second]) -> str:
    rows = [
        "\n| Fault | Runs | Recovery, median (s) | Worst (s) | History unknown, mean (s) | Wrong GPU-seconds |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for fault in FAULTS:
        if runs := [episode for episode in episodes if episode.fault is fault]:
            own = [second for episode in runs for second in during(episode, seconds)]
            sources = len({second.source for second in own})
            unknown = sum(s.unknown / (s.allocated + s.free + s.unknown) for s in own) / sources / len(runs)
            wrong = sum(second.invented for second in own if second.invented > ROUNDING)
            times = [episode.recovery for episode in runs]
            rows.append(
                f"| {fault.name} | {len(runs)} | {median(times):.1f} | {max(times):.1f} | {unknown:.1f} | {wrong:.1f} |"
            )
    total = sum(second.true_allocated + second.true_free for second in seconds)
    return "\n".join([*rows, f"{len(episodes)} faults, {total:.0f} GPU-seconds"])


def test_a_crash_a_lost_event_and_a_wiped_store_heal_by_themselves(tmp_path, nats):
    endure(tmp_path, nats, named("between commit", "Event lost", "wiped"))


@pytest.mark.real
@pytest.mark.timeout(300 + 60 * COUNT)
def test_random_faults_never_make_a_count_or_an_hour_wrong(tmp_path):
    """Every fault comes once before any comes again. Unless told, it takes the newest NATS, and the other test 2.9."""
    random = Random(SEED)
    faults = [fault for _ in range(COUNT // len(FAULTS) + 1) for fault in random.sample(FAULTS, len(FAULTS))]
    only = os.environ.get("LAB_FAULT", "")
    with NatsServer(tmp_path / "nats", suite=os.environ.get("LAB_NATS", "sid")) as nats:
        endure(tmp_path, nats, [fault for fault in faults if only in fault.name][: COUNT or 6])
