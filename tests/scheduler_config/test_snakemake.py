import pytest

from gputally.errors import InputError
from tests.harness import node, pod
from tests.scheduler_config.sites import A100_40, INSTANCE_TYPE, documents, mixed_nodes, place, said, site, taint


def snakemake(objects, **request):
    return place(site(objects), format="snakemake", **request)


def test_the_profile_and_the_block_hold_the_same_resources_with_scale_0():
    given = {"gpu": 2, "gpu_manufacturer": "NVIDIA", "scale": 1, "threads": 4}
    placement = snakemake(mixed_nodes(), model="H100", memory="1Gi", namespace="ml", resources=given)
    [profile] = documents(placement)
    resources = {"gpu": 2, "gpu_manufacturer": "nvidia", "machine_type": "p5.48xlarge", "scale": 0, "mem_mb": 1074}
    assert profile == {
        "executor": "kubernetes",
        "jobs": 4,
        "kubernetes-namespace": "ml",
        "default-resources": resources,
    }
    threads, block = placement.rule.split("\nresources:")
    assert (threads, eval(f"dict({block})")) == ("threads: 4", resources)
    assert all(line in placement.text for line in placement.rule.splitlines())
    assert "scale is 0, not 1" in said(placement)


def test_a_taint_that_the_plugin_cannot_tolerate_is_named_and_its_nodes_do_not_count():
    placement = snakemake([node("a", taints=[taint("nvidia.com/gpu", "true")])])
    assert "tainted nvidia.com/gpu=true:NoSchedule" in said(placement)
    assert not placement.fits_now
    assert snakemake([node("a", taints=[taint("nvidia.com/gpu", "present")])]).notes == []


def test_a_model_becomes_the_instance_type_that_has_room_and_no_other_model():
    types = {"full": "a1", "free": "b1", "mixed": "c1"}
    nodes = [node(name, labels={INSTANCE_TYPE: instance}) for name, instance in types.items()]
    other = node("other", product=A100_40, labels={INSTANCE_TYPE: "c1"})
    placement = snakemake([*nodes, other, pod("p", 8, node="full")], model="H100")
    assert documents(placement)[0]["default-resources"]["machine_type"] == "b1"
    assert placement.fit.placements == 8


def test_it_warns_where_no_instance_type_singles_out_the_model():
    assert "may get A100 40 GB" in said(snakemake([node("a"), node("b", product=A100_40)], model="H100"))


@pytest.mark.parametrize("name", ["input", "8-4", "shutil.os", "1e3"])
def test_a_machine_type_is_never_evaluated_as_python(name):
    written = documents(snakemake([node("a")], machine_type=name))[0]["default-resources"]["machine_type"]
    assert eval(written, {"__builtins__": {}}) == name


def test_a_job_without_gpus_leaves_gpu_out_since_the_plugin_would_ask_for_it():
    assert "gpu" not in documents(snakemake([node("a")], resources={"gpu": 0}))[0]["default-resources"]


@pytest.mark.parametrize("request_", [{"profile": "1g.10gb"}, {"vendor": "intel"}, {"name": "a-b"}])
def test_what_the_plugin_cannot_ask_for_is_refused(request_):
    with pytest.raises(InputError, match=r"can ask only for|rule name"):
        snakemake(mixed_nodes(), **request_)
