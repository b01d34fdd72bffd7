"""The client that other systems import."""

import asyncio
import signal
import subprocess
import sys
from contextlib import aclosing, suppress

import pytest
from fastapi import FastAPI, Response
from nats.aio.client import Client

import gputally
from gputally import subjects
from tests.harness import NatsServer, eventually, free_port
from tests.query.rig import facts, running_query, served


async def until(updates, condition):
    async with asyncio.timeout(90):
        async for availability in updates:
            if condition(availability):
                return availability
    raise AssertionError("it stopped following")


@pytest.fixture(params=["nats", "http"])
async def url(request, nats, prod):
    await prod.show(facts("a", held=3))
    if request.param == "nats":
        yield nats.url
    else:
        async with running_query(nats.url) as query:
            yield query.url


async def test_it_reads_what_holds_now_and_follows_changes(url, prod):
    assert (await gputally.current(url)).free("H100") == 5
    async with aclosing(gputally.follow(url)) as updates:
        assert (await anext(updates)).free() == 5
        await prod.connection.publish(subjects.source("prod"), b'{"error": "not a snapshot"}')
        await prod.show(facts("a", held=4))
        assert (await until(updates, lambda now: now.free() != 5)).free() == 4


@pytest.mark.parametrize("clock_ahead", [0, 3600])
async def test_it_says_unknown_when_everything_has_gone_silent(nats, prod, clock_ahead):
    await prod.show(facts("a"))
    async with (
        aclosing(gputally.follow(nats.url)) as over_nats,
        running_query(nats.url) as query,
        aclosing(gputally.follow(query.url)) as over_http,
    ):
        assert [(await anext(updates)).free() for updates in (over_nats, over_http)] == [8, 8]
        last = await prod.snapshot(seconds=1, clock_ahead=clock_ahead)
        heard = await until(over_http, lambda now: now.sources[0].last_heartbeat == last.last_heartbeat)
        query.app.state.events.end_all()
        for updates in (over_nats, over_http):
            # On a loaded machine, the snapshot may have expired before it came.
            late = updates is over_http and heard.sources[0].status == "stale"
            expired = heard if late else await until(updates, lambda now: now.sources[0].status == "stale")
            assert (expired.free(), expired.groups[0].unknown, expired.findings[0].code) == (0, 8, "stale_source")


async def test_an_expired_last_value_is_never_free(nats, prod):
    await prod.show(facts("a"), seconds=-1)
    assert (await gputally.current(nats.url)).groups[0].unknown == 8


async def test_it_can_be_cancelled_though_nats_py_swallows_the_cancellation(nats, prod, monkeypatch):
    await prod.show(facts("a"))
    asking, request = asyncio.Event(), Client.request

    async def cancelled_as_the_answer_comes(*arguments, **options):
        if not asking.is_set():
            asking.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return await request(*arguments, **options)

    monkeypatch.setattr(Client, "request", cancelled_as_the_answer_comes)
    reading = asyncio.create_task(gputally.current(nats.url))
    await asking.wait()
    reading.cancel()
    await asyncio.wait([reading], timeout=20)
    assert reading.cancelled()


async def test_it_reads_what_it_missed_while_nats_was_away(nats, prod):
    await prod.show(facts("a"))
    heard = []
    async with aclosing(gputally.follow(nats.url, on_connection=heard.append)) as updates:
        await anext(updates)
        await asyncio.to_thread(nats.restart, wipe=True)
        await prod.connect()
        await prod.show(facts("a", held=6))
        await until(updates, lambda now: now.free() == 2)
    assert heard == [False, True]


async def test_it_notices_a_nats_that_hangs_without_closing_the_connection(nats, prod):
    await prod.show(facts("a"))
    heard = []
    async with aclosing(gputally.follow(nats.url, on_connection=heard.append, ping_interval=0.2)) as updates:
        await anext(updates)
        nats.process.signal(signal.SIGSTOP)
        await eventually(lambda: heard == [False], "the loss to be noticed")
        nats.process.signal(signal.SIGCONT)
        await prod.show(facts("a", held=6))
        await until(updates, lambda now: now.free() == 2)


