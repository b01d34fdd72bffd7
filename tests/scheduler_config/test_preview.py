from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputally.scheduling import PackingOptions
from gputally_cli.one_off import OneOffReading
from gputally_core.views.packing import repack
from gputally_demo.clusters import CLUSTERS
from gputally_runtime.settings import Settings
from gputally_scheduler_config.inventory import read_cluster
from gputally_scheduler_config.packing.config import weights
from gputally_scheduler_config.packing.preview import preview
from tests.harness import node, pod
from tests.scheduler_config.sites import A100_80, dra_node, inventory, taint


def previewed(*objects):
    return preview(inventory(objects), PackingOptions())


def whole(*objects):
    answer = previewed(*objects)
    return answer.whole_nodes_free, answer.whole_nodes_free_if_packed


def spread(nodes, each=1, **options):
    return [pod(f"{name}-{index}", node=name, **options) for name in nodes for index in range(each)]


def test_it_counts_the_free_gpus_that_each_job_size_cannot_use():
    names = [f"n{index}" for index in range(16)]
    answer = previewed(*map(node, names), *spread(names, 3))
    [group] = answer.groups
    assert (answer.whole_nodes_free, answer.whole_nodes_free_if_packed, answer.holders_packed) == (0, 10, 48)
    assert [(s.gpus, s.jobs, s.unusable, s.jobs_if_packed, s.unusable_if_packed) for s in group.sizes] == [
        (1, 80, 0, 80, 0),
        (2, 32, 16, 40, 0),
        (4, 16, 16, 20, 0),
        (8, 0, 80, 10, 0),
    ]


def test_cpu_limits_the_packing_and_what_it_strands_is_shown():
    answer = previewed(*map(node, "abcd"), *spread("abcd", cpu="32"))
    assert (answer.whole_nodes_free_if_packed, answer.groups[0].stranded, answer.groups[0].stranded_if_packed) == (
        2,
        0,
        12,
    )


def test_pods_stay_with_their_model_and_their_dedicating_taints():
    assert whole(node("a"), node("b"), *spread("ab")) == (0, 1)
    assert whole(node("a"), node("b", product=A100_80), *spread("ab")) == (0, 0)
    assert whole(node("a"), node("b", taints=[taint("team", "x")]), *spread("ab")) == (0, 0)


def test_a_node_that_is_cordoned_or_unhealthy_is_never_whole():
    assert whole(node("a"), node("b", cordoned=True), node("c", allocatable=7), *spread("ab")) == (0, 1)


def test_an_overcommitted_node_is_left_alone():
    assert whole(node("a", allocatable=5), node("b"), pod("big", 8, node="a")) == (1, 1)


def test_dra_devices_are_counted_but_not_packed():
    answer = previewed(*dra_node("a", ("gpu", "NVIDIA L4", "23Gi")))
    assert (answer.whole_nodes_free, answer.whole_nodes_free_if_packed) == (1, 1)
    assert "DRA" in answer.caveats[0]


def test_a_cluster_without_gpus_has_an_empty_preview():
    assert previewed(node("cpu", 0)).groups == []


_NODES = st.tuples(
    st.sampled_from([1, 4, 8]),
    st.sampled_from([16, 64]),
    st.booleans(),
    st.lists(st.tuples(st.sampled_from([0, 1, 1, 2, 4]), st.sampled_from([0, 1, 8])), max_size=5),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(_NODES, min_size=1, max_size=8))
def test_packing_loses_no_pod_overfills_no_node_and_frees_no_less(described):
    objects = []
    for index, (gpus, cpu, cordoned, pods) in enumerate(described):
        objects.append(node(f"n{index}", gpus, cpu=str(cpu), cordoned=cordoned))
        objects += [
            pod(f"p{index}-{n}", size, node=f"n{index}", cpu=str(cores)) for n, (size, cores) in enumerate(pods)
        ]
    cluster = inventory(objects)
    before = {facts.name: facts for facts in cluster.facts}
    changed, _ = repack(cluster.nodes, weights(cluster, PackingOptions()))

    def held(nodes):
        holders = sorted((holder.workload, holder.units) for facts in nodes for holder in facts.holders)
        return holders, sum(facts.slots[0].cpu_milli for facts in nodes)

    assert held((before | changed).values()) == held(before.values())
    for facts in changed.values():
        assert not facts.blocked
        assert sum(sum(holder.units.values()) for holder in facts.holders) <= facts.devices[0].count
        assert facts.slots[0].cpu_milli >= min(0, before[facts.name].slots[0].cpu_milli)
    answer = preview(cluster, PackingOptions())
    assert answer.whole_nodes_free_if_packed >= answer.whole_nodes_free


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_the_demo_gains_from_packing_at_any_time(cluster, monkeypatch):
    for hours in range(0, 24 * 7, 7):
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hours)
        monkeypatch.setattr("gputally_demo.utc_now", lambda moment=moment: moment)
        answer = preview(read_cluster(OneOffReading(Settings(demo=True), cluster), cluster), PackingOptions())
        assert answer.whole_nodes_free_if_packed > answer.whole_nodes_free, moment
