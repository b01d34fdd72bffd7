"""A real collector that dies, hangs, restarts and refuses, and a schedd that never answers."""

import asyncio
import json
import signal
import socket
import sys
import time

import psutil
import pytest

from gputally.errors import UnreachableError
from gputally_ingest_htcondor.doctor import diagnose
from gputally_ingest_htcondor.reading import observe, read_objects
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import Process, environment, eventually, gputally, wait_until
from tests.harness.process import living
from tests.ingest_htcondor.builders import NOW, A, B, C, D, backfill, card, counts_of, expr, job, nested, slot
from tests.ingest_htcondor.test_counting import SITUATIONS, pilot
from tests.ingest_htcondor.test_start import AD, POLICIES
from tests.ingest_htcondor.watching import watching

pytestmark = pytest.mark.real
QUICK = {"htcondor": {"poll_seconds": 0.2, "queue_poll_seconds": 0.2, "read_queues": False}}


def quick(**more):
    return {"htcondor": QUICK["htcondor"] | more}


def spec(collector):
    return SourceSpec(name="pool", collector=collector.address)


def counts(told):
    return counts_of(told.nodes.values(), time.time())


async def more_polls(told, count=2):
    seen = len(told.beats)
    await eventually(lambda: len(told.beats) >= seen + count, "further polls")


def test_the_projected_queries_lose_nothing_that_whole_ads_say(collector):
    """The collector decides when an ad was heard, so situations that turn on that are left to the other tests."""
    ads, expected = [], {}
    for number, (own, wanted) in enumerate(SITUATIONS.values()):
        if len({ad.get("LastHeardFrom") for ad in own}) == 1 and own[0]["MyType"] == "Machine":
            text = json.dumps([{name: value for name, value in ad.items() if value is not None} for ad in own])
            if "backfill.example" not in text and "Absent" not in text and wanted:
                ads += json.loads(text.replace('@m"', f'@m{number}"').replace('"m"', f'"m{number}"'))
                expected[f"m{number}"] = wanted
    chain = {"Start": expr("MY.First && TARGET.X"), "First": expr("MY.Second"), "Second": True}
    collector.advertise([*ads, slot(host="chain", **chain)])
    nodes = observe(spec(collector), Settings()).nodes
    assert len(expected) > 30
    assert {node.name: counts_of([node]) for node in nodes} == expected | {"chain": {"reserved": 4}}


def test_each_policy_gives_the_same_counts_live_as_in_a_dump(collector, tmp_path):
    """Those with a time in them are left out, since the collector's clock is the real one."""
    cases = {f"m{number}": case for number, case in enumerate(POLICIES) if str(NOW) not in str(case)}
    escaped = {"Text": "1", "Start": expr(r'regexp("^\\d$", Text)')}
    cases["escaped"] = escaped, {"free": 4}
    # A slot whose GPUs are alike is asked for by projection, and any other whole.
    for extra, suffix in (({"GPUs_DeviceName": "NVIDIA A100"}, "-alike"), ({}, "-whole")):
        plain = AD | extra | {"Text": 'ab"'}
        collector.advertise([slot(host=host + suffix, **plain | own) for host, (own, _) in cases.items()])
    expected = {host + suffix: wanted for host, (_, wanted) in cases.items() for suffix in ("-alike", "-whole")}
    sources = [spec(collector)]
    for form in ("-json", "-long"):
        (path := tmp_path / form).write_text(collector.run("condor_status", form))
        sources.append(SourceSpec(name="pool", type="htcondor", files=[str(path)]))
    for source in sources:
        assert {node.name: counts_of([node]) for node in observe(source, Settings()).nodes} == expected, source


def test_flat_properties_of_each_gpu_are_read_live(collector):
    ads = [
        pilot("mixed", [A, B], CUDADeviceName=None, GPU_aaaaaaaaDeviceName="Tesla T4", GPU_bbbbbbbbDeviceName="L40S"),
        pilot("opencl", ["OCL0"], CUDADeviceName=None, OCLDeviceName="AMD Instinct MI210"),
    ]
    collector.advertise(ads)
    devices = [node.devices for node in observe(spec(collector), Settings()).nodes]
    assert [device.model for own in devices for device in own] == ["T4", "L40S", "MI210"]
    assert devices == [node.devices for node in read_objects("pool", ads, Settings()).nodes]


async def test_a_health_check_that_changes_nothing_else_in_the_ad_is_followed(collector):
    async with watching(QUICK, collector=collector.address) as told:
        for healthy, expected in ((True, {"free": 4}), (False, {"start_false": 4}), (True, {"free": 4})):
            collector.advertise([slot(Requirements=expr("Healthy && START"), Healthy=healthy, GPUs_DeviceName="A100")])
            await eventually(lambda expected=expected: counts(told) == expected)


