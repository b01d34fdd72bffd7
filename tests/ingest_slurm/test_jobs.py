"""Batch scripts, and why a job waits."""

import grp
import os
import pwd
import threading

import pytest

from gputally.errors import InputError, NotFoundError
from gputally_ingest_slurm.jobs.constraint import meets
from tests.ingest_slurm.builders import CASES, NOW, Site, job, node, partition, reservation
from tests.ingest_slurm.lab import ask

CONFIG = {"DefMemPerCPU": 1000, "MaxArraySize": 101, "AccountingStorageEnforce": "limits"}
CONFIG["PreemptType"] = "preempt/partition_prio"


@pytest.fixture(scope="module")
def site():
    return Site(
        node("a", features=["ib", "milan"]),
        node("b", used="gpu:a100:2", alloc_cpus=12, alloc_memory=40000, state="MIXED", features=["ib", "rome"]),
        node("c", "gpu:l40s:4", "gpu:l40s:3", "MIXED", partitions=["owners", "scavenge"], alloc_cpus=1),
        partitions=[
            partition(maximums={"time": 1440}, defaults={"time": 60}),
            partition("owners", accounts={"allowed": "proja"}, priority={"tier": 9}),
            partition("scavenge"),
        ],
        jobs=[
            job(1, nodes="b", gres_detail=["gpu:a100:2"]),
            job(2, nodes="c", gres_detail=["gpu:l40s:3"], partition="scavenge"),
        ],
        reservations=[reservation(4 * 3600)],
        qos=[{"name": "normal"}, {"name": "low", "per_user": {"gres/gpu": 2}, "used": {"user bob": {"gres/gpu": 2}}}],
        slurm_conf=CONFIG,
    )


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ("--gres=gpu:1", 6),
        ("--gres gpu:a100:4 # all of a node", 1),
        ("-G6", 1),
        ("--gpus-per-task=2 -n 3", 1),
        ("--gpus-per-task=2 -N2", 1),
        ("-N2 --gpus-per-node=2 -C ib", 1),
        ("--part=scavenge --gres=gpu", 1),
        ("-p owners -A proja --gres=gpu:1", 1),
        ("--gres=gpu:1 --array=0-99%6", 1),
        ("--gres=gpu:1 --exclusive", 1),
        ("--gres=gpu:4 -t 3:59:00", 1),
        ("--gres=gpu:4 -t 1-0 --time-min=60", 1),
        ("--gres=gpu:4 -t 5:00:00", "promised"),
        ("--gres=gpu:1 -t 2-0", "refused"),
        ("--gres=gpu:1 -p gpus", "refused"),
        ("--gres=gpu:1 -w z", "refused"),
        ("--gres=gpu:1 --qos=high", "refused"),
        ("--gres=gpu:1 --array=0-101", "refused"),
        ("--gpus=1 -N2", "refused"),
        ("--gpus-per-task=1 -N1-2", "refused"),
        ("--gpus-per-task=1 -N2 -c2", "refused"),
        ("--gpus-per-task=2 --gpus-per-node=3 -n1", "refused"),
        ("--gres=gpu:1 --qos=low", "queue"),
        ("--gres=gpu:1 --hold", "queue"),
        ("--gres=gpu:1 -p owners", "prioritized"),
        ("--gres=gpu:2 -p owners -A proja", "held_by_backfill"),
        ("--gres=gpu:1 -C genoa", "selector"),
        ("--gres=gpu:1 -C milan&rome", "selector"),
        ("--gres=gpu:l40s:1", "other_type"),
        ("--gres=gpu:5", "too_large"),
        ("-N2 --gres=gpu:1 -C [milan|rome]", "too_large"),
        ("-N2 --gres=gpu:3", "busy"),
        ("--gres=gpu:1 --array=1-7", "busy"),
        ("-N2 --gres=gpu:1 -c 5", "cpu"),
        ("-w b --gres=gpu:2 --mem-per-gpu=13G", "memory"),
        ("--gres=gpu:1 --tmp=1T", "disk"),
        ("--gres=gpu:1,lscratch:10", "unknown"),
        ("--gres=gpu:1 --dependency=afterok:1", "unknown"),
        ("--gres=gpu:1 --container-image=ubuntu", "unknown"),
        ("--gres=gpu:1 -C ib*2", "unknown"),
        ("--gres=shard:1", "unknown"),
    ],
)
def test_how_many_start_or_what_stops_it(site, options, right):
    answer = site.fit(options, user="bob")
    assert answer.verdict == ("yes" if isinstance(right, int) else "unknown" if right == "unknown" else "no")
    assert (answer.placements or answer.why_not[0].reason) == right


