"""How long `gputally --help` and `status --url` take, against importing pydantic and httpx."""

import resource
import statistics
import subprocess
import sys

from benchmarks.results import report
from tests.harness import GPUTALLY, Stack, environment, wait_until


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True, env=environment())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    rounds = 3 if "--quick" in sys.argv else 15
    with Stack("--demo") as stack:
        wait_until(lambda: stack.total("total"), "the demo's first counts")
        commands = {
            "baseline": [sys.executable, "-c", "import pydantic, httpx"],
            "`gputally --help`": [GPUTALLY, "--help"],
            "`gputally status --url`": [GPUTALLY, "status", "--url", stack.url],
        }
        # In turn, so that a noisy moment falls on all alike.
        runs = [{name: cpu_seconds(command) for name, command in commands.items()} for _ in range(rounds)]
    medians = {name: statistics.median(run[name] for run in runs) for name in commands}
    baseline = medians.pop("baseline")
    for name, ours in medians.items():
        report(
            name,
            f"`import pydantic, httpx`: {baseline * 1000:.0f} ms CPU",
            f"{ours * 1000:.0f} ms, {ours / baseline:.1f} times",
            "within 2 times",
            ours <= 2 * baseline,
        )


if __name__ == "__main__":
    main()