@pytest.mark.parametrize("named_by", ["flag", "configuration"])
async def test_a_pool_is_read_while_one_of_its_two_collectors_hangs(collector, monkeypatch, named_by):
    collector.advertise([slot()])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        both = f"127.0.0.1:{silent.getsockname()[1]},{collector.address}"
        if named_by == "configuration":
            monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
            monkeypatch.setenv("_CONDOR_COLLECTOR_HOST", both)
        async with watching(quick(timeout_seconds=3), collector=both if named_by == "flag" else None) as told:
            await more_polls(told, 5)
            assert (counts(told), told.failures) == ({"free": 4}, [])


def test_the_daemons_ad_names_a_gpu_that_no_slot_describes(collector):
    detected = [expr(nested(A)), expr(nested(B))]
    daemon = {"MyType": "StartD", "Name": "m", "Machine": "m", "DetectedGPUs": detected}
    collector.advertise([daemon | card(A) | card(B, "NVIDIA L40S", 45468)])
    collector.advertise([slot("slot1", [A], detected=[A, B], OfflineGPUs=B)])
    (node,) = observe(spec(collector), Settings()).nodes
    assert ([device.model for device in node.devices], counts_of([node])) == (
        ["A100", "L40S"],
        {"free": 1, "offline": 1},
    )


def test_absent_ads_and_text_that_is_not_utf8_are_read(collector):
    collector.advertise(
        [slot(available=[]), job("slot1_1", [A, B, C, D], RemoteOwner="zoë"), slot(host="n", Absent=True)]
    )
    nodes = observe(spec(collector), Settings()).nodes
    assert counts_of(nodes) == {"allocated": 4, "absent": 4}
    assert nodes[0].holders[0].user == "zo\ufffd"


async def test_only_a_changed_machine_is_published(collector):
    collector.advertise([slot(host="a", Disk=10**8), slot(host="b")])
    async with watching(QUICK, collector=collector.address) as told:
        await eventually(lambda: counts(told) == {"free": 8})
        collector.advertise([slot(host="a", Disk=10**8 + 5), slot(host="b", Cpus=3)])
        await eventually(lambda: counts(told) == {"free": 7, "stranded": 1})
        await more_polls(told)
        assert told.puts == ["b"]
        assert told.beats[-1][0].fingerprint == "Lone"


async def test_a_silent_machine_turns_unknown_whatever_the_clock_here_says(collector, monkeypatch):
    collector.advertise([slot()])
    monkeypatch.setattr(time, "time", lambda real=time.time: real() - 10**6)
    async with watching(quick(update_interval_seconds=1), collector=collector.address) as told:
        await eventually(lambda: counts(told) == {"unknown": 4})


async def test_a_hung_collector_stops_the_heartbeats_until_it_answers_again(collector):
    collector.advertise([slot()])
    async with watching(quick(timeout_seconds=2), collector=collector.address) as told:
        await eventually(lambda: told.beats)
        collector.process.signal(signal.SIGSTOP)
        await eventually(lambda: any("did not answer within 2 s" in failure for failure in told.failures))
        beats, failures = len(told.beats), len(told.failures)
        await eventually(lambda: len(told.failures) > failures)
        assert len(told.beats) == beats
        collector.process.signal(signal.SIGCONT)
        await more_polls(told)
        assert counts(told) == {"free": 4}


async def test_a_restarted_collectors_partial_list_never_makes_a_held_gpu_free(collector):
    primary, others = slot(), [backfill(available=[A, B, C]), job("backfill2_1", [D])]
    truth = {"free": 3, "backfill": 1, "backfill_available": 3}
    collector.advertise([primary, *others])
    async with watching(QUICK, collector=collector.address) as told:
        await eventually(lambda: counts(told) == truth)
        collector.process.kill()
        await eventually(lambda: told.failures)
        assert collector.address in told.failures[0]
        await asyncio.sleep(1)  # Its start is known to a whole second.
        collector.start()
        collector.advertise([primary])
        await more_polls(told)
        assert (told.nodes, told.findings) == ({}, ["collector_restarted"])
        collector.advertise(others)
        await eventually(lambda: counts(told) == truth and told.findings == [])


def test_one_reading_of_a_restarted_collector_says_that_it_may_be_partial(collector):
    collector.advertise([slot(DaemonStartTime=int(time.time()) - 5000)])
    report = wait_until(lambda: (found := observe(spec(collector), Settings()).report).fingerprint and found)
    assert [finding.code for finding in report.findings] == ["collector_restarted"]


