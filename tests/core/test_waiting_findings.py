from datetime import timedelta

import pytest

from gputally.demand import WaitingJob
from gputally.fit import JobShape
from gputally_core.views.privacy import hide_in_job
from tests.core.builders import GPU, NOW, ledger_of, node

MINUTE = timedelta(minutes=1)


def waiting(name, minutes, gpus=1, **more):
    shape = JobShape(gpus=gpus, resource=GPU)
    return WaitingJob(id=name, workload=f"ns/{name}", shape=shape, since=NOW - minutes * MINUTE, **more)


def found(ledger, now=NOW):
    return {finding.code: finding.evidence["workloads"] for finding in ledger.demand_findings(now)}


@pytest.mark.parametrize(
    ("held", "minutes", "expected"),
    [(5, 15, {"waiting_beside_free": ["ns/a"]}), (5, 14, {}), (8, 600, {})],
)
def test_only_a_long_wait_beside_free_gpus_is_a_finding(held, minutes, expected):
    ledger = ledger_of(node(held=held))
    ledger.put_waiting(waiting("a", minutes))
    ledger.put_waiting(waiting("new", 1))
    assert found(ledger) == expected


def test_gpus_that_have_only_just_come_free_are_no_finding():
    ledger = ledger_of(node(held=8))
    ledger.put_waiting(waiting("a", 600))
    assert found(ledger) == {}
    ledger.put(node(held=7), NOW)
    assert found(ledger, NOW + 2 * MINUTE) == {}
    [finding] = ledger.demand_findings(NOW + 3 * MINUTE)
    assert finding.message == "1 job waits for 1 NVIDIA GPU, for over 15 min, although such GPUs are free"
    assert "`gputally why ns/a`" in finding.remedy


def test_a_job_that_its_reader_knows_to_be_hopeless_is_told_apart_from_others_of_its_shape():
    ledger = ledger_of(node())
    ledger.put_waiting(waiting("typo", 0, never="no node has the label owner=zelda"))
    ledger.put_waiting(waiting("held", 60))
    assert found(ledger) == {"unschedulable_demand": ["ns/typo"], "waiting_beside_free": ["ns/held"]}


def test_hidden_names_reach_neither_finding():
    ledger = ledger_of(node())
    ledger.put_waiting(hide_in_job(waiting("zelda-1", 0, never="no node has the label owner=zelda")))
    ledger.put_waiting(hide_in_job(waiting("zelda-2", 60)))
    findings = ledger.demand_findings(NOW)
    assert len(findings) == 2 and "zelda" not in str(findings)
