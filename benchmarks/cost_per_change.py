"""The CPU that the whole stack spends on one change, in a large cluster against one a tenth of its size.

The API server is replayed (benchmarks/replay.py). Everything else is the real `gputally run`, NATS included.
"""

import sys
import time

from benchmarks.replay import Replay
from benchmarks.results import report
from tests.harness import Stack

SERVICES = ("ingest-kubernetes", "nats-server", "accounting", "query")
RATE = 200


def milliseconds_a_change(nodes: int, seconds: float) -> dict[str, float]:
    with Replay(nodes, nodes * 10) as replay, Stack("--kubeconfig", replay.kubeconfig) as stack:
        stack.wait_for_counts(free=replay.free)
        processes = {name: stack.child(name) for name in SERVICES}
        # Long enough for history to have folded the first listing, which is no part of a change's cost.
        replay.churn(RATE, 12)
        before = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}
        changes = len(replay.churn(RATE, seconds))
        time.sleep(1)
        return {
            name: (sum(process.cpu_times()[:2]) - before[name]) * 1000 / changes for name, process in processes.items()
        }


def in_words(costs: dict[str, float]) -> str:
    return f"{sum(costs.values()):.2f} ms ({', '.join(f'{name} {cost:.2f}' for name, cost in costs.items())})"


def main() -> None:
    nodes, seconds = (1000, 5) if "--quick" in sys.argv else (5000, 30)
    small, large = milliseconds_a_change(nodes // 10, seconds), milliseconds_a_change(nodes, seconds)
    ratio = sum(large.values()) / sum(small.values())
    report(
        f"CPU per change, {nodes:,} nodes at {RATE} changes a second (API server replayed)",
        f"At {nodes // 10:,} nodes: {in_words(small)}",
        f"{in_words(large)}: {ratio:.2f} times",
        "At most 1.5 times",
        ratio <= 1.5,
    )


if __name__ == "__main__":
    main()
