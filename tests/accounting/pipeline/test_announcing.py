"""From a publisher to a plain subscriber, through a real NATS."""

import asyncio
import shutil

import duckdb
import pytest

from gputally import jetstream, subjects
from gputally.demand import WaitingJob
from gputally.digests import DigestSet
from gputally.errors import InputError, UnreachableError
from gputally.fit import JobShape
from gputally.inventory import NodeObserved, SourceReport
from gputally.stopping import stop
from gputally_accounting import registry
from gputally_runtime.messaging.compression import plain
from tests.accounting.pipeline.books import node
from tests.harness import eventually

ODD = "arn:aws:eks/é.* >"


async def test_a_change_reaches_every_subject_with_nodes_before_their_source(pipeline):
    await pipeline.accounting()
    publisher = await pipeline.publisher(node("a.b"), node("old", model="T4"), source=ODD)
    await pipeline.wait_for(ODD, free=16)
    publisher.replace([node("a.b", 9)], [WaitingJob(id="1", shape=JobShape(gpus=2))])
    await pipeline.wait_for(ODD, allocated=8)

    await pipeline.last_value(subjects.demand(ODD), lambda demand: demand["gpus"] == 2)
    await pipeline.last_value(subjects.node(ODD, "old"), lambda old: old["gone"])
    await pipeline.last_value(subjects.model("T4", ODD), lambda model: model["groups"] == [])
    await pipeline.last_value(subjects.model("H100", ODD), lambda model: model["groups"][0]["allocated"] == 8)
    assert pipeline.latest(subjects.findings(ODD))["code"] == "overcommitted"
    digests = DigestSet()
    for _, body in pipeline.heard:
        if "gone" in body:
            digests.discard(body["node"]) if body["gone"] else digests.put(body["node"], body["digest"])
        elif "nodes_digest" in body:
            assert body["nodes_digest"] == digests.combined


async def test_a_node_is_removed_before_its_successor_is_added(pipeline, monkeypatch):
    await pipeline.accounting()
    publisher, sent = await pipeline.publisher(node("old")), []
    await pipeline.wait_for(free=8)
    monkeypatch.setattr(publisher.outbox, "put", lambda subject, _: sent.append(subject.rpartition(".")[2]))
    publisher.replace([node("new")])
    assert sent == ["node_removed", "node_observed"]


async def test_a_quiet_source_is_refreshed_without_a_later_valid_until(pipeline):
    await pipeline.accounting(accounting={"refresh_seconds": 0.2})
    await pipeline.publisher(node())
    first = await pipeline.wait_for(free=8)
    pipeline.heard.clear()
    wanted = {
        subjects.source("prod"),
        subjects.model("H100", "prod"),
        subjects.node("prod", "a"),
        subjects.demand("prod"),
    }
    await eventually(lambda: wanted <= dict(pipeline.heard).keys(), "a refresh of every subject")
    assert (await pipeline.wait_for(free=8)).valid_until == first.valid_until


async def test_a_burst_is_coalesced(pipeline):
    await pipeline.accounting()
    publisher = await pipeline.publisher(node())
    await pipeline.wait_for(free=8)
    for held in [1, 2] * 1000 + [8]:
        publisher.put_node(node(held=held))
    await pipeline.wait_for(allocated=8)
    assert sum(subject == subjects.source("prod") for subject, _ in pipeline.heard) < 200


async def test_last_values_return_after_a_wipe_though_the_source_says_nothing(pipeline):
    await pipeline.accounting(accounting={"refresh_seconds": 600})
    await pipeline.publisher(node())
    await pipeline.wait_for(free=8)
    await asyncio.to_thread(pipeline.nats.restart, wipe=True)
    await pipeline.last_value(subjects.node("prod", "a"))
    await pipeline.last_value(subjects.source("prod"), lambda source: source["status"] == "fresh")


async def test_a_new_database_learns_a_source_whose_listing_has_aged_out(pipeline):
    first = await pipeline.accounting()
    publisher = await pipeline.publisher(node(), node("b"))
    before = await pipeline.wait_for(free=16)
    await stop(first)
    shutil.rmtree(pipeline.directory / "data")
    publisher.remove_node("b")
    await eventually(lambda: not publisher.outbox)
    await pipeline.client.jetstream().purge_stream(subjects.INVENTORY_STREAM)
    await pipeline.accounting()
    publisher.heartbeat(SourceReport(), 600)
    after = await pipeline.wait_for(free=8)
    assert after.epoch > before.epoch and after.database != before.database
    await pipeline.last_value(subjects.node("prod", "b"), lambda gone: gone["gone"])


async def test_a_failing_source_never_stops_the_others(pipeline):
    async def healthy(publisher):
        publisher.replace([node()])
        publisher.heartbeat(SourceReport(), 600)
        await asyncio.Event().wait()

    async def refused(_):
        raise UnreachableError("https://admin:hunter2@api.example refused")

    async def buggy(_):
        raise KeyError("items")

    pipeline.ingest({"refused": refused, "buggy": buggy, "prod": healthy})
    await pipeline.accounting(sources=[{"name": "mute", "type": "htcondor"}])
    await pipeline.wait_for(free=8)
    for source, words in {"refused": "https://api.example refused", "buggy": "items", "mute": "not been read"}.items():
        await pipeline.last_value(subjects.source(source), lambda body, words=words: words in str(body["findings"]))


async def test_an_oversized_node_is_unknown_and_the_rest_are_counted(pipeline):
    await pipeline.accounting()
    await pipeline.publisher(node(), node("huge", labels={"note": "x" * 2**21}))
    assert [found.code for found in (await pipeline.wait_for(free=8, unknown=8)).findings] == ["oversized_node"]