async def test_it_follows_a_query_service_through_a_restart(nats, prod):
    await prod.show(facts("a"))
    port = free_port()
    async with aclosing(gputally.follow(f"http://127.0.0.1:{port}", token="t")) as updates:
        async with running_query(nats.url, port=port, http={"token": "t"}) as query:
            assert (await anext(updates)).free() == 8
            with pytest.raises(gputally.UnreachableError, match="needs a token"):
                await gputally.current(query.url)
            with pytest.raises(gputally.UnreachableError, match="refused the token"):
                await asyncio.to_thread(gputally.HttpClient(query.url, "wrong").availability)
        await prod.show(facts("a", held=6))
        async with running_query(nats.url, port=port, http={"token": "t"}):
            await until(updates, lambda now: now.free() == 2)


async def test_a_slow_caller_gets_the_newest_and_no_backlog(nats, prod):
    async with aclosing(gputally.follow(nats.url)) as updates, aclosing(gputally.follow(nats.url)) as witness:
        assert [(await anext(each)).sources for each in (updates, witness)] == [[], []]
        for held in range(1, 8):
            await prod.show(facts("a", held=held))
        await until(witness, lambda now: now.free() == 1)
        assert (await anext(updates)).free() < 7


async def test_it_tries_each_server_of_a_list(nats, prod):
    await prod.show(facts("a"))
    assert (await gputally.current(f"nats://127.0.0.1:{free_port()}, {nats.url}")).free() == 8


@pytest.mark.parametrize("scheme", ["nats", "http"])
async def test_a_first_connection_that_fails_names_the_address_and_not_the_password(scheme):
    port = free_port()
    with pytest.raises(gputally.UnreachableError, match=f"{scheme}://127.0.0.1:{port}") as refusal:
        await gputally.current(f"{scheme}://ada:secret@127.0.0.1:{port}")
    assert "secret" not in str(refusal.value)


async def test_credentials_reach_nats_and_a_refusal_is_reported(tmp_path):
    config = """authorization { users: [
        {user: ada, password: secret},
        {user: deaf, password: secret, permissions: {subscribe: "_INBOX.>"}}
    ] }"""
    with NatsServer(tmp_path, config=config) as server:
        assert (await gputally.current(server.url, user="ada", password="secret")).sources == []
        with pytest.raises(gputally.UnreachableError, match="Authorization Violation"):
            await gputally.current(server.url)
        with pytest.raises(gputally.UnreachableError, match="permissions violation"):
            await gputally.current(server.url, user="deaf", password="secret")


@pytest.mark.parametrize("status", [200, 404, 502])
async def test_another_web_server_is_not_taken_for_gputally(status):
    other = FastAPI()
    other.add_route("/{path:path}", lambda _: Response("<html>", status))
    async with served(other) as url:
        with pytest.raises(gputally.UnreachableError, match="gputally query service"):
            await asyncio.to_thread(gputally.HttpClient(url).availability)
        with pytest.raises(gputally.UnreachableError, match=url):
            await gputally.current(url)


@pytest.mark.parametrize("url", ["", "ftp://host", "http://", "http://host:port", "http://[::1"])
def test_a_url_that_cannot_be_a_query_services_is_refused(url):
    with pytest.raises(gputally.InputError, match="not the URL"):
        gputally.HttpClient(url)


@pytest.mark.parametrize(("host", "local"), [("127.0.0.2", True), ("[::1]", True), ("127.example.org", False)])
def test_only_loopback_is_asked_without_the_proxy(host, local):
    assert gputally.HttpClient(f"http://{host}").is_local == local


def test_the_http_client_imports_no_heavy_library():
    script = "import sys, gputally; gputally.HttpClient; print(sorted({'httpx', 'nats', 'asyncio'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
    assert all(getattr(gputally, name) for name in gputally.__all__)
