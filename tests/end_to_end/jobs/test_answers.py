"""Questions about jobs get the same answers from a dump and, through NATS, from a running stack."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from click.testing import CliRunner

from gputally import HttpClient
from gputally.base import utc_now
from gputally.errors import InputError, NotFoundError
from gputally.fit import MOST_COPIES, JobShape
from gputally.jobs import LARGEST_JOB_FILE
from gputally.scheduling import PlacementRequest
from gputally_cli.main import cli
from tests.end_to_end.jobs.dumps import H100, PRODUCT, SUBMIT_FILE, Dumps, manifest
from tests.harness import Stack, gputally

pytestmark = pytest.mark.nats
ON_H100 = {"nodeSelector": {PRODUCT: H100}}
BEGAN = utc_now().isoformat()


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    return Dumps(tmp_path_factory.mktemp("dumps"))


@pytest.fixture(scope="module")
def running_stack(dumps):
    with Stack(*dumps.flags, env=dumps.env) as stack:
        yield stack


@pytest.fixture
def stack(running_stack, dumps):
    dumps.write()
    running_stack.wait_until(lambda: running_stack.get("/v1/demand")["jobs"] == 4, "the waiting jobs")
    running_stack.wait_until(lambda: running_stack.get("/v1/fit", model="H100")["placements"] == 7, "the nodes")
    return running_stack


@pytest.fixture(params=["dump", "url"])
def ask(request, dumps, stack):
    flags = dumps.flags if request.param == "dump" else ["--url", stack.url]

    def ask(*words, input=None):
        words = [*map(str, words), *flags, "--json"]
        done = CliRunner().invoke(cli, words, input=input, standalone_mode=False, catch_exceptions=False)
        answer = json.loads(done.stdout)
        assert done.return_value == {"yes": 0, "no": 1, "unknown": 3}[answer.get("verdict", "yes")]
        return answer

    return ask


def outcome(answer):
    return "yes" if answer["verdict"] == "yes" else f"{answer['verdict']}: {answer['why_not'][0]['reason']}"


FILES = {
    "two pods that fit": (manifest(3, 2, **ON_H100), [], "yes"),
    "three of which two fit": (manifest(3, 3, **ON_H100), [], "no: busy"),
    "a quota": (manifest(1, 2, "students"), [], "no: quota"),
    "a quota by flag": (manifest(2, 1, None), ["-n", "students"], "no: quota"),
    "no such namespace": (manifest(1, 1, "nowhere"), [], "no: refused"),
    "a mistyped selector": (manifest(nodeSelector={PRODUCT: "H100"}), [], "no: selector"),
    "three procs": (SUBMIT_FILE.format(gpus=1, copies=3), [], "yes"),
    "four procs": (SUBMIT_FILE.format(gpus=1, copies=4), ["--user", "bo"], "no: busy"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_judged_as_a_whole(ask, name):
    text, flags, expected = FILES[name]
    assert outcome(ask("fit", "-f", "-", *flags, input=text)) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gets_the_same_answer(ask, encoding):
    for text, _, expected in (FILES["a quota"], FILES["three procs"]):
        assert outcome(ask("fit", "-f", "-", input=f"\n{text}".replace("\n", "\r\n").encode(encoding))) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--model H100 --gpus 3 --copies 2", "yes"),
        ("--model H100 --gpus 4 --copies 2", "no: busy"),
        ("--copies 16", "no: busy"),  # Together, the two sources have 18.
        ("--namespace students", "yes"),
        ("--namespace students --copies 2", "no: quota"),
        ("--model H100 --disk 2Ti", "no: disk"),
    ],
)
def test_flags_ask_the_same(ask, flags, expected):
    assert outcome(ask("fit", *flags.split())) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--model H100 --gpus 8", [("prod", "H100", 4, 1), ("prod", "L40S", 8, 1)]),
        ("--model H100 --copies 9", [("prod", "H100", 1, 7)]),
        ("--model H100 --gpus 2 --copies 7 --cpu 30", [("prod", "H100", 2, 3)]),
        ("--gpus 8 --namespace students", [("prod", None, 1, 1)]),
        ("--gpus 4 --model A100", [("pool", "A100", 3, 1), ("prod", "H100", 4, 1)]),
    ],
)
def test_a_no_offers_the_nearest_jobs_that_would_start(ask, stack, flags, expected):
    found = ask("fit", *flags.split())["suggestions"]
    assert [(s["source"], s["shape"]["model"], s["shape"]["gpus"], s["copies"]) for s in found] == expected
    for each in found:
        assert (
            HttpClient(stack.url).fit(JobShape(**each["shape"]), source=each["source"], copies=each["copies"]).verdict
            == "yes"
        )


@pytest.mark.parametrize(("namespace", "reason"), [("students", "quota"), ("nowhere", "refused")])
def test_nodes_are_not_blamed_for_what_admission_stops(ask, namespace, reason):
    assert [miss["reason"] for miss in ask("fit", "--gpus", "4", "-n", namespace)["why_not"]] == [reason]


def test_a_file_that_cannot_start_is_offered_another_source(ask):
    *_, other = ask("fit", "-f", "-", input=SUBMIT_FILE.format(gpus=4, copies=1))["suggestions"]
    assert (other["source"], other["shape"]["gpus"]) == ("prod", 4)


def test_a_question_about_one_source_is_offered_another(stack):
    found = HttpClient(stack.url).fit(JobShape(gpus=4), source="pool").suggestions
    assert [(each.source, each.shape.gpus) for each in found] == [("pool", 3), ("prod", 4)]


def test_an_answer_counts_the_jobs_that_wait_for_the_same_gpus(ask):
    assert [ask("fit", "--model", model)["ahead"] for model in ("H100", "L40S", "A100")] == [2, 0, 2]
    assert ask("fit", "-f", "-", input=manifest(**ON_H100))["ahead"] == 2
    assert ask("why", "nlp/ana-huge")["ahead"] == 1


def test_why_names_the_cause(ask):
    typo = ask("why", "nlp/ana-typo")
    assert outcome(typo) == "no: selector" and H100 in typo["why_not"][0]["message"]
    assert outcome(ask("why", "nlp/ana-huge")) == "no: too_large"
    assert ask("why", "7.1")["verdict"] == "no"


def test_why_takes_every_name_in_the_list(ask):
    waiting = ask("jobs", "--waiting")["jobs"]
    assert [ask("why", job["job"], "--source", job["source"])["verdict"] for job in waiting] == ["no"] * 3


@pytest.mark.parametrize(("name", "message"), [("nlp/ana-llm", "holds GPUs on h100-b"), ("nlp/x", "no source has")])
def test_why_says_so_if_a_job_is_not_waiting(ask, name, message):
    with pytest.raises(NotFoundError, match=message):
        ask("why", name)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [8, 16, 1, 1, 5, 2, 2]),
        ("--waiting", [8, 16, 1]),
        ("--running --user ana", [1, 5, 2]),
        ("--project students", [2]),
        ("--model l40s", [8]),
        ("--search H100-A", [2, 2]),
        ("--source pool", [8, 1]),
        ("--idle", []),
    ],
)
def test_jobs_lists_who_waits_and_then_who_holds(ask, flags, expected):
    assert [job["gpus"] for job in ask("jobs", *flags.split())["jobs"]] == expected


def test_pages_of_jobs_skip_and_repeat_nothing(stack):
    client = HttpClient(stack.url)
    pages = [client.jobs(limit=2)]
    while pages[-1].next:
        pages.append(client.jobs(limit=2, after=pages[-1].next))
    assert [job for page in pages for job in page.jobs] == client.jobs().jobs
    assert [page.total for page in pages] == [7] * 4


def test_jobs_that_wait_in_vain_are_findings(stack):
    def hopeless():
        found = stack.get("/v1/findings", code="unschedulable_demand")["findings"]
        return sorted(name for finding in found for name in finding["evidence"]["workloads"])

    stack.wait_until(lambda: hopeless() == ["nlp/ana-huge", "nlp/ana-typo"], "both findings")


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"text": "hello"}, 400, "not a job file"),
        ({"text": ""}, 400, "text"),
        ({"text": "kind: Pod\n" + "#" * LARGEST_JOB_FILE}, 400, "text"),
        ({"text": "kind: Pod\n" + "#" * 2**20}, 413, "larger than"),
        ({"text": "kind: Pod\n\ud800"}, 400, "nicode"),
        ({"text": "kind: Pod\nspec:\n  a: [\n"}, 400, "line"),
        ({"text": manifest(copies=MOST_COPIES + 1)}, 400, "10,000"),
        ({"text": "include : other.sub\nqueue\n"}, 400, "include"),
        ({"text": manifest(), "source": "pool"}, 400, "is for Kubernetes"),
        ({"text": manifest(), "source": "x"}, 404, "no source is named"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(stack, body, status, message):
    answer = stack.http.post("/v1/fit", content=json.dumps(body), headers={"Content-Type": "application/json"})
    assert (answer.status_code, message in answer.json()["message"]) == (status, True), answer.text


def test_the_largest_file_passes_through_nats(stack):
    text = manifest()
    assert HttpClient(stack.url).fit_file(f"{text}#".ljust(LARGEST_JOB_FILE, "界")).verdict == "yes"


def test_a_job_file_is_neither_logged_nor_stored(stack):
    secret = "hunter2-in-a-job-file"
    client = HttpClient(stack.url)
    assert client.fit_file(f"{manifest()}# {secret}\n").verdict == "yes"
    with pytest.raises(InputError):
        client.fit_file(f"kind: Pod\nspec: [{secret}\n")
    stored = [path.read_bytes() for path in stack.data_dir.rglob("*") if path.is_file()]
    assert stored and not any(secret.encode() in data for data in [*stored, stack.output.encode()])


def test_waiting_ends_only_when_all_copies_fit(stack, dumps, tmp_path):
    client, shape, text = HttpClient(stack.url), JobShape(gpus=4, model="H100"), manifest(4, 3, **ON_H100)
    assert client.fit(shape, copies=3, wait=0.2).verdict == client.fit_file(text, wait=0.2).verdict == "no"
    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(client.fit, shape, copies=3, wait=60), pool.submit(client.fit_file, text, wait=60)]
        flags = ["--url", stack.url, "--wait", "--timeout", "60"]
        command = pool.submit(gputally, "fit", "-f", "-", *flags, input=text)
        assert gputally("fit", "--model=H100", "--gpus=4", "--copies=3", *flags[:-1], "1").returncode == 1
        assert not any(each.done() for each in (*asked, command))
        dumps.write(busy=False)
        assert [each.result().verdict for each in asked] == ["yes", "yes"]
        assert command.result().returncode == 0


@pytest.mark.parametrize(
    ("flags", "fits", "reason"),
    [
        ("--model H100 --gpus 3 --copies 2 -n nlp", True, None),
        ("--model H100 --gpus 4 --copies 2 -n nlp", False, "busy"),
        ("--gpus 2 -n students", False, "quota"),
        ("--gpus 2 -n students --format snakemake", False, "quota"),
        ("--format htcondor --copies 3 --disk 1Gi", True, None),
        ("--format htcondor --copies 4", False, "busy"),
    ],
)
def test_place_obeys_the_same_checks(ask, flags, fits, reason):
    placed = ask("place", *flags.split())
    assert (placed["fits_now"], outcome(placed["fit"])) == (fits, f"no: {reason}" if reason else "yes")
    if placed["format"] != "snakemake":
        assert (ask("fit", "-f", "-", input=placed["text"])["verdict"] == "yes") == fits


def test_the_python_client_places_and_reads_usage(stack):
    client = HttpClient(stack.url)
    service, job = yaml.safe_load_all(client.place(PlacementRequest(gpus=2, copies=3, name="train")).text)
    assert (job["spec"]["parallelism"], job["spec"]["template"]["spec"]["subdomain"]) == (
        3,
        service["metadata"]["name"],
    )
    stack.wait_until(lambda: "students" in str(client.usage(start=BEGAN, by=["project"]).rows), "the hours")


def test_an_ingest_that_does_not_answer_makes_its_answers_unknown(stack):
    client, ingest = HttpClient(stack.url), stack.child("ingest-kubernetes")
    ingest.suspend()
    try:
        with ThreadPoolExecutor() as pool:
            file, why = pool.submit(client.fit_file, manifest()), pool.submit(client.why, "nlp/ana-typo")
            flags, jobs = pool.submit(client.fit, JobShape(), namespace="nlp"), pool.submit(client.jobs)
            assert client.fit_file(SUBMIT_FILE.format(gpus=1, copies=1)).verdict == "yes"
    finally:
        ingest.resume()
    for answer in (file.result(), why.result(), flags.result()):
        assert (answer.verdict, answer.placements) == ("unknown", 0)
        assert "prod could not be asked" in answer.why_not[0].message
    assert jobs.result().unknown_sources == ["prod"]