@pytest.mark.parametrize(
    ("options", "suggested"),
    [("--gres=gpu:4 -t 5:00:00", "--time=03:59:00"), ("--gres=gpu:l40s:1", "gpu:a100 instead of gpu:l40s")],
)
def test_a_suggestion_is_a_change_that_would_start(site, options, suggested):
    assert site.fit(options).suggestions[0].message == f"Use {suggested}: that would start now"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("#SBATCH --gres=gpu:1 --mem=lots", "line 2: --mem is wrong"),
        ("#SBATCH --gpus=$GPUS", "does not expand variables"),
        ("#SBATCH --gres = gpu:1", "does not understand 'gpu:1'"),
        ("#SBATCH --gres=gpu:1 --mem=1G --mem-per-cpu=1G", "cannot be used together"),
        ("#SBATCH --gres=gpu:1 --cpus_per_task=2", "write --cpus-per-task"),
        ("#SBATCH --gres=gpu:1 -J 'half", "no closing quotation"),
        ("#SBATCH --gres=gpu:1 -w n[1-999999999]", "too long"),
        ("#SBATCH -c 4", "asks for no GPU"),
        ("module load cuda\n#SBATCH --gres=gpu:1", "ignores line 3"),
    ],
)
def test_a_slip_is_named(site, script, message):
    with pytest.raises(InputError, match=message):
        site.ask(text=f"#!/bin/bash\n{script}\n")


def test_a_script_is_read_and_never_run(tmp_path):
    script = (
        f"#!/bin/sh\r\n#SBATCH -p gpu -G4 --mem=1G -J '$(touch {tmp_path}/a)'\r\ntouch {tmp_path}/b\r\n#SBATCH -G9\r\n"
    )
    answer = ask("fit", "--from", CASES / "idle.json", "--file", "-", input=script)
    assert (answer["placements"], list(tmp_path.iterdir())) == (2, [])
    assert "ignores line 4" in answer["caveats"][0]


def test_an_unmarked_default_partition_is_not_guessed():
    answer = ask("fit", "--from", CASES / "idle.json", "--file", "-", input="#!/bin/sh\n#SBATCH -G4 --mem=1G\n")
    assert (answer["verdict"], "It would start in gpu" in answer["why_not"][0]["message"]) == ("unknown", True)


def test_without_a_default_a_job_takes_all_memory():
    site = Site(node(alloc_memory=1), slurm_conf={"SelectTypeParameters": "CR_CORE_MEMORY"})
    assert [site.fit("-G1").verdict, site.fit("-G1 --mem=1G").verdict] == ["no", "yes"]


def test_a_constraint_is_read_from_left_to_right():
    assert [meets(each, {"a"}) for each in ("a|b&c", "b&c|a", "a|(b&c)", "(a|b)&(a|c)")] == [False, True, True, True]


@pytest.mark.parametrize(
    ("code", "reason", "words"),
    [
        ("Resources", "busy", "it is next in line, and waits for GPUs, CPUs or memory to come free. Slurm expects"),
        ("Priority", "queue", "jobs of higher priority are ahead"),
        ("JobHeldUser", "queue", "scontrol release"),
        ("Dependency", "queue", "another job (afterok:1)"),
        ("QOSMaxGRESPerUser", "queue", "limit on GPUs or other gres that its QOS sets for each user"),
        ("AssocGrpCpuLimit", "queue", "limit on CPUs that its account sets for all its jobs together"),
        ("PartitionTimeLimit", "refused", "time limit is longer"),
        ("SomethingNew", "queue", "Slurm's reason is SomethingNew"),
    ],
)
def test_why_gives_slurms_reason_in_plain_words(code, reason, words):
    asks = {"tres_per_node": "gres/gpu:4", "dependency": "afterok:1", "start_time": NOW + 7200}
    jobs = [job(1, nodes="a", gres_detail=["gpu:a100:1"]), job(2, "PENDING", state_reason=code, **asks)]
    answer = Site(jobs=jobs, slurm_conf=CONFIG).ask(waiting="2")
    assert (answer.verdict, answer.why_not[0].reason) == ("no", reason)
    assert words in answer.why_not[0].message


