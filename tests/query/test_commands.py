"""`gputally watch` and `gputally serve query`, as processes."""

import json
import signal
import socket

import httpx

from tests.harness import GPUTALLY, Process, environment, eventually, free_port, gputally
from tests.query.rig import facts


async def test_watch_prints_how_things_stand_then_changes_then_expiry(nats, prod, query):
    await prod.show(facts("a", held=3))
    with (
        Process([GPUTALLY, "watch", "--nats-url", nats.url], env=environment()) as text,
        Process([GPUTALLY, "watch", "--url", query.url, "--json"], env=environment()) as lines,
    ):
        await eventually(lambda: "5 free of 8  3 allocated" in text.output and '"free":5' in lines.output)
        await prod.snapshot()
        await prod.show(facts("a", held=3), facts("b\x1b[2J", held=9))
        await eventually(lambda: "overcommitted opened" in text.output and "overcommitted" in lines.output)
        await prod.snapshot(seconds=0.1)
        await eventually(lambda: "unknown +16" in text.output and '"stale"' in lines.output)
        assert text.stop(signal.SIGINT) == 130
    said = [line.split("  prod  ")[1] for line in text.output.strip().splitlines()]
    assert said[0] == "fresh: 1 GPU node"
    assert said[2] == "H100 80 GB    5 free of 16  (allocated +8, total +8)"
    assert said[4].startswith("stale: its figures expired at")
    assert len(said) == 6 and "\x1b" not in text.output
    assert [json.loads(line)["groups"][0]["free"] for line in lines.output.splitlines()] == [5, 5, 0]


async def test_watch_can_follow_one_model(nats, prod):
    await prod.show(facts("a", held=8), facts("b", model="L40S", memory_gb=48))
    with Process([GPUTALLY, "watch", "--nats-url", nats.url, "--model", "h100-80gb"], env=environment()) as watch:
        await eventually(lambda: "0 free of 8" in watch.output)
        await prod.show(facts("b", held=1, model="L40S", memory_gb=48))
        await prod.show(facts("a", held=6))
        await eventually(lambda: "2 free of 8" in watch.output)
    assert "L40S" not in watch.output


def test_watch_exits_2_if_nats_cannot_be_reached():
    url = f"nats://127.0.0.1:{free_port()}"
    done = gputally("watch", "--nats-url", url)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"gputally: cannot reach NATS at {url}: nothing listens there\n"


def test_the_service_stops_cleanly_with_a_stream_open(nats):
    port = free_port()
    with Process([GPUTALLY, "serve", "query", "--port", port, "--nats-url", nats.url], env=environment()) as service:
        url = f"http://127.0.0.1:{port}"
        service.wait_until(lambda: httpx.get(f"{url}/readyz", verify=False).is_success, ignoring=httpx.HTTPError)
        with httpx.stream("GET", f"{url}/v1/events", timeout=90) as stream:
            service.signal(signal.SIGTERM)
            assert b"event: availability" in stream.read()
        assert service.wait() == 0
    assert "error" not in service.output.lower()


def test_the_service_names_a_port_that_is_taken(nats):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = gputally("serve", "query", "--port", port, "--nats-url", nats.url)
    assert (done.returncode, done.stderr) == (2, f"gputally: port {port} on 127.0.0.1 is taken by another program\n")
