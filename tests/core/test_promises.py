"""Neither a yes nor a no says more than the evidence does."""

import pytest

from gputally.demand import WaitingJob
from gputally.facts import Taint
from gputally.fit import JobShape
from gputally.inventory import SourceReport
from tests.core.builders import CATALOGUE, NOW, UNTIL, fit, ledger_of, machine, node, resource, site_of, slot


def demand_codes(ledger, gpus, **more):
    ledger.put_waiting(WaitingJob(id="job", shape=JobShape(gpus=gpus)))
    return [finding.code for finding in ledger.demand_findings(NOW, **more)]


@pytest.mark.parametrize(("given", "placements"), [("team=x:NoSchedule", 0), ("team:NoExecute", 8), ("team=x", 8)])
def test_a_toleration_that_names_an_effect_tolerates_no_other(given, placements):
    tainted = node(taints=[Taint(key="team", value="x", effect="NoExecute")])
    assert fit(tainted, toleration=[given]).placements == placements


@pytest.mark.parametrize(
    ("label", "memory_gb"),
    [("NVIDIA-GH200-480GB", 96), ("GH200_480GB", 96), ("NVIDIA-H100-NVL", 94), ("nvidia-tesla-a100", 40)],
)
def test_a_product_label_given_as_the_model_finds_its_own_cards_only(label, memory_gb):
    unit = CATALOGUE.identify(label)
    assert unit.memory_gb == memory_gb
    site = site_of(
        node("own", devices=[resource(2, model=unit.model, memory_gb=memory_gb)]),
        node("other", devices=[resource(8, model=unit.model, memory_gb=80)]),
    )
    assert site.fit(NOW, JobShape(model=label)).placements == 2
    assert [group.total for group in site.availability(NOW, model=label).groups] == [2]


@pytest.mark.parametrize(
    ("product", "memory_mib", "memory_gb"),
    [("l4", 91552, 24), ("a100", 327680, None), ("RTX 4090", 49140, 48), ("H100-NVL-MIG-1g.12gb-SHARED", None, 12)],
)
def test_a_unit_is_not_given_the_memory_of_its_machine_or_card(product, memory_mib, memory_gb):
    assert CATALOGUE.identify(product, memory_mib=memory_mib).memory_gb == memory_gb


@pytest.mark.parametrize(
    ("degraded", "verdict", "codes"), [(False, "no", ["unschedulable_demand"]), (True, "unknown", [])]
)
def test_only_a_source_that_was_read_whole_is_known_to_have_no_gpus(degraded, verdict, codes):
    ledger, site = ledger_of(), site_of()
    report = SourceReport(degraded=degraded)
    site.put_source(ledger.snapshot(now=NOW, valid_until=UNTIL, report=report, last_heartbeat=NOW))
    assert site.fit(NOW, JobShape()).verdict == verdict
    assert demand_codes(ledger, 1, degraded=degraded) == codes


def test_a_job_larger_than_every_slot_waits_in_vain():
    static = machine(slots=[slot(gpu, name=gpu, jobs=1) for gpu in "abcd"], largest_slot=1)
    assert demand_codes(ledger_of(static), 2) == ["unschedulable_demand"]
    assert demand_codes(ledger_of(static), 1) == []
