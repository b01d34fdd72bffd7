"""Matching a job with slots, and what is said about it."""

import pytest

from gputally.errors import InputError, NotFoundError
from tests.ingest_htcondor.builders import IDS, A, B, C, D, backfill, card, expr, job, observed
from tests.ingest_htcondor.judging.asking import PLATFORM, file, judged, machine, outcome, waiting_job

HIDDEN = {"hide_names": True}


def lead(ads=None, **question):
    return judged(ads, **question).answer.why_not[0].message


def advice(text, ads=None):
    return [each.message.partition(":")[0] for each in judged(ads, text=text).answer.suggestions]


@pytest.mark.parametrize(
    ("lines", "queue", "expected"),
    [
        ([], 4, "yes"),
        ([], 5, "busy"),
        (["request_gpus = 5"], 1, "too_large"),
        (["request_cpus = 6"], 3, "cpu"),
        (["request_memory = 5400"], 3, "memory"),  # Rounded up to 5,504.
        (["request_memory = TARGET.Memory / 2"], 4, "yes"),
        (["request_disk = 5G"], 2, "disk"),
        (["request_licences = 1"], 1, "requirements"),
        (["requirements = Memory > 8000"], 4, "yes"),  # Though its own slot has 128.
        (["requirements = Memory > 8000", "request_memory = 6G"], 3, "busy"),
        (["require_gpus = TARGET.Capability >= 8"], 1, "requirements"),  # There, TARGET is the job.
        (["require_gpus = Capability > 7", "gpus_minimum_capability = 9"], 1, "yes"),
        (["container_image = docker://python"], 1, "requirements"),
        (["should_transfer_files = yes", "transfer_input_files = a, osdf:///b"], 1, "requirements"),
        (["hold = True"], 1, "queue"),
        (["max_materialize = 2"], 3, "queue"),
        (["universe = parallel"], 1, "unknown"),
        (["deferral_time = 5"], 1, "unknown"),
        (["requirements = ProcId < 1"], 2, "unknown"),
        (["requirements = random() < 2"], 1, "unknown"),
        (['request_cpus = "two"'], 1, "unknown"),
    ],
)
def test_a_job_on_one_idle_machine(lines, queue, expected):
    assert outcome(file(*lines, queue=f"queue {queue}")) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ['requirements = regexp("(a+)+$", "' + "a" * 40 + 'b")'],
        ['+P = "(a+)+$"', 'requirements = regexp( P, "aaab")'],
        ["requirements = [a = 1; b = a + a].b > 1"],
        ['requirements = size(replaceAll(".", "aa", "aaaa")) > 0'],
        [*(f"+A{n} = strcat(A{n + 1}, A{n + 1})" for n in range(40)), '+A40 = "x"', "request_memory = size(A0)"],
        ["requirements = Requirements"],
    ],
)
def test_an_expression_that_could_run_for_long_is_not_evaluated(lines):
    assert "too costly to evaluate" in lead(text=file(*lines)) or "refers to itself" in lead(text=file(*lines))


def test_a_newer_startd_gives_just_the_disk_that_is_asked_for():
    newer = [machine(CondorVersion="$CondorVersion: 25.14.1 $")]
    assert outcome(file("request_disk = 5G", queue="queue 2"), newer) == "yes"


def test_only_the_gpus_that_suit_the_job_count_on_a_mixed_machine():
    mixed = [machine(**card(C, "NVIDIA L40", 45000), **card(D, "NVIDIA L40", 45000))]
    big = "gpus_minimum_memory = 70GB"
    assert [outcome(file(big, queue=f"queue {n}"), mixed) for n in (2, 3)] == ["yes", "busy"]
    assert outcome(file(big, "request_gpus = 3"), mixed) == "requirements"


def test_a_static_slot_takes_one_job_and_a_claimed_one_none():
    static = {"SlotType": "Static"}
    ads = [machine("slot1", [A, B], **static), machine("slot2", [C, D], **static, State="Claimed", Activity="Busy")]
    assert [outcome(file(queue=f"queue {n}"), ads) for n in (1, 2)] == ["yes", "busy"]


def test_backfill_work_must_be_evicted_and_backfill_jobs_get_only_idle_gpus():
    ads = [machine(), backfill("backfill2", IDS, [D], **PLATFORM, Cpus=15, Memory=16256), job("backfill2_1", [A, B, C])]
    ads[0]["Start"] = expr("TARGET.WantBackfill =!= true")
    answer = judged(ads, text=file("request_gpus = 2")).answer
    assert (answer.verdict, answer.placements_by_eviction, answer.why_not[0].reason) == ("no", 2, "held_by_backfill")
    assert [outcome(file("+WantBackfill = true", queue=f"queue {n}"), ads) for n in (1, 2)] == ["yes", "busy"]
    ads[1]["Cpus"] = 3
    assert outcome(file("+WantBackfill = true"), ads) == "unknown", "its ad is from before a primary job ended"


def test_a_policy_is_tried_again_after_each_job_and_a_consumption_policy_sets_the_cost():
    keeps_two = [machine(Start=expr("DynamicSlot =?= true || GPUs > 2"))]
    assert [outcome(file(queue=f"queue {n}"), keeps_two) for n in (2, 3)] == ["yes", "busy"]
    assert judged([machine(ConsumptionCpus=expr("8 * TARGET.RequestGPUs"))], text=file()).answer.placements == 2


