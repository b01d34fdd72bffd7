"""The whole real stack on a replayed cluster of Kubernetes's largest size, with a week of history.

`python -m benchmarks.large_site NAME...` starts it once, and calls `measure(site)` of each benchmark that is named.
"""

import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import long_history
from benchmarks.replay import Replay
from tests.harness import GPUTALLY, Stack

CHANGES_A_SECOND = 200


class Site(NamedTuple):
    replay: Replay
    stack: Stack
    nodes: int
    pods: int
    quick: bool


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


@contextmanager
def running_site(nodes: int, pods: int, quick: bool, *, past: bool = False, executable=GPUTALLY) -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="gputally-bench-") as folder, Replay(nodes, pods) as replay:
        if past:
            long_history.fill(Path(folder), days=7, gpus=8 * nodes)
        with Stack("--kubeconfig", replay.kubeconfig, data_dir=folder, executable=executable) as stack:
            stack.wait_until(lambda: stack.get("/v1/fit")["placements"], "the first complete snapshot", timeout=600)
            yield Site(replay, stack, nodes, pods, quick)


def main() -> None:
    quick, failed = "--quick" in sys.argv, False
    with running_site(*((500, 5_000) if quick else (5_000, 150_000)), quick, past=True) as site:
        for name in (word for word in sys.argv[1:] if word != "--quick"):
            try:
                import_module(f"benchmarks.{name}").measure(site)
            except Exception:
                traceback.print_exc()
                failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
