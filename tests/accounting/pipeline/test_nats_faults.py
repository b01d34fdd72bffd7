"""A NATS that is damaged, has tight limits, or refuses a user."""

import asyncio
import resource
import signal

import pytest

from gputally import jetstream, subjects
from gputally.inventory import SourceReport
from gputally.stopping import stop
from gputally_cli.doctor.broker import check_nats
from gputally_runtime.messaging.acknowledgements import NOT_STORING
from gputally_runtime.messaging.permissions import OWN_STREAMS
from tests.accounting.pipeline.books import node
from tests.accounting.pipeline.running import Pipeline
from tests.harness import NatsServer, eventually
from tests.query.rig import running_query

NODES = [node(f"n{number}") for number in range(30)]
SUITES = ["bookworm", pytest.param("sid", marks=pytest.mark.real)]


def damage(server, stream):
    """Overwrites 64 bytes, from the end of one record into the head of the next, in the middle of the block."""
    [block] = server.store.glob(f"jetstream/*/streams/{stream}/msgs/1.blk")
    content = bytearray(block.read_bytes())
    start = content.rindex(b"gputally.v1.", 0, len(content) // 2) - 50
    content[start : start + 64] = b"\xa5" * 64
    block.write_bytes(content)


async def doctor(settings):
    return {check.name: check for check in await asyncio.to_thread(check_nats, settings)}


@pytest.mark.parametrize("stream", OWN_STREAMS)
async def test_a_damaged_stream_is_named_by_doctor_and_emptied(tmp_path, stream):
    """Later releases than 2.9 cut a damaged block short by themselves."""
    with NatsServer(tmp_path, suite="bookworm") as server:
        async with Pipeline(server, tmp_path) as pipeline:
            await pipeline.accounting(accounting={"sources": [*"abcdefgh", "prod"]})
            await pipeline.publisher(*NODES)
            await pipeline.wait_for(free=240)
            await stop(*pipeline.tasks)
        server.stop(signal.SIGINT)
        damage(server, stream)
        async with Pipeline(server.start(), tmp_path) as pipeline:
            check = (await doctor(pipeline.settings(nats={"user": "accounting"})))["JetStream"]
            assert (check.ok, check.detail) == (False, f"the stream {stream} is damaged")
            await pipeline.accounting()
            publisher = await pipeline.publisher(node("n0", 3), *NODES[1:])

            async def heard_again():
                publisher.heartbeat(SourceReport(), 600)
                return await asyncio.wait_for(pipeline.wait_for(free=237, allocated=3), 1)

            await eventually(heard_again, ignoring=TimeoutError)
            await pipeline.last_value(subjects.node("prod", "n0"), lambda n0: n0["groups"][0]["allocated"] == 3)
            assert not await jetstream.is_damaged(pipeline.client, stream)


@pytest.mark.parametrize("suite", SUITES)
async def test_a_shared_nats_with_small_batches_and_required_sizes_can_be_used(tmp_path, suite):
    config = f"""jetstream {{ store_dir: "{tmp_path}/store", limits {{ max_request_batch: 7 }} }}
    accounts {{ A {{ users: [{{ user: a }}], jetstream {{
        max_bytes_required: true, max_file: 100MB, disk_max_stream_bytes: 40MB }} }} }}
    no_auth_user: a"""
    with NatsServer(tmp_path, config=config, suite=suite) as server:
        async with Pipeline(server, tmp_path) as pipeline:
            await pipeline.accounting()
            await pipeline.publisher(*NODES)
            await pipeline.last_value(subjects.source("prod"), lambda source: source["status"] == "fresh")
            async with running_query(server.url) as query:
                await query.reaches(240)


async def test_an_ingest_that_nats_refuses_is_not_ready_and_doctor_says_why(tmp_path):
    config = """authorization { users: [{ user: a }, { user: ingest-kubernetes, password: p,
        permissions: { publish: "%s" } }] }
    no_auth_user: a"""
    user = {"user": "ingest-kubernetes", "password": "p"}
    with NatsServer(tmp_path, config=config % "other") as server:
        async with Pipeline(server, tmp_path) as pipeline:
            await pipeline.accounting()
            await pipeline.publisher(node("a"), nats=user)
            ingest = pipeline.readiness["ingest"]
            check = (await doctor(pipeline.settings(nats=user)))["JetStream"]
            assert not check.ok and "refuses this user" in check.detail and "nats-config" in check.remedy
            assert "refuses this user: permissions violation" in await eventually(ingest.obstacle)

            await asyncio.to_thread(server.restart, config=config % subjects.ALL_INVENTORY)
            await pipeline.last_value(subjects.source("prod"), lambda source: source["status"] == "fresh")
            await eventually(lambda: ingest.obstacle() is None)
            assert (await doctor(pipeline.settings(nats=user)))["JetStream"].ok
            assert not await jetstream.subjects_in(pipeline.client, subjects.INVENTORY_STREAM, "*.*.*.doctor.*")


@pytest.mark.real
async def test_no_service_is_ready_while_jetstream_answers_but_stores_nothing(tmp_path):
    """As NATS 2.15 does after one failed write."""
    with NatsServer(tmp_path, suite="sid") as server:
        async with Pipeline(server, tmp_path) as pipeline, running_query(server.url) as query:
            await pipeline.accounting(accounting={"refresh_seconds": 1})
            publisher = await pipeline.publisher(node("a"))
            await query.reaches(8)
            asked = [query.app.state.subscription.not_ready, *(each.obstacle for each in pipeline.readiness.values())]
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, 1))

            def all_say(obstacle):
                publisher.heartbeat(SourceReport(), 600)
                return [ask() for ask in asked] == [obstacle] * 3

            await eventually(lambda: all_say(NOT_STORING), interval=0.5)
            await asyncio.to_thread(server.kill)
            await asyncio.to_thread(server.start)
            await eventually(lambda: all_say(None), interval=0.5)
