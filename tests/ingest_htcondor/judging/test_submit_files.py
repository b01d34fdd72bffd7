"""Reading submit files."""

import asyncio
import random
import re

import pytest

from gputally.errors import InputError
from gputally_ingest_htcondor.slots.ordinary_job import submitted_job
from gputally_ingest_htcondor.submit.job_ads import read_submit_file
from tests.ingest_htcondor.builders import expr
from tests.ingest_htcondor.judging.asking import file, judged, machine, outcome
from tests.ingest_htcondor.judging.random_files import random_file


def kinds(text, attribute, version=(23, 9, 6), asked=()):
    submission = asyncio.run(read_submit_file(text, submitted_job("carol"), asked, version))
    return [(kind.ad.get(attribute), kind.count) for kind in submission.kinds]


@pytest.mark.parametrize(
    ("lines", "megabytes"),
    [
        (["request_memory = 1.5 gb"], 1536),
        (["RequestMemory=1025K"], 2),
        (["request_memory = 1T"], 2**20),
        (["request_memory = 700"], 700),
        (["request_memory = $(m)G", "M = 2", "m = $(m)0"], 20480),
        (["request_memory = $(none:$(other:64))"], 64),
        (["which = a", "size_a = 5", "request_memory = $(size_$(which))"], 5),
        (["n = 3 * 4", "request_memory = $INT(n)"], 12),
        (["request_memory = $CHOICE(Step, 11, 22)"], 11),
        (["request_memory = 1\\", "  # 2 \\", "  3"], 13),
        (["request_memory @=end", "9", "@end"], 9),
        (["if defined nothing", "request_memory = 1", "elif version >= 23.9", "request_memory = 2", "endif"], 2),
        (["if false", "if true", "include : x", "endif", "else", "request_memory = 3", "endif"], 3),
        (["+RequestMemory = 77", "request_memory = 5"], 77),
        ([], 128),
    ],
)
def test_a_value_is_what_condor_submit_makes_of_it(lines, megabytes):
    assert kinds(file(*lines), "requestmemory") == [(megabytes, 1)]


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ("QUEUE 2 * 3", [(1, 6)]),
        ("queue 2 in (a, b c)", [(1, 6)]),
        ("queue name in [1:] (\n a\n b\n c\n)", [(1, 2)]),
        ("request_cpus = $(n)\nqueue n, rest from (\n 2 x y\n 4, z\n 2\n)", [(2, 2), (4, 1)]),
        ("queue request_cpus in 3 5", [(3, 1), (5, 1)]),
        ("queue 0\nqueue\nrequest_cpus = 2\nqueue 2", [(1, 1), (2, 2)]),
        ("+Seed = $(Process)\ntransfer_input_files = in$(Process)\nexecutable = $(Process)\nqueue 10000", [(1, 10000)]),
    ],
)
def test_queue_statements_count_the_jobs_of_each_kind(queue, expected):
    assert kinds(file(queue=queue), "requestcpus") == expected


