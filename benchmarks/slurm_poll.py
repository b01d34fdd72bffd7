"""One poll of 5,000 Slurm nodes and 50,000 jobs, from the JSON to the events, against `json.loads` of that JSON.

The records are copies of a real cluster's. Its jobs have lost the fields that gputally skips, which makes the baseline
faster. Every node has 8 GPUs and every job asks for one: 35,000 run and 15,000 wait.
"""

import argparse
import gc
import json
import statistics
import time

from benchmarks.results import report
from gputally_ingest.publisher import Publisher
from gputally_ingest_slurm.output.snapshot import Snapshot
from gputally_ingest_slurm.reading import opened
from gputally_runtime.logs import configure_logs
from gputally_runtime.settings import Settings
from tests.ingest_slurm.builders import documents_of

TARGET = 3


def outputs(count: int) -> list[bytes]:
    nodes, jobs, *rest = documents_of("pending-and-planned.json")
    node, (running, waiting, *_) = nodes["nodes"][0], jobs["jobs"]
    busy = {"gres": "gpu:a100:8(S:0-1)", "gres_used": "gpu:a100:7(IDX:0-6)", "state": ["MIXED"], "alloc_cpus": 7}
    nodes["nodes"] = [node | busy | {"name": f"gpu{n:05}", "alloc_memory": 7000 + n} for n in range(count)]

    def job(number: int) -> dict:
        own = {"job_id": number + 1, "user_name": f"user{number % 500}", "account": f"project{number % 50}"}
        if number < 7 * count:
            return running | own | {"nodes": f"gpu{number // 7:05}", "gres_detail": [f"gpu:a100:1(IDX:{number % 7})"]}
        return waiting | own | {"scheduled_nodes": "", "state_reason": "Priority", "tres_per_node": "gres/gpu:1"}

    jobs["jobs"] = list(map(job, range(10 * count)))
    return [json.dumps(each, separators=(",", ":")).encode() for each in (nodes, jobs, *rest)]


def timed(work) -> float:
    gc.collect()
    began = time.process_time()
    work()
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="500 nodes")
    count = 500 if parser.parse_args().quick else 5000
    given, settings = outputs(count), Settings(log_level="warning")
    configure_logs(settings, "benchmark")

    def poll(publisher: Publisher) -> None:
        snapshot = Snapshot()
        for output in given:
            snapshot.add_output(output)
        observation, publisher.judge = opened("hpc", snapshot, settings)
        publisher.replace(observation.nodes, observation.waiting)
        publisher.heartbeat(observation.report, 60)
        assert (len(observation.nodes), len(observation.waiting)) == (count, 3 * count)

    bare, ours = [], []
    for _ in range(3):
        bare.append(timed(lambda: [json.loads(output) for output in given]))
        ours.append(timed(lambda: poll(Publisher("hpc", "slurm", settings))))
    baseline, poll_seconds = statistics.median(bare), statistics.median(ours)
    report(
        f"One Slurm poll of {count:,} nodes and {10 * count:,} jobs, all new",
        f"json.loads of its {sum(map(len, given)) / 1e6:.0f} MB: {baseline:.2f} CPU s",
        f"{poll_seconds:.2f} CPU s ({poll_seconds / baseline:.1f} times)",
        f"within {TARGET} times",
        poll_seconds <= TARGET * baseline,
    )


if __name__ == "__main__":
    main()
