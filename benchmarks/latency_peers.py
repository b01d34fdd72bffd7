"""The other processes of the latency benchmarks. Each says `ready`, and most work until standard input closes."""

import asyncio
import itertools
import json
import re
import selectors
import socket
import sys
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

import nats

from gputally import subjects

BARE_SUBJECT = "bare.pods"
POD = re.compile(rb"churn-(\d+)")


async def relay(api_url: str, nats_url: str) -> None:
    """The baseline: each line of a watch goes to JetStream as it is, undecoded."""
    connection = await nats.connect(nats_url)
    stream, address = connection.jetstream(), urlsplit(api_url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(b"GET /api/v1/pods?watch=true HTTP/1.1\r\nHost: replay\r\n\r\n")
    await reader.readuntil(b"\r\n\r\n")
    print("ready", flush=True)
    async for line in reader:
        if line.startswith(b"{"):
            await stream.publish(BARE_SUBJECT, line, timeout=60)


async def ask_history(url: str) -> None:
    """Back to back, in a time zone that no daily rollup serves, and never the same question twice."""
    opener, end = build_opener(ProxyHandler({})), datetime.now(UTC)
    for turn in itertools.count():
        start = end - timedelta(days=9, seconds=turn)
        question = {"start": start.isoformat(), "timezone": "Asia/Kolkata", "by": ("user,day", "node,day")[turn % 2]}
        began = time.perf_counter()
        answer = await asyncio.to_thread(lambda q=question: opener.open(f"{url}/v1/usage?{urlencode(q)}").read())
        if not turn:
            print("ready", flush=True)
        print(json.dumps({"seconds": time.perf_counter() - began, "bytes": len(answer)}), flush=True)


def download(url: str, requests: int) -> None:
    """All at once, and then it ends."""

    def one(_: int) -> dict[str, object]:
        try:
            with opener.open(url) as answer:
                return {"outcome": "served", "bytes": sum(map(len, iter(lambda: answer.read(1 << 16), b"")))}
        except HTTPError as refusal:
            message = json.load(refusal)["message"]
            return {"outcome": "told to ask again" if "Retry-After" in refusal.headers else f"told {message!r}"}

    opener = build_opener(ProxyHandler({}))
    print("ready", flush=True)
    with ThreadPoolExecutor(requests) as threads:
        print(*map(json.dumps, threads.map(one, range(requests))), sep="\n")


def hold(url: str, nats_url: str, streams: int, subscribers: int) -> None:
    """Reads and discards, on bare sockets: real readers parse on machines of their own."""
    http, bus = urlsplit(url), urlsplit(nats_url)
    greetings = [
        *[(http, b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n", b"HTTP/1.1 200")] * streams,
        *[(bus, b'CONNECT {"verbose":false}\r\nSUB %b 1\r\n' % subjects.ALL_SOURCES.encode(), b"INFO")] * subscribers,
    ]
    selector, received = selectors.DefaultSelector(), {}
    for address, greeting, welcome in greetings:
        connection = socket.create_connection((address.hostname, address.port))
        connection.sendall(greeting)
        if not (answer := connection.recv(65536)).startswith(welcome):
            raise SystemExit(f"refused: {answer[:200]!r}")
        selector.register(connection, selectors.EVENT_READ, address is bus)
        received[connection] = 0
    print("ready", flush=True)
    selector.register(sys.stdin, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is sys.stdin:
                print(json.dumps({"least_bytes": min(received.values()), "bytes": sum(received.values())}))
                return
            if not (data := key.fileobj.recv(1 << 20)):
                raise SystemExit("a held connection was closed")
            received[key.fileobj] += len(data)
            if key.data and b"PING\r\n" in data:
                key.fileobj.sendall(b"PONG\r\n")
        time.sleep(0.25)


async def _until_input_closes(work: Coroutine[None, None, None]) -> None:
    task, closed = asyncio.ensure_future(work), asyncio.Event()
    task.add_done_callback(lambda _: closed.set())
    asyncio.get_running_loop().add_reader(sys.stdin, closed.set)
    await closed.wait()
    asyncio.get_running_loop().remove_reader(sys.stdin)
    if task.done():
        task.result()


if __name__ == "__main__":
    role, *given = sys.argv[1:]
    if role == "hold":
        hold(given[0], given[1], int(given[2]), int(given[3]))
    elif role == "download":
        download(given[0], int(given[1]))
    else:
        asyncio.run(_until_input_closes({"relay": relay, "history": ask_history}[role](*given)))
