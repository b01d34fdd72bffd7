"""`status`, `fit` and `explain` as a user runs them."""

import json
import shutil

import pytest

from tests.harness import GPUTALLY, ROOT, Process, environment, free_port, gputally

CASES = ROOT / "tests/cases"
BUSY = CASES / "kubernetes/bound-running.json"
OVERCOMMITTED = CASES / "kubernetes/overcommit-pending.json"
POOL = CASES / "htcondor/backfill-1gpu.json"


def test_the_table_gives_the_free_count_first():
    heading, row = gputally("status", "--from", BUSY).stdout.splitlines()[:2]
    assert heading.split()[:4] == ["MODEL", "FREE", "MAX/NODE", "TOTAL"]
    assert row.split() == ["H100", "80", "GB", "5", "5", "8", "3"]


@pytest.mark.parametrize(("dump", "code"), [(BUSY, 0), (OVERCOMMITTED, 1)])
def test_check_fails_on_an_error_finding(dump, code):
    assert gputally("status", "--from", dump, "--check").returncode == code


@pytest.mark.parametrize(
    ("dump", "gpus", "code", "word"),
    [(BUSY, 5, 0, "Yes"), (BUSY, 6, 1, "No"), (CASES / "field/nodes-only.json", 1, 3, "Cannot tell")],
)
def test_fit_exits_by_its_verdict(dump, gpus, code, word):
    done = gputally("fit", "--from", dump, "--gpus", gpus)
    assert (done.returncode, done.stdout.partition(":")[0]) == (code, word)


def test_fit_spans_all_sources():
    answer = json.loads(gputally("fit", "--from", f"a={BUSY}", "--from", f"b={POOL}", "--json").stdout)
    assert [(node["source"], node["placements"]) for node in answer["nodes"]] == [("b", 1), ("a", 5)]


def test_wait_blocks_until_the_job_fits(tmp_path):
    dump = shutil.copy(OVERCOMMITTED, tmp_path / "cluster.json")
    with Process([GPUTALLY, "fit", "--from", dump, "--wait"], env=environment()) as waiting:
        waiting.wait_until(lambda: "waiting: " in waiting.output, "it began to wait")
        shutil.copy(BUSY, tmp_path / "next.json")
        (tmp_path / "next.json").replace(dump)
        assert waiting.wait() == 0
        assert "Yes: 5 copies" in waiting.output


def test_a_failing_source_is_named_and_the_others_are_shown():
    sources = ("--from", BUSY, "--collector", f"dead=127.0.0.1:{free_port()}")
    done = gputally("status", *sources, "--json")
    statuses = {source["name"]: source["status"] for source in json.loads(done.stdout)["sources"]}
    assert (done.returncode, statuses) == (2, {"dead": "stale", "kubernetes": "fresh"})
    assert done.stderr.startswith("gputally: dead: ")
    assert gputally("fit", *sources, "--gpus", 6).returncode == 3


def test_a_dump_without_nodes_calls_no_job_unschedulable():
    dump = json.loads((CASES / "kubernetes/unbound-pending.json").read_text())
    dump["items"] = [item for item in dump["items"] if item["kind"] == "Pod"]
    shown = gputally("status", "--from", "-", input=json.dumps(dump)).stdout
    assert "Waiting: 1 job" in shown and "could host" not in shown


def test_explain_names_the_jobs_and_gpu_ids_behind_each_count():
    trace = json.loads(gputally("explain", "gpu01", "--from", POOL, "--json").stdout)["trace"]
    [evidence] = next(step["evidence"] for step in trace if step["topic"] == "backfill")
    assert "GPU-d3000134" in evidence and "backfill2_1@gpu01" in evidence and "bob" in evidence


def test_hidden_names_do_not_reach_explain():
    shown = gputally("explain", "gpu01", "--from", POOL, "--json", env={"GPUTALLY_HIDE_NAMES": "true"}).stdout
    assert "bob@" not in shown and "GPU-d3000134" in shown


def test_a_name_cannot_send_controls_to_the_terminal():
    dump = OVERCOMMITTED.read_text().replace("node-a", "node\\u001b]0;x\\u0007")
    shown = gputally("status", "--from", "-", input=dump).stdout
    assert "node\\x1b]0;x\\x07" in shown and "\x1b" not in shown


def test_nor_can_a_name_that_an_error_quotes():
    dump = OVERCOMMITTED.read_text().replace("node-a", "node\\u001b]0;x\\u0007")
    said = gputally("explain", "nope", "--from", "-", input=dump).stderr
    assert "node\\x1b]0;x\\x07" in said and "\x1b" not in said


def test_the_demo_is_labelled_as_simulated():
    assert gputally("status", "--demo").stdout.startswith("Simulated site")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["status"], "no source was given"),
        (["status", "--kubeconfig", "missing.yaml"], "missing.yaml"),
        (["status", "--from", "missing.json"], "missing.json"),
        (["status", "--from", BUSY, "--source", "other"], "'other'"),
        (["status", "--from", f"x={BUSY}", "--from", f"x={POOL}"], "from different schedulers"),
        (["status", "--from", BUSY, "--url", "http://127.0.0.1:1"], "--url"),
        (["fit", "--from", BUSY, "--gpus", "0"], "--gpus"),
        (["fit", "--from", BUSY, "--memory", "lots"], "--memory"),
        (["explain", "nope", "--from", BUSY], "'nope'"),
    ],
)
def test_bad_input_exits_2_with_one_line_that_names_it(arguments, named):
    done = gputally(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert named in done.stderr


@pytest.mark.parametrize(("flags", "code"), [(["--check"], 0), (["--fail-on", "warning"], 1)])
def test_status_fails_on_a_warning_only_if_asked(flags, code):
    assert gputally("status", "--from", CASES / "field/nodes-only.json", *flags).returncode == code


def test_fit_repeats_the_job_and_takes_each_model_given():
    done = gputally("fit", "--from", BUSY, "--model", "A100", "--model", "H100", "--memory", "64GB")
    assert (done.returncode, done.stdout.splitlines()[1]) == (0, "Job: 1 A100 or H100, 64 GiB memory")


def test_fit_asks_for_a_missing_unit_by_the_flags_name():
    done = gputally("fit", "--from", BUSY, "--memory", "64")
    assert (done.returncode, done.stderr) == (2, "gputally: --memory 64 has no unit. Did you mean 64Gi or 64Mi?\n")


def test_an_empty_list_of_idle_jobs_says_where_nothing_measures_use():
    arguments = "jobs", "--idle", "--from", f"prod={BUSY}"
    assert "nothing measures the use of GPUs in prod" in gputally(*arguments).stderr
    assert json.loads(gputally(*arguments, "--json").stdout)["unmeasured_sources"] == ["prod"]