async def test_a_schedd_that_does_not_answer_holds_up_nothing(collector):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"<127.0.0.1:{silent.getsockname()[1]}>"
        version = "$CondorVersion: 23.9.6 2024-08-08 $"
        ad = {"MyType": "Scheduler", "Name": "ap", "MyAddress": address, "CondorVersion": version}
        collector.advertise([ad], "UPDATE_SCHEDD_AD")
        collector.advertise([slot()])
        async with watching(quick(read_queues=True, queue_timeout_seconds=600), collector=collector.address) as told:
            silent.setblocking(False)
            connection, _ = await asyncio.wait_for(asyncio.get_running_loop().sock_accept(silent), 90)
            with connection:
                collector.advertise([slot(State="Owner")])
                await eventually(lambda: counts(told) == {"owner": 4})
                assert not told.beats[-1][0].demand_known
                assert not told.failures
        settings = Settings.model_validate({"htcondor": {"queue_timeout_seconds": 1}})
        observation = await asyncio.to_thread(observe, spec(collector), settings)
    assert counts_of(observation.nodes) == {"owner": 4}
    assert observation.report.degraded
    assert "the schedd ap did not answer" in observation.report.findings[-1].message


def test_the_worker_dies_with_its_parent_even_in_the_middle_of_a_query():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(90)
        command = [
            sys.executable,
            "-m",
            "gputally_cli",
            "status",
            "--collector",
            f"127.0.0.1:{silent.getsockname()[1]}",
        ]
        with (
            Process(command, env=environment({"GPUTALLY_HTCONDOR_TIMEOUT_SECONDS": 600})) as parent,
            silent.accept()[0],
        ):
            workers = parent.family()
            assert workers
            psutil.Process(parent.pid).kill()
            wait_until(lambda: not living(workers), "the workers to end")


def test_a_pool_that_needs_a_token_is_read_with_the_usual_configuration(collector, tmp_path):
    collector.process.kill()
    (key := collector.directory / "key").write_bytes(b"k" * 64)
    key.chmod(0o600)
    collector.start(
        SEC_READ_AUTHENTICATION="REQUIRED",
        SEC_READ_AUTHENTICATION_METHODS="IDTOKENS",
        SEC_TOKEN_POOL_SIGNING_KEY_FILE=key,
        TRUST_DOMAIN="lone",
    )
    (config := tmp_path / "condor_config").write_text(
        f"COLLECTOR_HOST = {collector.address}\nSEC_TOKEN_DIRECTORY = {tmp_path}/tokens\n"
        f"SEC_TOKEN_SYSTEM_DIRECTORY = {tmp_path}/tokens\nSEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS\n"
    )
    (tmp_path / "tokens").mkdir(0o700)
    refused = gputally("status", env={"CONDOR_CONFIG": config})
    assert (refused.returncode, "cannot query the collector" in refused.stderr) == (2, True)
    (token := tmp_path / "tokens/pool").write_text(collector.run("condor_token_create", "-identity", "reader@lone"))
    token.chmod(0o600)
    done = gputally("status", "--json", env={"CONDOR_CONFIG": config})
    assert [source["name"] for source in json.loads(done.stdout)["sources"]] == ["htcondor"]


def test_doctor_says_what_it_found_and_how_to_mend_a_dead_collector(collector):
    collector.advertise([slot(), slot(host="n", Cpus="x")])
    checks = {check.name: check for check in diagnose(spec(collector), Settings())}
    assert [name for name, check in checks.items() if not check.ok] == ["malformed ads"]
    assert checks["machines"].detail == "8 GPUs on 2 machines"
    collector.process.kill()
    (check,) = diagnose(spec(collector), Settings())
    assert (check.ok, f"condor_status -pool {collector.address}" in check.remedy) == (False, True)
    assert "a token even if that command works" in check.remedy
    with pytest.raises(UnreachableError, match=collector.address):
        observe(spec(collector), Settings())


def test_a_real_pool_reads_the_same_live_and_from_both_kinds_of_dump(pool, tmp_path):
    running = [pool.submit(2, machine="gpu01", project="projA"), pool.submit(machine="gpu02", backfill=True)]
    pool.submit(8, count=3, commands={"gpus_minimum_memory": "30GB"})
    for cluster in running:
        pool.wait_until_running(cluster)

    def settled():
        live = observe(SourceSpec(name="pool", collector=pool.collector), Settings())
        busy = [holder.phase for node in live.nodes for holder in node.holders] == ["Claimed/Busy"] * 2
        truth = {"allocated": 2, "reserved": 2, "backfill": 1, "free": 1, "backfill_available": 3}
        return busy and counts_of(live.nodes) == truth and live.waiting[-1].reason and live

    live = wait_until(settled, "both jobs and the negotiator's verdict", interval=0.5)
    assert live.nodes[0].holders[0].project == "projA"
    assert [(w.jobs, w.shape.gpus, w.shape.min_gpu_memory, w.reason) for w in live.waiting] == [
        (3, 8, 30, "no match found")
    ]
    for form in ("-json", "-long"):
        (path := tmp_path / form).write_text(pool.run("condor_status", form) + pool.run("condor_q", form))
        saved = observe(SourceSpec(name="pool", type="htcondor", files=[str(path)]), Settings())
        assert [node.devices for node in saved.nodes] == [node.devices for node in live.nodes]
        assert [node.holders for node in saved.nodes] == [node.holders for node in live.nodes]
        assert (counts_of(saved.nodes), saved.waiting) == (counts_of(live.nodes), live.waiting)