async def test_a_full_buffer_drops_changes_and_then_lists_again(pipeline):
    publisher = await pipeline.publisher(node(), nats={"buffer_bytes": 2**16})
    for held in [1, 2] * 1000 + [7]:
        publisher.put_node(node(held=held))
    assert publisher.outbox.size < 2**17
    await pipeline.accounting()
    await eventually(lambda: not publisher.outbox)
    publisher.heartbeat(SourceReport(), 600)
    await pipeline.wait_for(free=1, allocated=7)


async def test_hidden_names_never_reach_the_stream(pipeline):
    await pipeline.accounting()
    publisher = await pipeline.publisher(node(held=1), hide_names=True)
    publisher.put_waiting(WaitingJob(id="secret-job", shape=JobShape(gpus=2), user="secret-user"))
    await pipeline.last_value(subjects.demand("prod"), lambda demand: demand["jobs"] == 1)
    publisher.remove_waiting("secret-job")
    await pipeline.last_value(subjects.demand("prod"), lambda demand: demand["jobs"] == 0)
    events = [await jetstream.stored(pipeline.client, subjects.INVENTORY_STREAM, seq=seq) for seq in range(1, 6)]
    text = b"".join(plain(event.body) for event in events)
    assert b"waiting_observed" in text and b"secret" not in text


@pytest.mark.parametrize("compress", [True, False])
async def test_a_node_is_compressed_in_the_stream_unless_that_is_turned_off(pipeline, compress):
    await pipeline.accounting()
    await pipeline.publisher(node(held=1), nats={"compress_events": compress})
    await pipeline.wait_for(free=7, allocated=1)
    stored = (await jetstream.stored(pipeline.client, subjects.INVENTORY_STREAM, seq=2)).body
    event = NodeObserved.model_validate_json(plain(stored))
    assert (event.facts, len(stored) < len(plain(stored)) / 2) == (node(held=1), compress)


async def test_a_malformed_event_is_kept_with_its_reason_and_makes_no_source(pipeline):
    accounting = await pipeline.accounting()
    await pipeline.client.publish(subjects.inventory("junk", "heartbeat"), b"{}")
    await pipeline.client.publish(subjects.inventory("prod", "heartbeat"), b'{"cut')
    await pipeline.publisher(node())
    await pipeline.wait_for(free=8)
    await stop(accounting)
    with duckdb.connect(pipeline.directory / "data/gputally.duckdb") as database:
        [(source, reason, body)] = database.execute("SELECT source, reason, body FROM rejected_events").fetchall()
    assert (source, body) == ("prod", '{"cut') and "Invalid JSON" in reason
    assert not pipeline.latest(subjects.source("junk"))


async def test_a_second_claimant_refuses_to_start_even_while_the_first_is_down(pipeline):
    first = await pipeline.accounting()
    await pipeline.publisher(node())
    before = await pipeline.wait_for(free=8)
    with pytest.raises(InputError, match="prod is taken by"):
        await pipeline.accounting(database="second", accounting={"take_over": ["prod"]})
    await stop(first)
    with pytest.raises(InputError, match="prod belongs to the database"):
        await pipeline.accounting(database="second")
    await pipeline.accounting(database="second", accounting={"take_over": ["prod"]})
    await pipeline.last_value(subjects.source("prod"), lambda source: source["database"] != before.database)


async def test_a_retired_source_is_withdrawn_and_its_tombstones_are_swept(pipeline, monkeypatch):
    first = await pipeline.accounting()
    await pipeline.publisher(node())
    await pipeline.wait_for(free=8)
    await stop(first)
    monkeypatch.setattr(registry, "_TOMBSTONE_SECONDS", 0)
    await pipeline.accounting(accounting={"retired": ["prod"]})
    assert (await pipeline.wait_for()).retired
    assert pipeline.latest(subjects.node("prod", "a"))["gone"]

    async def swept():
        return not await jetstream.subjects_in(pipeline.client, subjects.AVAILABILITY_STREAM, subjects.ALL_NODES)

    await eventually(swept)


async def test_changed_stream_settings_are_applied_at_a_restart(pipeline):
    await stop(await pipeline.accounting())
    await pipeline.accounting(nats={"retention_seconds": 3600, "max_inventory_bytes": 2**22})
    config = (await pipeline.client.jetstream().stream_info(subjects.INVENTORY_STREAM)).config
    assert (config.max_age, config.max_bytes) == (3600, 2**22)


async def test_a_nats_with_little_room_gets_a_smaller_stream(pipeline):
    small = f'jetstream {{ store_dir: "{pipeline.nats.store}", max_file_store: 100MB }}'
    await asyncio.to_thread(pipeline.nats.restart, config=small)
    await stop(await pipeline.accounting())
    await pipeline.accounting()
    await pipeline.publisher(node())
    await pipeline.last_value(subjects.source("prod"), lambda source: source["status"] == "fresh")
    assert (await pipeline.client.jetstream().stream_info(subjects.INVENTORY_STREAM)).config.max_bytes == 2**26


async def test_an_ingest_that_is_led_to_another_cluster_is_refused_at_once(pipeline):
    await pipeline.accounting()
    publisher = await pipeline.publisher(node(held=8))
    publisher.heartbeat(SourceReport(fingerprint="uid-1"), 600)
    await pipeline.wait_for(allocated=8)
    publisher.replace([node("stranger")])
    publisher.heartbeat(SourceReport(fingerprint="uid-2"), 600)
    await pipeline.last_value(
        subjects.source("prod"), lambda source: source["status"] == "stale" and "uid-2" in str(source["findings"])
    )