def test_why_says_when_a_job_is_not_waiting(site):
    for name, message in (("1", "it is running"), ("77", "has no job"), ("nlp/llm", "has no job")):
        with pytest.raises(NotFoundError, match=message):
            site.ask(waiting=name)


@pytest.mark.parametrize(
    ("dump", "flags", "lines"),
    [
        ("idle.txt", "--gpus 2 --model A100 --memory 8Gi", {"--partition=gpu", "--gres=gpu:a100:2", "--mem=8192M"}),
        ("idle.json", "--model L40S --backfill", {"--partition=scavenge"}),
        ("idle.json", "--gpus 4 --copies 2", {"--ntasks=2", "--gpus-per-task=4"}),
        ("untyped.json", "--model H100", {"--gres=gpu:1", "--constraint=h100"}),
        ("mig.json", "--profile 1g.10gb", {"--partition=mixed", "--gres=gpu:nvidia_a100_1g.10gb:1"}),
        ("owners-by-account.json", "--model L40S --project proja", {"--partition=owners", "--account=proja"}),
    ],
)
def test_place_writes_a_script_that_would_start(dump, flags, lines):
    placed = ask("place", "--from", CASES / dump, *flags.split())
    assert lines <= {line.removeprefix("#SBATCH ") for line in placed["text"].splitlines()}
    assert (placed["format"], placed["fits_now"]) == ("slurm", True)
    assert ask("fit", "--from", CASES / dump, "--file", "-", input=placed["text"])["verdict"] == "yes"


def test_place_keeps_users_text_out_of_the_directives():
    with pytest.raises(InputError, match="cannot be a batch script's --account"):
        ask("place", "--from", CASES / "idle.json", "--project", "a\n#SBATCH --exclusive")


@pytest.mark.parametrize("hidden", [False, True])
def test_hidden_names_stay_out_of_why(hidden):
    waiting = job(4812, "PENDING", state_reason="Dependency", dependency="afterok:4811", tres_per_node="gres/gpu:1")
    site = Site(jobs=[waiting], reservations=[reservation(name="bob_1")], hide_names=hidden)
    said = site.ask(waiting="4812").model_dump_json()
    assert [name in said for name in ("4812", "4811", "bob")] == [not hidden] * 3


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("reservations", [[], [reservation(600, name="bob_1")]])
def test_hidden_names_include_a_waiting_jobs_reservation(hidden, reservations):
    waiting = job(2, "PENDING", state_reason="Reservation", resv_name="bob_1", tres_per_node="gres/gpu:1")
    said = Site(jobs=[waiting], reservations=reservations, hide_names=hidden).ask(waiting="2").model_dump_json()
    assert ("bob" in said) != hidden


def test_room_in_a_second_partition_is_not_sure_while_the_first_has_reserved_nodes():
    nodes = node("a"), node("b", partitions=["other"])
    site = Site(*nodes, partitions=[partition(), partition("other")], reservations=[reservation()], slurm_conf=CONFIG)
    assert [site.fit(f"-G1 -p {names}").verdict for names in ("gpu,other", "other,gpu")] == ["unknown", "yes"]


def test_a_job_on_two_nodes_does_not_wait_beside_free_gpus_while_one_node_is_free():
    status = ask("status", "--from", CASES / "pending-and-planned.json")
    assert max(group["largest_free_block"] for group in status["groups"]) == 4
    assert "waiting_beside_free" not in {finding["code"] for finding in status["findings"]}


def test_an_exclusive_partition_with_a_cap_on_cpus_starts_nothing():
    site = Site(partitions=[partition(maximums={"cpus_per_node": 6, "shares": 0})], slurm_conf=CONFIG)
    assert (site.counts, site.fit("-G1").why_not[0].reason) == ({"stranded/job_slots": 4}, "refused")


def test_a_users_groups_are_looked_up_without_holding_up_the_ingest(monkeypatch):
    me, threads, look_up = pwd.getpwuid(os.getuid()), [], os.getgrouplist
    monkeypatch.setattr(os, "getgrouplist", lambda *who: threads.append(threading.current_thread()) or look_up(*who))
    site = Site(partitions=[partition(groups={"allowed": grp.getgrgid(me.pw_gid).gr_name})])
    verdicts = [site.fit("-p gpu --gres=gpu:1 --mem=1G", user=user).verdict for user in (me.pw_name, "no-such-user")]
    assert verdicts == ["yes", "no"]
    assert [thread is threading.current_thread() for thread in threads] == [False]
