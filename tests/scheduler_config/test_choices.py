"""Which source a job is written for, and how its models, disk and command come out."""

import subprocess

import pytest

from gputally.errors import InputError
from gputally_scheduler_config.placement.command import runnable
from tests.harness import node, pod
from tests.scheduler_config.sites import A100_40, H100, documents, machine, mixed_nodes, place, said, site


@pytest.fixture(scope="module")
def both():
    slot = {**machine("a100", A100_40, memory_mb=40000), "Disk": 78_000_000}
    return site(prod=[node("h100")], full=[node("l4", 1, product="NVIDIA-L4"), pod("p", node="l4")], pool=[slot])


def test_a_model_that_only_the_pool_has_gets_a_submit_file(both):
    answer = place(both, model="A100-40GB")
    assert (answer.source, answer.format, answer.fits_now) == ("pool", "htcondor", True)
    assert answer.text.startswith("# For the pool pool: 1 A100 40 GB.\n")
    assert "only 128MB" in said(answer)
    assert "128MB" not in said(place(both, model="A100-40GB", memory="8GB"))


@pytest.mark.parametrize("asked", [{"format": "pod"}, {"namespace": "ml"}])
def test_a_pod_that_was_asked_for_is_written_and_the_pool_is_named(both, asked):
    answer = place(both, model="A100-40GB", **asked)
    assert answer.format == "pod"
    assert "pool has such GPUs: use `format=htcondor`" in said(answer)


@pytest.mark.parametrize(("model", "source"), [("H100", "prod"), ("L4", "full")])
def test_the_file_names_its_cluster_and_a_full_one_is_still_chosen(both, model, source):
    answer = place(both, model=model)
    assert answer.text.startswith(f"# For the cluster {source}: 1 {model}.\n")
    assert (answer.job, documents(answer)[0]["kind"]) == (f"1 {model}", "Pod")


@pytest.mark.parametrize(("disk_mb", "fits"), [(70_000, True), (900_000, False)])
def test_disk_is_held_against_the_slots(both, disk_mb, fits):
    answer = place(both, format="htcondor", resources={"disk_mb": disk_mb})
    assert (answer.fits_now, "disk is left" in said(answer)) == (fits, not fits)
    assert f"request_disk = {disk_mb}MB" in answer.text


def test_a_list_of_models_selects_either():
    spec = documents(place(site(mixed_nodes()), model="A100-40GB,H100"))[0]["spec"]
    [term] = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term["matchExpressions"] == [{"key": "nvidia.com/gpu.product", "operator": "In", "values": [A100_40, H100]}]


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        (["echo a > out && cat out"], "a\n"),
        (["echo", "a; b", ">", "out", "&&", "cat", "out"], "a; b\n"),
        (["echo 'a  b' | tr a c"], "c  b\n"),
        (["echo a; echo b"], "a\nb\n"),
        (["X=1 printenv X"], "1\n"),
        (["X=1", "printenv", "X"], "1\n"),
        (['echo --lr=3 "a  b"'], "--lr=3 a  b\n"),
        (["echo", "a>b", "$HOME"], "a>b $HOME\n"),
        (["sh", "-c", "echo $0", ">"], ">\n"),
    ],
)
def test_a_command_runs_as_it_would_have_in_a_shell(command, printed, tmp_path):
    assert subprocess.run(runnable(command), cwd=tmp_path, capture_output=True, text=True, check=True).stdout == printed


def test_a_shell_line_reaches_the_pod_and_the_submit_file(both):
    line = "./train.sh > log && echo $(date)"
    container = documents(place(both, command=[line]))[0]["spec"]["containers"][0]
    assert container["command"] == ["/bin/sh", "-c", "./train.sh > log && echo $$(date)"]
    text = place(both, command=[line], format="htcondor").text
    assert "executable = /bin/sh\n" in text
    assert "transfer_input_files = train.sh\n" in text


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"command": ["echo 'a"]}, "unclosed quote"),
        ({"image": "https://example.org/a"}, "leave out https://"),
        ({"memory": "64", "format": "snakemake"}, "has no unit"),
    ],
)
def test_what_could_never_run_is_refused(both, asked, message):
    with pytest.raises(InputError, match=message):
        place(both, **asked)
