"""`gputally run` on a disk that is really full."""

import json
import os
import shutil
from contextlib import suppress
from itertools import count

import pytest

from tests.harness import Stack, gputally, node, pod, tool
from tests.harness.disks import small_disk

pytestmark = pytest.mark.real


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "size=60m") as folder:
        yield folder


def fill(file):
    with suppress(OSError), file.open("ab", buffering=0) as stream:
        while True:
            stream.write(bytes(4096))


def failures(*arguments):
    checks = json.loads(gputally("doctor", "--json", *arguments).stdout)["checks"]
    return [f"{check['detail']} {check['remedy']}" for check in checks if not check["ok"]]


@pytest.mark.parametrize("suite", ["bookworm", "sid"])
def test_it_says_that_the_disk_is_full_and_heals_once_there_is_room(disk, tmp_path, suite):
    dump, sizes = tmp_path / "cluster.json", count(1)

    def change():
        gpus = next(sizes)
        items = [node(f"node-{number}", gpus=gpus) for number in range(10)]
        items.append(pod("job", 1, node="node-0") | {"status": {"phase": "Running"}})
        (tmp_path / "draft").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        shutil.move(tmp_path / "draft", dump)
        return 10 * gpus - 1

    free, data = change(), disk / "data"
    path = f"{os.path.dirname(tool('nats-server', suite))}:{os.environ['PATH']}"
    with Stack("--from", dump, data_dir=data, env={"PATH": path}) as stack:
        stack.wait_for_counts(free=free)
        fill(disk / "filler")
        free = change()
        stack.wait_until(lambda: "holding events until NATS stores them" in stack.output, "ingest to complain")
        if suite == "bookworm":
            # It hangs as a whole. Later releases stop only the stream that could not be written.
            stack.wait_until(lambda: "disk may be full" in stack.http.get("/readyz").text, "query to be not ready")
            assert "disk may be full" in failures("--url", stack.url)[0]
        found = failures("--from", dump, "--data-dir", data, "--nats-port", stack.nats_port)
        assert any(f"the disk of {data} is full" in failure for failure in found)
        assert "it is killed" not in stack.output

        (disk / "filler").unlink()
        stack.wait_for_counts(free=free)
        stack.wait_until(lambda: stack.http.get("/readyz").is_success and stack.get("/v1/usage")["rows"], "history")
        assert "nats-server hangs, so it is killed" in stack.output
