"""The pods that leave GPUs stranded are named."""

import pytest

from gputally_core.views.explain import trace
from gputally_core.views.privacy import hide_in_facts
from tests.harness import node, pod
from tests.ingest_kubernetes.builders import count


def stranded_by(**request):
    small = [pod(f"agent-{index}", 0, node="n") for index in range(10)]
    return count(node("n", cpu="65", memory="513280Mi"), *small, pod("etl", 0, node="n", **request)).nodes["n"]


@pytest.mark.parametrize("takes", [{"cpu": "64"}, {"memory": "500Gi"}])
def test_the_trace_names_the_pod_that_took_the_most_first(takes):
    [step] = [step for step in trace(stranded_by(**takes)) if step.topic == "stranded"]
    assert next(line for line in step.evidence if line.startswith("default/")).startswith("default/etl takes")


def test_hidden_names_cover_them():
    facts = stranded_by(cpu="64").facts
    assert "etl" in facts.model_dump_json()
    assert "etl" not in hide_in_facts(facts).model_dump_json()


@pytest.mark.parametrize(("cpu", "held"), [("8", 1), ("60", 8)], ids=["much room left", "no idle GPU"])
def test_none_is_listed_where_no_gpu_could_be_stranded(cpu, held):
    counted = count(node("n"), pod("etl", 0, node="n", cpu=cpu), pod("train", held, node="n"))
    assert counted.nodes["n"].facts.other_jobs == []
