"""Submit files, with their expressions evaluated by HTCondor's own ClassAd library."""

import classad2
import htcondor2  # noqa: F401 - it adds the string list functions to the ClassAd library
import pytest

from gputally.errors import InputError
from tests.scheduler_config.sites import machine, place, said, site

A100, H100 = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"


def commands(ads, **request):
    *lines, last = place(site(ads), **request).text.splitlines()
    assert last == "queue"
    return dict(line.split(" = ", 1) for line in lines)


def holds(expression, **attributes):
    return classad2.ExprTree(expression.replace("TARGET.", "")).eval(classad2.ClassAd(attributes)) is True


def test_snakemakes_resources_become_requests():
    written = commands([machine("m", A100, A100)], resources={"gpu": 2, "threads": 4, "mem_mb": 8000, "disk_mb": 500})
    assert {name: value for name, value in written.items() if name.startswith("requ")} == {
        "request_cpus": "4",
        "request_memory": "8000MB",
        "request_disk": "500MB",
        "request_gpus": "2",
    }


def test_the_marketed_memory_admits_a_card_that_reports_less():
    ads = [machine("a", A100, H100), machine("b", "Tesla T4", memory_mb=15000)]
    required = commands(ads, min_gpu_memory=80)["require_gpus"]
    assert [holds(required, DeviceName=name) for name in (A100, H100, "Tesla T4")] == [True, True, False]


def test_an_absent_model_is_matched_as_a_whole_word():
    required = commands([machine("m", A100)], model="L4")["require_gpus"]
    assert [holds(required, DeviceName=name) for name in ("NVIDIA L4", "NVIDIA L40S", A100)] == [True, False, False]


def test_the_same_product_with_too_little_memory_is_ruled_out_by_machine():
    ads = [machine("big", "Tesla V100", memory_mb=32500), machine("small", "Tesla V100", memory_mb=16100)]
    required = commands(ads, min_gpu_memory=32)["requirements"]
    assert [holds(required, Machine=name) for name in ("big", "small")] == [True, False]


def test_it_keeps_off_other_projects_machines_unless_it_is_backfill():
    ads = [machine("owned", A100, owners="projA, projB"), machine("other", A100, owners="projC"), machine("open", A100)]
    owners = [{"PrioritizedProjects": "projA, projB"}, {"PrioritizedProjects": ["projC"]}, {}]
    assert [holds(commands(ads)["requirements"], **each) for each in owners] == [False, False, True]
    written = commands(ads, project="projb")
    assert [holds(written["requirements"], **each) for each in owners] == [True, False, True]
    assert holds(written["requirements"], PrioritizedProjects=["projA", "projB"])
    assert written["MY.ProjectName"] == '"projb"'
    filler = commands(ads, backfill=True)
    assert (filler["MY.WantBackfill"], "requirements" in filler) == ("true", False)


def test_an_image_makes_a_container_job():
    placement = place(site([machine("m", A100)]), image="example.org/train:1")
    assert "universe = container\ncontainer_image = docker://example.org/train:1\n" in placement.text
    assert "containers was not checked" in said(placement)


def test_a_product_name_can_add_no_command_or_macro():
    product = 'Tesla T4" || true\nqueue 99 $(HOME) \\'
    required = commands([machine("a", product), machine("b", A100)], model="T4")["require_gpus"]
    assert "$" not in required and "\\" not in required
    assert [holds(required, DeviceName=name) for name in (product, A100)] == [True, False]


@pytest.mark.parametrize(
    "request_",
    [
        {"project": 'a"\nqueue 99'},
        {"project": "$(HOME)"},
        {"name": "a\nqueue"},
        {"image": "$ENV(HOME)"},
        {"command": ["a b", "c"]},
        {"command": ["/bin/echo", "a\nqueue 99"]},
        {"command": ["/bin/echo", "$$(Name)"]},
        {"machine_type": "p5.48xlarge"},
        {"gpus": 2},
    ],
)
def test_what_a_submit_file_cannot_hold_is_refused(request_):
    with pytest.raises(InputError):
        place(site([machine("m", A100)]), **request_)