def test_an_attribute_makes_kinds_only_if_something_asks_for_it():
    text = file("+Seed = $(Process)", queue="queue 2")
    assert kinds(text, "seed", asked={"seed"}) == kinds(f"requirements = Seed < 1\n{text}", "seed") == [(0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (file("include : common.sub"), "line 3: this includes another file"),
        (file("Include command : id"), "line 3: this runs a command"),
        (file("include : id |"), "line 3: this runs a command"),
        (file(queue="queue x from ls |"), "line 3: this runs a command"),
        (file(queue="queue x from list.txt"), "line 3: this reads other files"),
        (file(queue="queue matching files *.dat"), "line 3: this reads other files"),
        (file("use template : big"), "line 3: this uses a template"),
        ("My job\n" + file(), "line 1: expected NAME = VALUE"),
        (file("request_memory = 4GiB"), "line 3: request_memory is not a valid ClassAd expression. Write a size"),
        (file("request_cpus = 2 # two"), "A comment must have a line of its own"),
        (file("+Project = \u201cx\u201d"), "line 3: +project is not a valid ClassAd expression. Look for a character"),
        (file("a = 1 \\", "# b", "c"), "line 4: a comment inside a continued line"),
        (file("if true"), "line 3: this if has no endif"),
        (file("else"), "line 3: this else has no if"),
        (file(queue="queue x in (\na"), "line 3: no later line begins with )"),
        (file(queue="queue many"), "line 3: expected a number of jobs"),
        (file(queue=""), "line 2: the file ends without queuing a job"),
        (file("universe = vanila"), "line 3: the universe must be one of"),
        (file("executable ="), "line 4: the job has no executable"),
        (file("should_transfer_files = no", "transfer_input_files = a"), "line 4: transfer_input_files needs"),
        (file("when_to_transfer_output = ON_EXIT", "should_transfer_files = NO"), "line 3: when_to_transfer_output"),
        ("executable = a\nrequest_gpu = 1\nqueue", "Line 2: HTCondor ignores request_gpu. Did you mean request_gpus?"),
        (file(queue="queue 10001"), "line 3: the file queues more than 10,000 jobs"),
        (file("request_cpus = $(Process)", queue="queue 51"), "more than 50 different kinds"),
        (file("a = $(b)", "b = $(a)", "request_cpus = $(a)"), "a macro refers to itself"),
        (file("a = x", *["a = $(a)$(a)"] * 20), "grows to more than 131,072 characters"),
        (file(*(f"a{n} = $(a{n + 1})$(a{n + 1})" for n in range(25)), "+A = $(a0)"), "more than 5,000 steps"),
        (file(*(f"+A{n} = 1" for n in range(400))), "line 301: the job has more than 300 attributes"),
        (file("request_memory = 1" + " " * 100_000 + "x"), "line 3: request_memory is longer than"),
        (file("requirements = " + "(" * 200 + "true" + ")" * 200), "line 3: requirements is too long or too deeply"),
        (file("requirements = " + "!" * 9000 + "true"), "line 3: requirements is longer than 8,000"),
        (file("requirements = " + " || ".join(f"A{n}" for n in range(300))), "more than 200 attributes"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_file_gets_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        judged(text=text)


def test_the_environment_is_never_read(monkeypatch):
    monkeypatch.setenv("CORES", "2")
    answer = judged(text=file("request_cpus = $ENV(CORES)")).answer
    assert answer.verdict == "unknown" and "line 3 uses a value that only condor_submit" in answer.why_not[0].message
    assert outcome(file("requirements = $ENV(CORES) > 1")) == outcome(file("require_gpus = $ENV(CORES)")) == "unknown"
    assert outcome(file("executable = $ENV(HOME)/run", "+Unasked = $RANDOM_INTEGER(1,9)")) == "yes"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["home = $ENV(HOME)", "executable = $(home)/run.sh"], "yes"),
        (["hold = $ENV(WAIT)"], "unknown"),
        (["cuda_version = $ENV(CUDA)"], "unknown"),
        (["accounting_group = physics", "accounting_group_user = $ENV(USER)"], "unknown"),
        (["container_image = $ENV(IMAGE)"], "unknown"),
        (["container_image = $ENV(HOME)/train.sif"], "requirements"),
        (["container_image = $ENV(HOME)/folder/"], "yes"),
    ],
)
def test_no_verdict_rests_on_a_value_from_the_environment(lines, expected):
    start = expr('TARGET.AccountingGroup =!= "physics.bob"')
    assert outcome(file(*lines), [machine(Start=start, HasContainer=True, HasSandboxImage=True)]) == expected


def test_a_line_after_queue_is_refused_where_the_pools_version_refuses_it():
    versions = ([machine(CondorVersion=f"$CondorVersion: {version} $")] for version in ("24.0.1", "25.14.1"))
    assert [outcome(file(queue="queue\nqueue"), ads) for ads in versions] == ["yes", "refused"]


PIECES = [
    *'()[]{}"\\$#=:,|&!?.@+-*/%\n \0\u00b2\u0663\ud800\ue000',
    "$(",
    "$INT(",
    "$CHOICE(",
    "$Fn(",
    "queue ",
    " in ",
    " from ",
]
PIECES += [
    "if ",
    "\nendif\n",
    "9" * 5000,
    "1e999",
    "-1",
    "undefined",
    "error",
    "/Expr(",
    "TARGET.",
    "\nMY.",
    "\nrequest_",
]
PIECES += [
    "\n+RequestGPUs = ",
    "\n+Requirements = ",
    "\n+JobUniverse = ",
    "\n+JobStatus = ",
    "{1}",
    "[a=1]",
    '"x"',
    "1e300",
]


def test_a_damaged_file_gets_an_answer_or_a_clear_error():
    chance, answered = random.Random(1), 0
    for _ in range(400):
        text = random_file(chance)
        for _ in range(chance.randint(1, 3)):
            at = chance.choice([chance.randrange(len(text)), *(found.end() for found in re.finditer("= ", text))])
            text = (
                text[:at] + "".join(chance.choices(PIECES, k=chance.randint(0, 2))) + text[at + chance.randrange(4) :]
            )
        try:
            answered += bool(judged(text=text.encode(errors="replace").decode()).model_dump_json())
        except InputError as error:
            assert re.match(r"line \d+: |this job asks for no GPU", str(error)), text
    assert answered > 40
