"""An event stream ends when its client stops reading, signs out, or its session expires."""

import asyncio
import socket
import time
import tracemalloc
from contextlib import ExitStack

import httpx
import psutil
import pytest
from starlette.routing import Mount, Router

from gputally_runtime import http_server
from tests.harness import eventually
from tests.query.rig import running_query

CLIENTS = 20


def never_reading(port):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", port))
    client.sendall(b"GET /v1/events?nodes=true HTTP/1.1\r\nHost: localhost\r\n\r\n")
    return client


async def test_clients_that_never_read_hold_little_memory_and_lose_their_sockets(query, monkeypatch):
    events = query.app.state.events

    def accepted():
        return [each for each in psutil.Process().net_connections() if each.raddr and each.laddr.port == port]

    async def offer_until(done):
        while not done():
            frame = bytes(2**20)
            for stream in events.streams:
                stream.offer({}, frame, b"resync")
            await asyncio.sleep(0.02)

    monkeypatch.setattr(http_server, "STALLED_SECONDS", 1.5)
    async with http_server.serving(Router([Mount("/", query.app)]), "127.0.0.1", 0) as port, asyncio.timeout(90):
        with ExitStack() as stack:
            for _ in range(CLIENTS):
                stack.enter_context(never_reading(port))
            await eventually(lambda: len(events.streams) == len(accepted()) == CLIENTS)
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
            await offer_until(lambda: not events.streams)
            _, peak = tracemalloc.get_traced_memory()
            assert accepted() == []
    assert peak < CLIENTS * 2**20


@pytest.mark.parametrize("ending", ["sign-out", "expiry"])
async def test_a_stream_ends_with_its_session_and_no_other(prod, ending, monkeypatch):
    async with running_query(prod.url, http={"token": "secret"}) as query:
        await query.http.post("/session", json={"token": "secret"})
        cookie = {"Cookie": f"gputally_session={query.http.cookies['gputally_session']}"}
        async with (
            httpx.AsyncClient(base_url=query.url, timeout=90, verify=False) as http,
            http.stream("GET", "/v1/events", headers=cookie) as tab,
            http.stream("GET", "/v1/events", headers={"Authorization": "Bearer secret"}) as script,
        ):
            await eventually(lambda: len(query.app.state.events.streams) == 2)
            if ending == "sign-out":
                await query.http.delete("/session")
            else:
                real = time.time
                monkeypatch.setattr(time, "time", lambda: real() + 365 * 86400)
            await prod.snapshot()
            async with asyncio.timeout(60):
                assert b'"prod"' not in await tab.aread()
                await anext(line async for line in script.aiter_lines() if '"prod"' in line)
            assert (await http.get("/v1/events", headers=cookie)).status_code == 401
        await query.http.post("/session", json={"token": "secret"})
        assert (await query.http.get("/v1/availability")).status_code == 200
