"""Idle jobs, from the average that HTCondor gives since each job began."""

import pytest

from gputally_ingest_htcondor.classads.attributes import lowered
from gputally_ingest_htcondor.slots.ads import AdReader
from gputally_ingest_htcondor.slots.idle import IdleJobs
from gputally_ingest_htcondor.slots.machines import machine_facts
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from tests.ingest_htcondor.builders import NOW, A, B, C, D, job, observed, slot, tallied

SETTINGS = Settings()


def ads(average, now=NOW, started=NOW - 7200, **more):
    times = {"LastHeardFrom": now, "DaemonStartTime": 1}
    held = job("slot1_1", [A, B], GPUsAverageUsage=average, JobStart=started, GlobalJobId="ap#7.0#1", **times | more)
    return [slot(available=[C, D], **times), held]


@pytest.mark.parametrize(
    ("given", "idle"),
    [
        (ads(0.0), True),
        (ads(0.04), True),
        (ads(0.08), False),  # One of its two GPUs may be at 8%.
        (ads(None), False),
        (ads(None, DeviceGPUsAverageUsage=0.0), False),
        (ads(0.0, started=NOW - 1700), False),
        (ads(0.0, Activity="Idle"), False),
    ],
)
def test_one_reading_goes_by_the_average(given, idle):
    (node,) = tallied(observed(given).nodes)
    assert [finding.code for finding in node.findings] == ["held_but_idle"] * idle
    assert sum(group.allocated for group in node.groups) == 2


def follow(uses, busy_before=0.0):
    """An ad every five minutes, after that much use; None is an ad that was not seen. Gives the holder each time."""
    idle, reader, busy, seen = IdleJobs(SETTINGS), AdReader(SETTINGS), busy_before * 7200, []
    for step, use in enumerate(uses, 1):
        busy, now = busy + 300 * (use or 0), NOW + 300 * step
        if use is not None:
            own = [reader.read(lowered(ad), now) for ad in ads(busy / (7200 + 300 * step), now)]
            seen += idle.marked(machine_facts(own, SETTINGS.htcondor, load_catalogue(SETTINGS)), own).holders
    return seen


def marks(holders):
    return "".join("I" if holder.idle_since else "." for holder in holders)


def test_a_job_that_stalls_is_idle_after_the_window_though_its_average_is_high():
    seen = follow([2, *[0] * 8, 2], busy_before=2)
    assert marks(seen) == "......III."
    assert seen[6] == seen[8]
    assert (seen[6].idle_since.timestamp(), seen[6].utilisation) == (NOW + 300, 0)


def test_a_job_that_starts_to_work_is_not_idle_though_its_average_is_low():
    assert marks(follow([0, 0, 0.5, 0.5])) == "II.."


def test_a_gap_between_ads_starts_the_window_again():
    assert marks(follow([0, 0, 0, None, None, *[0] * 7], busy_before=2)) == ".........I"
