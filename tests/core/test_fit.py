import pytest

from gputally.demand import WaitingJob
from gputally.facts import Device, Promise, Resources, Taint
from gputally.fit import JobShape
from tests.core.builders import GIB, GPU, NOW, UNTIL, claim, fit, ledger_of, machine, node, pod, resource, slot


def why(answer):
    return [reason.message for reason in answer.why_not]


def test_scattered_gpus_are_explained():
    answer = fit(*(node(f"n{i}", held=5) for i in range(4)), gpus=4, model="h100")
    assert (answer.verdict, why(answer)) == ("no", ["12 H100 are free, but at most 3 on one node"])


def test_stranded_gpus_are_not_called_free_in_the_explanation():
    answer = fit(node("a", held=5, cpu=0), node("b", held=5, cpu=200), node("c", held=6), gpus=4)
    assert why(answer)[0] == "4 GPUs are free, but at most 2 on one node"


def test_a_dedicating_taint_needs_its_toleration():
    tainted = node(taints=[Taint(key="team", value="x")])
    assert why(fit(tainted)) == ["1 node is tainted team=x: add this toleration (`toleration=team=x`) if meant for you"]
    given = ("team", "team=x", "team=x:NoSchedule", "team=y")
    assert [fit(tainted, toleration=[one]).placements for one in given] == [8, 8, 8, 0]


def test_the_best_fit_comes_first():
    answer = fit(node("empty"), node("snug", held=6), node("half", held=4), gpus=2)
    assert [(found.node, found.placements) for found in answer.nodes] == [("snug", 1), ("half", 2), ("empty", 4)]


def test_one_large_job_may_fit_where_small_ones_are_stranded():
    assert fit(node(jobs=1), gpus=8).placements == 1


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ({"cpu": "65"}, "cpu"),
        ({"memory": "1Ti"}, "memory"),
        ({"gpus": 9}, "too_large"),
        ({"model": "L4"}, "other_type"),
        ({"model": "nvidia"}, "other_type"),
        ({"min_gpu_memory": 81}, "other_type"),
        ({"kind": "partition"}, "other_type"),
        ({"machine_type": "p5.48xlarge"}, "other_type"),
    ],
)
def test_each_refusal_has_its_reason(shape, reason):
    answer = fit(node(), **shape)
    assert (answer.placements, answer.why_not[0].reason) == (0, reason)


def test_eviction_frees_both_gpus_and_cpu():
    facts = node(
        cpu=4000, holders=[pod(2, backfill=True, cpu_milli=4000), pod(0, "b", backfill=True, cpu_milli=56_000)]
    )
    answer = fit(facts, cpu="8")
    assert (answer.placements, answer.placements_by_eviction, answer.why_not[0].reason) == (0, 8, "held_by_backfill")
    assert fit(facts, cpu="8", backfill=True).placements_by_eviction == 0


def test_eviction_does_not_mend_unhealthy_gpus():
    facts = node(devices=[resource(8, faults={"unhealthy": 3})], holders=[pod(8, backfill=True)])
    assert fit(facts).placements_by_eviction == 5


def test_a_nominated_pod_blocks_equal_and_lower_priority():
    facts = node(promises=[Promise(units={GPU: 6}, priority=10)])
    assert [fit(facts, priority=priority).placements for priority in (0, 10, 11)] == [2, 2, 8]


def test_a_job_takes_its_units_through_one_resource():
    facts = node(devices=[resource(3), resource(3, "amd.com/gpu")])
    assert [fit(facts, gpus=gpus).placements for gpus in (3, 4)] == [2, 0]


def test_overlapping_partitions_share_the_counters_of_their_card():
    card = Device(id="card", driver="d", consumes={"slices": 7})
    cuts = [Device(id=f"{n}", driver="d", kind="partition", consumes={"slices": 3}, counted=False) for n in range(3)]
    facts = node(devices=[card, *cuts], counters={"slices": 7})
    assert (fit(facts).placements, fit(facts, kind="partition").placements) == (1, 2)
    cut = facts.model_copy(update={"holders": [claim("0")]})
    assert (fit(cut).placements, fit(cut, kind="partition").placements) == (0, 1)


def test_owners_and_backfill_reach_a_prioritized_machine():
    facts = machine(slots=[slot("abcd"), slot("abcd", "backfill2", backfill=True)], owners=["projA"])
    shapes = ({}, {"project": "proja"}, {"project": "other"}, {"backfill": True})
    assert [fit(facts, **shape).placements for shape in shapes] == [0, 4, 0, 4]


def test_htcondor_rounds_a_request_up_to_whole_cores():
    assert fit(machine(slots=[slot("abcd", cores=5)]), cpu="1500m").placements == 2


def test_expired_figures_promise_nothing():
    answer = fit(node("a"), node("small", gpus=2), now=UNTIL, gpus=4)
    assert (answer.placements, answer.unknown_nodes, answer.verdict) == (0, 1, "unknown")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ({"gpus": 16}, ["unschedulable_demand"]),
        ({"model": "B200"}, ["unschedulable_demand"]),
        ({"memory": "1Ti"}, ["unschedulable_demand"]),
        ({"gpus": 4}, ["fragmented_demand"]),
        ({"gpus": 8}, []),
        ({"gpus": 2}, []),
    ],
)
def test_a_job_that_waits_in_vain_is_a_finding(shape, expected):
    size = Resources(cpu_milli=64_000, memory_bytes=512 * GIB)
    ledger = ledger_of(node("a", held=5, allocatable=size), node("b", held=5, allocatable=size))
    ledger.put_waiting(WaitingJob(id="w", shape=JobShape(**shape)))
    assert [finding.code for finding in ledger.demand_findings(NOW)] == expected
