"""A question is answered as it was meant, and the answer says which question that was."""

import pytest

from gputally.errors import InputError
from gputally.facts import Slot
from gputally.fit import JobShape
from tests.core.builders import GIB, NOW, fit, node, resource, site_of


def with_model(model, held=0, **more):
    return node(model.lower(), held=held, devices=[resource(model=model, **{"vendor": "nvidia", **more})])


def with_disk(name, gib):
    return node(name, slots=[Slot(name=name, disk_bytes=gib * GIB)])


MIXED = (with_model("A100", memory_gb=40), with_model("H100"), with_model("T4", memory_gb=16))


def test_the_answer_repeats_the_job():
    answer = fit(node(), gpus=2, model="h100,l40s", cpu="500m", memory="16GB", disk="1Ti", toleration=["team"])
    assert answer.job == "2 H100 or L40S, 0.5 CPU, 16 GiB memory, 1 TiB disk, tolerating team"


@pytest.mark.parametrize(
    "models", ["A100,H100", "h100, a100-40gb,", "A100 or H100", "A100|H100", "A100/H100", "A100 H100"]
)
def test_a_list_of_models_means_either(models):
    assert [found.node for found in fit(*MIXED, model=models).nodes] == ["a100", "h100"]
    assert [group.model for group in site_of(*MIXED).availability(NOW, model=models).groups] == ["A100", "H100"]


def test_each_model_of_a_list_keeps_its_own_memory():
    assert [found.node for found in fit(*MIXED, model="A100 80GB, Tesla T4").nodes] == ["t4"]


def test_the_catalogue_gives_the_capability_that_a_node_does_not():
    assert [found.node for found in fit(*MIXED, min_capability=8).nodes] == ["a100", "h100"]
    assert fit(with_model("H100", capability=7.0), min_capability=8).verdict == "no"
    assert fit(with_model("MI300X", vendor="amd"), min_capability=8).verdict == "no"


@pytest.mark.parametrize(
    ("shape", "lacking"),
    [
        ({"min_capability": 8}, "compute capability"),
        ({"min_gpu_memory": 40}, "memory"),
        ({"model": "Z9-40GB"}, "memory"),
    ],
)
def test_what_is_not_known_about_an_idle_gpu_cannot_be_told(shape, lacking):
    answer = fit(with_model("Z9", memory_gb=None), **shape)
    assert (answer.verdict, answer.placements, answer.unknown_nodes) == ("unknown", 0, 1)
    assert f"the {lacking} of the GPUs there is not known" in answer.why_not[0].message
    assert fit(with_model("Z9", held=8, memory_gb=None), **shape).verdict == "no"
    assert fit(with_model("Z9", memory_gb=None), cpu="65", **shape).verdict == "no"


@pytest.mark.parametrize("typed", ["64GB", "64gb", "64 GiB", "64g", "64gi", "64 Gi"])
def test_a_size_may_be_typed_as_people_do(typed):
    assert (JobShape(memory=typed).memory, JobShape(disk=typed).disk) == ("64Gi", "64Gi")


@pytest.mark.parametrize("field", ["memory", "disk"])
@pytest.mark.parametrize("typed", ["64", 64, "0.5", "512000", "512m"])
def test_a_size_without_a_unit_gets_a_question(field, typed):
    with pytest.raises(InputError, match=f"`{field}={typed}` .* Did you mean"):
        fit(node(), **{field: typed})


@pytest.mark.parametrize("typed", ["0", "64G", str(64 * GIB)])
def test_a_kubernetes_quantity_keeps_its_meaning(typed):
    assert (JobShape(memory=typed).memory, fit(node(), memory=typed).verdict) == (typed, "yes")


def test_disk_limits_the_copies():
    answer = fit(with_disk("small", 78), with_disk("large", 250), disk="100Gi")
    assert [(found.node, found.placements) for found in answer.nodes] == [("large", 2)]
    [miss] = answer.why_not
    assert (miss.reason, miss.message) == ("disk", "1 node has 1 GPU idle, but at most 78 GiB of disk is left")


def test_disk_that_is_not_reported_is_said_to_be_unchecked():
    assert any("disk" in caveat for caveat in fit(node(), disk="100Gi").caveats)
    assert not any("disk" in caveat for caveat in fit(with_disk("n", 200), disk="100Gi").caveats)
