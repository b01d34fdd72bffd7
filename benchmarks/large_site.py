"""The whole real stack on a replayed cluster of Kubernetes's largest size, for the benchmarks that ask it things."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import long_history
from benchmarks.replay import Replay
from tests.harness import Stack

CHANGES_A_SECOND = 200


def size(quick: bool) -> tuple[int, int]:
    """Nodes and pods."""
    return (500, 5_000) if quick else (5_000, 150_000)


@contextmanager
def stack_on(replay: Replay, *, nodes_in_past: int = 0) -> Iterator[Stack]:
    with tempfile.TemporaryDirectory(prefix="gputally-bench-") as folder:
        if nodes_in_past:
            long_history.fill(Path(folder), days=7, gpus=8 * nodes_in_past)
        with Stack("--kubeconfig", replay.kubeconfig, data_dir=folder) as stack:
            stack.wait_until(lambda: stack.get("/v1/fit")["placements"], "the first complete snapshot", timeout=600)
            yield stack
