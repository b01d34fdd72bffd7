"""The query service holds what accounting last said, whatever happens on the way."""

import asyncio

import pytest

import gputally
from gputally import subjects
from gputally_query.live.last_values import last_values
from tests.harness import eventually, free_port
from tests.query.rig import Announcer, facts, running_query


async def test_a_late_joiner_gets_last_values_and_then_changes(nats, prod):
    await prod.show(facts("a", held=3), facts("b"))
    async with running_query(nats.url) as query:
        assert await query.counts() == (13, 13)
        await prod.show(facts("b", held=8))
        await query.reaches(5)
        await prod.gone("a")
        await prod.snapshot()
        await query.reaches(0)
        assert [node["node"] for node in (await query.get("/v1/nodes"))["nodes"]] == ["b"]


@pytest.mark.parametrize("count", [0, 250, 601])
async def test_last_values_are_read_whole_at_any_size(prod, count):
    for number in [*range(count), *range(count // 2)]:
        await prod.connection.publish(subjects.node("prod", f"n{number}"), b"{}")
    await prod.snapshot()
    read = [subject async for subject, _ in last_values(prod.connection, subjects.ALL_NODES)]
    assert sorted(read) == sorted(subjects.node("prod", f"n{number}") for number in range(count))


async def test_without_nats_it_refuses_rather_than_say_that_there_are_no_gpus():
    async with running_query(f"nats://127.0.0.1:{free_port()}", ready=False) as query:
        assert (await query.http.get("/healthz")).status_code == 200
        for path in ("/readyz", "/v1/availability", "/v1/fit", "/v1/events"):
            answer = await query.http.get(path)
            assert (answer.status_code, "not connected to NATS" in answer.json()["message"]) == (503, True)
        assert "gputally_query_nats_connected 0.0" in (await query.http.get("/metrics")).text


async def test_it_may_start_before_accounting_has_made_the_stream(nats):
    async with running_query(nats.url) as query:
        assert (await query.get("/v1/availability"))["sources"] == []
        async with Announcer(nats.url) as prod:
            await prod.show(facts("a"))
        await query.reaches(8)


async def test_an_old_message_that_comes_again_changes_nothing(prod, query):
    old_node, gone_node = await prod.node(facts("a")), await prod.node(facts("b"))
    old_snapshot = await prod.snapshot()
    await prod.gone("b")
    await prod.show(facts("a", held=8))
    await prod.send(subjects.node("prod", "a"), old_node)
    await prod.send(subjects.node("prod", "b"), gone_node)
    await prod.send(subjects.source("prod"), old_snapshot)
    async with Announcer(prod.url, "later") as later:
        await later.show(facts("z", gpus=1))
    await eventually(lambda: "later" in query.app.state.subscription.site.sources)
    assert await query.counts() == (1, 1)


async def test_a_higher_epoch_wins_over_a_higher_sequence(nats, prod, query):
    prod.sequence = 1000
    await prod.show(facts("a"))
    await query.reaches(8)
    async with Announcer(nats.url, epoch=2) as restarted:
        await restarted.show(facts("a", held=2))
    await query.reaches(6)


async def test_a_lower_epoch_is_believed_once_the_higher_has_expired(nats, prod, query):
    prod.epoch = 9
    await prod.show(facts("a"), facts("b"), seconds=-1)
    async with Announcer(nats.url, epoch=1) as restored:
        await restored.show(facts("a", held=2))
        await restored.gone("b")
        await query.reaches(6)


async def test_nodes_are_unknown_while_a_message_is_lost_and_right_once_it_comes(prod, query):
    await prod.show(facts("a"), facts("b"))
    await query.reaches(16)
    missing = await prod.node(facts("a", held=8), lost=True)
    await prod.snapshot()
    await query.reaches(8, placements=0)
    assert (await query.get("/v1/fit"))["verdict"] == "unknown"
    assert (await query.get("/v1/nodes/prod/a"))["groups"][0]["unknown"] == 8
    assert (await query.get("/v1/nodes", state="free"))["total"] == 0
    await prod.send(subjects.node("prod", "a"), missing)
    await query.reaches(8)


async def test_a_message_that_only_this_reader_lost_is_fetched_from_the_stream(prod, query, monkeypatch):
    await prod.show(facts("a"), facts("b"))
    await query.reaches(16)
    cache = query.app.state.subscription.cache
    monkeypatch.setattr(cache, "put_node", lambda _: monkeypatch.undo())
    await prod.show(facts("a", held=8))
    await query.reaches(8)


async def test_messages_that_the_nats_client_drops_are_read_again(prod, query):
    await prod.show(facts("a"))
    await query.reaches(8)
    subscriptions = query.app.state.subscription.connection._subs.values()
    [changes] = (each for each in subscriptions if each.subject == subjects.ALL_AVAILABILITY)
    changes._pending_bytes_limit = 1
    await prod.show(facts("a", held=5))
    await query.reaches(3)


async def test_a_retired_source_leaves_every_answer(prod, query):
    snapshot = await prod.show(facts("a"))
    await query.reaches(8)
    await prod.send(subjects.source("prod"), prod.stamped(snapshot.model_copy(update={"retired": True})))
    await query.reaches(0)
    assert (await query.get("/v1/nodes"))["total"] == 0
    assert (await gputally.current(prod.url)).sources == []
    assert "gputally_source_status{" not in (await query.http.get("/metrics")).text


async def test_a_node_whose_removal_was_lost_and_purged_goes_away(prod, query):
    await prod.show(facts("a"), facts("b"))
    await query.reaches(16)
    await prod.gone("b", lost=True)
    await prod.connection.jetstream().purge_stream(subjects.AVAILABILITY_STREAM, subject=subjects.node("prod", "b"))
    await prod.snapshot()
    await query.reaches(8)
    assert (await query.http.get("/v1/nodes/prod/b")).status_code == 404


@pytest.mark.parametrize("wipe", [False, True])
async def test_it_is_rebuilt_after_nats_restarts(nats, prod, query, wipe):
    await prod.show(facts("a"), facts("b"))
    await query.reaches(16)
    await asyncio.to_thread(nats.stop)
    await eventually(lambda: not query.app.state.subscription.connected)
    assert (await query.http.get("/readyz")).status_code == 503
    assert await query.counts() == (16, 16), "what is still valid is still served"
    await asyncio.to_thread(nats.restart, wipe=wipe)
    await prod.connect()
    await prod.gone("b", lost=wipe)
    await prod.show(facts("a", held=1))
    await query.reaches(7)
    assert (await query.http.get("/readyz")).status_code == 200


async def test_a_malformed_message_is_skipped_and_a_later_version_is_read(prod, query):
    snapshot = await prod.show(facts("a"))
    for subject in (subjects.source("prod"), subjects.node("prod", "a"), subjects.demand("prod")):
        for body in (b"", b"\xff", b"[]", b'{"source": "prod"}'):
            await prod.connection.publish(subject, body)
    await prod.node(facts("a", held=1))
    later = prod.stamped(snapshot.model_copy(update={"groups": prod.ledger.groups(), "nodes_digest": ""}))
    await prod.connection.publish(subjects.source("prod"), later.model_dump_json().encode()[:-1] + b', "new": 1}')
    await query.reaches(7)


@pytest.mark.parametrize("clock_ahead", [0, 3600])
async def test_figures_expire_though_nothing_arrives_and_whatever_the_clocks_say(prod, query, clock_ahead):
    await prod.show(facts("a"))
    await query.reaches(8)
    await prod.snapshot(seconds=0.2, clock_ahead=clock_ahead)
    await query.reaches(0)
    answer = await query.get("/v1/availability")
    assert (answer["sources"][0]["status"], answer["groups"][0]["unknown"]) == ("stale", 8)
    assert [finding["code"] for finding in (await query.get("/v1/findings"))["findings"]] == ["stale_source"]
    assert (await query.get("/v1/nodes"))["nodes"][0]["groups"][0]["unknown"] == 8
    assert (await query.get("/v1/demand"))["unknown_sources"] == ["prod"]
    await prod.snapshot()
    await query.reaches(8)