def test_machines_that_are_closed_excluded_or_silent_give_no_yes():
    assert outcome(file(), [machine(Draining=True, Start=None)]) == "unavailable"
    assert outcome(file(), [machine(Start=False)]) == "start"
    assert outcome(file(), [machine(Start=expr('userMap("g", TARGET.Owner) == "a"'))]) == "unknown"
    assert outcome(file(), [machine(LastHeardFrom=1000), machine(host="other", Start=False)]) == "unknown"
    excluded = {"rules": {"machines": [{"pattern": "m", "exclude": True, "reason": "testing"}]}}
    assert outcome(file(), settings=excluded) == "no_nodes"


def test_unlike_jobs_are_a_yes_only_if_they_fit_however_they_are_placed():
    ads = [machine(), machine("slot1", [A], detected=[A], host="small")]
    sizes = ("1 2", "1 4", "2 4")
    assert [outcome(file(queue=f"queue request_gpus in {each}"), ads) for each in sizes] == ["yes", "unknown", "busy"]


def test_the_user_is_the_one_who_is_named_and_a_file_cannot_name_another():
    ads = [machine(Start=expr('TARGET.User == "alice@example.org"'), UidDomain="example.org")]
    assert [outcome(file(), ads, user=user) for user in ("alice", "alice@example.org", "bob")] == [
        "yes",
        "yes",
        "start",
    ]
    assert outcome(file('+User = "alice@example.org"'), ads) == "start"
    assert any("Name the user" in caveat for caveat in judged(ads, text=file()).answer.caveats)


def test_the_message_names_the_one_thing_to_change():
    assert lead(text=file('require_gpus = DeviceName == "A100"')) == (
        '1 machine fails the job\'s GPU requirement DeviceName == "A100". Did you mean "NVIDIA A100-SXM4-80GB"?'
    )
    assert lead([machine(Start=expr('Cpus > 0 && TARGET.Length == "short"'))], text=file("Length = short")) == (
        '1 machine refuses the job: START needs TARGET.Length == "short", '
        "and the job has no Length (write +Length, with the plus)"
    )


def test_each_suggestion_would_start():
    assert advice(file("request_gpus = 3", queue="queue 2")) == ["Write queue 1", "Write request_gpus = 2"]
    assert advice(file("request_memory = 20G")) == ["Write request_memory = 16GB"]
    assert advice(file("requirements = HasStaging && Cpus > 0")) == ["Leave out the requirement HasStaging"]
    assert advice(file("requirements = HasStaging", "request_memory = 20G")) == []


def test_why_takes_each_form_of_a_jobs_name():
    ads = [machine(), waiting_job(RequestCpus=20), waiting_job(8, JobStatus=2)]
    for name in ("7", "7.0", "ap#7", "ap#7.0", "ap#7.0#1700000000"):
        assert judged(ads, waiting=name).answer.why_not[0].reason == "cpu"
    for name in ("7.1", "other#7", "8.0", "default/pod"):
        with pytest.raises(NotFoundError):
            judged(ads, waiting=name)
    with pytest.raises(InputError, match=r"Choose one of ap#7\.0 and two#7\.0"):
        judged([*ads, waiting_job(GlobalJobId="two#7.0#1")], waiting="7.0")


def test_why_tells_of_a_hold_and_of_the_negotiators_limits():
    assert "(no such file)" in lead([machine(), waiting_job(JobStatus=5, HoldReason="no such file")], waiting="7.0")
    limited = waiting_job(LastRejMatchReason="concurrency limit matlab reached")
    assert lead([machine(), limited], waiting="7.0").endswith("concurrency limit matlab reached")
    assert judged([machine(), waiting_job(LastRejMatchReason="no match found")], waiting="7").answer.verdict == "yes"


def test_a_job_is_hopeless_only_if_no_machine_could_take_it_when_empty():
    full = [machine("slot1", IDS, [], Cpus=0, Rack=1), job("slot1_1", IDS)]
    jobs = [waiting_job(1, "Rack == 2"), waiting_job(2, "Rack == 1 && TARGET.Cpus > 8")]
    jobs += [waiting_job(3, RequestDisk=2**30), waiting_job(4, RequireGPUs=expr("ECCEnabled"))]
    assert {each.workload for each in observed([*full, *jobs]).waiting if each.never} == {"ap#1", "ap#3", "ap#4"}
    assert [judged([*full, *jobs], waiting=name).hopeless for name in "123"] == [True, False, False]


def test_hidden_names_and_claim_ids_stay_hidden():
    start = expr('TARGET.Owner == "alice" || TARGET.AlicesFriend')
    ads = [machine(Start=start, ChildRemoteOwner=["alice"], Keeper="alice", ClaimId="alice's secret")]
    ads += [waiting_job(7, 'Keeper == "carol"'), waiting_job(8, JobStatus=5, HoldReason="/home/carol"), waiting_job(9)]
    questions = [{"waiting": name} for name in "789"]
    questions += [{"text": file(line)} for line in ("", 'requirements = Keeper == "x"', 'require_gpus = Keeper == "x"')]
    for question in questions:
        said = judged(ads, HIDDEN, **question).model_dump_json().lower()
        assert "alice" not in said and "carol" not in said, said
    for guess in ("alice", "bob"):
        probe = file(f'requirements = member("{guess}", ChildRemoteOwner)')
        assert "names are hidden" in lead(ads, settings=HIDDEN, text=probe)
    assert lead(ads, text=file("requirements = ClaimId == 1")).endswith("ClaimId is not defined there")


def test_an_ad_that_was_saved_in_part_gives_no_verdict():
    part = {name: value for name, value in machine().items() if name not in ("Arch", "OpSys")}
    assert outcome(file(), [part]) == "unknown"
    assert outcome(file('requirements = Arch == "ppc64le"')) == "requirements"
